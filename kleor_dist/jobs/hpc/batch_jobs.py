"""Writing, submitting, watching and cancelling batch jobs."""

import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import dask.config

from kleor_dist.errors import ClusterError, InvalidInput
from kleor_dist.jobs.hpc.folder import RunFolder
from kleor_dist.jobs.hpc.systems import SYSTEMS, Request
from kleor_dist.jobs.job_file import Allocation, BatchSystem

_COMMAND_SECONDS = 60


class State(NamedTuple):
    ended: bool  # False too if the batch system does not answer
    description: str


class BatchJob:
    def __init__(
        self,
        batch: BatchSystem,
        allocation: Allocation,
        folder: RunFolder,
        name: str,
        command: Sequence[object],
        extra_directives: Sequence[str] = (),
    ) -> None:
        self._system, self._path = SYSTEMS[batch.system], folder.script(name)
        self._submit_command = [self._system.submit_command]
        if batch.system == "slurm":  # Its word on a time limit or a kill belongs in the log.
            self._submit_command += _slurm_log_options(folder.log(name))
        directives = _directives(batch, allocation, folder.job_name(name), extra_directives)
        lines = [
            "#!/usr/bin/env bash",
            *(f"{self._system.prefix} {each}" for each in directives),
            f"exec >>{_quoted(folder.log(name))} 2>&1",
            *(_site_setting(batch, "job-script-prologue") or ()),
            "set -e",
            f"cd {_quoted(folder.job_file.parent)}",
            *batch.setup,
            f"exec {' '.join(map(_quoted, command))}",
        ]
        self.script = "".join(f"{line}\n" for line in lines)

    def submit(self) -> str:
        """Returns the job's id."""
        try:
            self._path.write_text(self.script)
            # From the run's folder, the batch system's own output files land beside ours.
            done = _run(self._submit_command, input=self.script, cwd=self._path.parent)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise self._refusal(str(error)) from error
        found = re.findall(self._system.job_id, done.stdout, re.MULTILINE)
        if done.returncode or not found:
            raise self._refusal(done.stdout + done.stderr)
        return str(found[-1])

    def _refusal(self, reason: str) -> ClusterError:
        program = self._system.submit_command
        return ClusterError(f"{program} did not take {self._path}: {' '.join(reason.split())}")


def job_state(system: str, job_id: str) -> State:
    try:
        text = call([*shlex.split(SYSTEMS[system].status_command), job_id])
    except (OSError, subprocess.TimeoutExpired) as error:
        return State(False, f"unknown: {error}")
    # Of a long report, the lines that tell why a job waits.
    telling = re.findall(r"(?:job_state =|comment =|scheduling info:|error reason).*", text)
    description = " ".join((", ".join(telling) or text).split())[:300]
    return State(bool(re.search(SYSTEMS[system].ended, text)), description)


def cancel(system: str, job_id: str) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):  # A worker quits without its scheduler.
        call([SYSTEMS[system].cancel_command, job_id])


def call(command: Sequence[str]) -> str:
    """All that a command prints, whether or not it succeeds."""
    done = _run(command)
    return (done.stdout + done.stderr).strip()


def poll_pauses() -> Iterator[float]:
    """Seconds between questions to a batch system, which all the users of a site share."""
    pause = 0.5
    while True:
        yield (pause := min(30, pause * 1.2))


def _run(command: Sequence[str], **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        capture_output=True,
        errors="replace",
        timeout=_COMMAND_SECONDS,
        check=False,
        **options,
    )


def _directives(
    batch: BatchSystem, allocation: Allocation, name: str, extra: Sequence[str]
) -> list[str]:
    """The site's come first, so that the job file's override them."""
    request = Request(
        name=name,
        allocation=allocation,
        account=batch.account or _site_setting(batch, "account") or _site_setting(batch, "project"),
        queue=allocation.queue or _site_setting(batch, "queue"),
        resources=_site_setting(batch, "resource-spec"),
        parallel_environment=batch.parallel_environment,
    )
    skipped = _site_setting(batch, "job-directives-skip") or ()
    own = [
        each
        for each in SYSTEMS[batch.system].directives(request)
        if each and not any(text in each for text in skipped)
    ]
    site = _site_setting(batch, "job-extra-directives") or ()
    return [*site, *own, *extra, *allocation.directives]


def _site_setting(batch: BatchSystem, key: str) -> Any:
    """From the `jobqueue.yaml` that many sites keep for dask-jobqueue, and that Dask loads."""
    return dask.config.get(f"jobqueue.{batch.system}.{key}", None)


def _slurm_log_options(log: Path) -> list[str]:
    """Slurm expands % in the path, unless it has a backslash, which then escapes."""
    special = "\\" if "\\" in str(log) else "%"
    return [f"--output={str(log).replace(special, special * 2)}", "--open-mode=append"]


def _quoted(word: object) -> str:
    if "\n" in str(word):  # Some systems would read the next line as a directive, quoted or not.
        raise InvalidInput(f"{str(word)!r} cannot go in a job script, as it has a line break.")
    return shlex.quote(str(word))
