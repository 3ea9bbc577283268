"""Submitting, watching and cancelling batch jobs, through dask-jobqueue."""

import asyncio
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from kleor_dist.errors import ClusterError, InvalidInput
from kleor_dist.jobs.hpc.folder import RunFolder
from kleor_dist.jobs.job_file import Allocation, BatchSystem

_COMMAND_SECONDS = 60


class System(NamedTuple):
    """What dask-jobqueue lacks, which never asks after a job."""

    job_class: str
    account_option: str
    status_command: str
    ended: str  # matches the command's output once the job has left the queue for good


SYSTEMS = {
    "slurm": System(
        "slurm.SLURMJob",
        "account",
        "squeue --noheader --states=all --format='%T (%r)' --jobs",
        r"^(COMPLETED|FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL|BOOT_FAIL|DEADLINE"
        r"|PREEMPTED|$)|Invalid job id",
    ),
    "pbs": System(
        "pbs.PBSJob", "account", "qstat -f", r"job_state = [CF]|Unknown Job Id|Job has finished"
    ),
    "lsf": System("lsf.LSFJob", "project", "bjobs", r"\s(DONE|EXIT)\s|is not found"),
    "sge": System("sge.SGEJob", "project", "qstat -j", r"jobs do not exist"),
    "moab": System(
        "moab.MoabJob", "account", "checkjob", r"State: (Completed|Removed)|invalid job specified"
    ),
    "oar": System("oar.OARJob", "project", "oarstat --state --job", r": (Terminated|Error)"),
}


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
        self._path = folder.script(name)
        directives = [*_gpu_directives(batch.system, allocation), *extra_directives]
        options = {SYSTEMS[batch.system].account_option: batch.account}
        if batch.system == "pbs" and allocation.gpus:
            options["resource_spec"] = _pbs_resources(allocation)
        self._job = _job_class(batch.system)(
            job_name=folder.job_name(name),
            cores=allocation.cores,
            memory=allocation.memory,
            walltime=allocation.walltime,
            queue=allocation.queue,
            job_extra_directives=[*directives, *allocation.directives],
            **options,
        )
        # dask-jobqueue would join the words of its own command unquoted.
        self._job._command_template = _body(batch, folder, name, command)
        # From there, a batch system's own output files land beside ours.
        self._job._call = partial(self._job._call, cwd=folder.path)
        if batch.system == "slurm":  # Its word on a time limit or a kill belongs in the log.
            self._job.submit_command += f" {_slurm_log_options(folder.log(name))}"

    @property
    def script(self) -> str:
        return str(self._job.job_script())

    def submit(self) -> str:
        """Returns the job's id."""
        try:
            self._path.write_text(self.script)
            asyncio.run(self._job.start())
        except (OSError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).rpartition("stderr:")[2].split())
            program = self._job.submit_command.split()[0]
            raise ClusterError(f"{program} did not take {self._path}: {reason}") from error
        return str(self._job.job_id)


def job_state(system: str, job_id: str) -> State:
    try:
        text = call([*shlex.split(SYSTEMS[system].status_command), job_id])
    except (OSError, subprocess.TimeoutExpired) as error:
        return State(False, f"unknown: {error}")
    # Of a long report, the lines that tell why a job waits.
    telling = re.findall(r"(?:job_state =|comment =|scheduling info:|State:).*", text)
    description = " ".join((", ".join(telling) or text).split())[:300]
    return State(bool(re.search(SYSTEMS[system].ended, text)), description)


def cancel(system: str, job_id: str) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):  # A worker quits without its scheduler.
        call([*shlex.split(_job_class(system).cancel_command), job_id])


def call(command: Sequence[str]) -> str:
    """All that a command prints, whether or not it succeeds."""
    done = subprocess.run(
        command, capture_output=True, errors="replace", timeout=_COMMAND_SECONDS, check=False
    )
    return (done.stdout + done.stderr).strip()


def poll_pauses() -> Iterator[float]:
    """Seconds between questions to a batch system, which all the users of a site share."""
    pause = 0.5
    while True:
        yield (pause := min(30, pause * 1.2))


def _job_class(system: str) -> Any:
    module, name = SYSTEMS[system].job_class.split(".")
    return getattr(import_module(f"dask_jobqueue.{module}"), name)


def _gpu_directives(system: str, allocation: Allocation) -> list[str]:
    """Other systems name their GPUs as each site likes, so they need a directive from the user."""
    directive = {"slurm": "--gres=gpu:", "lsf": "-gpu num="}.get(system)
    return [f"{directive}{allocation.gpus}"] if directive and allocation.gpus else []


def _slurm_log_options(log: Path) -> str:
    """Slurm expands % in the path, unless it has a backslash, which then escapes."""
    special = "\\" if "\\" in str(log) else "%"
    return shlex.join([f"--output={str(log).replace(special, special * 2)}", "--open-mode=append"])


def _pbs_resources(allocation: Allocation) -> str:
    megabytes = -(-allocation.memory_bytes // 2**20)
    return f"select=1:ncpus={allocation.cores}:mem={megabytes}mb:ngpus={allocation.gpus}"


def _body(batch: BatchSystem, folder: RunFolder, name: str, command: Sequence[object]) -> str:
    return "\n".join(
        [
            f"exec >>{_quoted(folder.log(name))} 2>&1",
            "set -e",
            f"cd {_quoted(folder.job_file.parent)}",
            *batch.setup,
            f"exec {' '.join(map(_quoted, command))}",
        ]
    )


def _quoted(word: object) -> str:
    if "\n" in str(word):  # Some systems would read the next line as a directive, quoted or not.
        raise InvalidInput(f"{str(word)!r} cannot go in a job script, as it has a line break.")
    return shlex.quote(str(word))
