"""Exit codes."""

from kleor_dist.errors import ClusterError, KleorError, StorageError

FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143


class Terminated(BaseException):
    """What SIGTERM raises in a job, as SIGINT raises `KeyboardInterrupt`."""


def exit_code(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, Terminated):
        return TERMINATED
    refused = isinstance(error, KleorError) and not isinstance(error, StorageError | ClusterError)
    return BAD_INPUT if refused else FAILED
