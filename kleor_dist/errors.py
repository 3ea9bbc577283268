"""Every refusal is a `KleorError`, and also the built-in exception that fits."""

from collections.abc import Iterator
from contextlib import contextmanager

CUSTOM_LAYER_ADVICE = (
    "Define each custom layer in a module that every worker can import, and import that module "
    "first (on the command line, with --import MODULE). Replace a Lambda layer with such a layer."
)
KERAS_2_ADVICE = (
    "For a model of Keras 2 (tf-keras), write its weights there with model.save('old.h5'), build "
    "the same layers in Keras 3, call load_weights('old.h5'), and save that as .keras."
)


class KleorError(Exception):
    """The base of all refusals. The message names the cause and the remedy."""


class InvalidInput(KleorError, ValueError):
    """An argument, case or query that cannot be used."""


class NoSuchColumn(InvalidInput):
    """A column that was named and is not there."""


class BadArgument(InvalidInput, AttributeError, AssertionError):
    """An argument of the Xplique-style classes, refused as any type that their users may catch."""


class NotFound(KleorError, FileNotFoundError):
    """A source, model, store or version that is not there."""


class MissingDependency(KleorError, ImportError):
    """An optional package that is not installed."""


class StorageError(KleorError, OSError):
    """Storage that cannot be read or written, or has no room."""


class DamagedStore(StorageError):
    """A file of the store that is missing, short or altered."""


class VersionCollected(NotFound):
    """A version whose files `gc` has freed."""


class UnsupportedStore(KleorError, ValueError):
    """A path that holds something else, or a store of a newer format."""


class SourceChanged(KleorError, RuntimeError):
    """A source that no longer holds what was listed or indexed."""


class ClusterError(KleorError, RuntimeError):
    """Workers that are absent, unfit or failing."""


class ModelError(KleorError, RuntimeError):
    """An exception of the user's model, transform or classifier, which is its `__cause__`."""


class DeviceError(KleorError, RuntimeError):
    """A GPU that was asked for and cannot be used."""


@contextmanager
def requiring(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into advice on which extra to install."""
    try:
        yield
    except ImportError as error:
        raise MissingDependency(
            f"{purpose} needs the `{extra}` extra: install kleor_dist[{extra}] ({error})."
        ) from error


def printable(name: str) -> str:
    """A file's name, with an escape for each byte that is not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
