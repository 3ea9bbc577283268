"""What each batch system is told, and how it answers. docs/clusters.md says what was checked."""

import math
from collections.abc import Callable
from typing import NamedTuple

from kleor_dist.jobs.job_file import Allocation


class Request(NamedTuple):
    name: str
    allocation: Allocation
    account: str | None
    queue: str | None
    resources: str | None  # the site's own, for `-l`
    parallel_environment: str

    @property
    def megabytes(self) -> int:
        return math.ceil(self.allocation.memory_bytes / 2**20)


def _slurm(request: Request) -> list[str | None]:
    asked = request.allocation
    return [
        f"--job-name={request.name}",
        request.account and f"--account={request.account}",
        request.queue and f"--partition={request.queue}",
        "--ntasks=1",
        f"--cpus-per-task={asked.cores}",
        f"--mem={request.megabytes}M",
        f"--gres=gpu:{asked.gpus}" if asked.gpus else None,
        f"--time={asked.walltime}",
    ]


def _pbs(request: Request) -> list[str | None]:
    asked, resources = request.allocation, request.resources or ""
    # A site's own chunk may name a kind of node. Its amounts give way to the job file's.
    parts = resources.split(":") if resources.startswith("select=") else []
    chunk = dict(part.partition("=")[::2] for part in parts)
    chunk = {"select": "1"} | chunk | {"select": "1", "ncpus": str(asked.cores)}
    chunk |= {"mem": f"{request.megabytes}mb"} | ({"ngpus": str(asked.gpus)} if asked.gpus else {})
    return [
        f"-N {request.name}",
        request.account and f"-A {request.account}",
        request.queue and f"-q {request.queue}",
        f"-l {':'.join(map('='.join, chunk.items()))}",
        f"-l {resources}" if resources and not parts else None,
        f"-l walltime={asked.walltime}",
        "-S /bin/bash",
        "-j oe",
    ]


def _lsf(request: Request) -> list[str | None]:
    asked = request.allocation
    walltime = asked.walltime
    if len(parts := walltime.split(":")) == 3 and all(map(str.isdecimal, parts)):
        hours, minutes, seconds = map(int, parts)  # LSF takes no seconds.
        walltime = "{}:{:02d}".format(*divmod(60 * hours + minutes + math.ceil(seconds / 60), 60))
    return [
        f"-J {request.name}",
        request.account and f"-P {request.account}",
        request.queue and f"-q {request.queue}",
        f"-n {asked.cores}",
        '-R "span[hosts=1]"',
        f"-M {request.megabytes}MB",
        f'-gpu "num={asked.gpus}"' if asked.gpus else None,
        f"-W {walltime}",
        f"-o {request.name}.%J.out",  # Or it mails what it has to say of the job.
    ]


def _sge(request: Request) -> list[str | None]:
    asked = request.allocation
    return [
        f"-N {request.name}",
        request.account and f"-P {request.account}",
        request.queue and f"-q {request.queue}",
        f"-pe {request.parallel_environment} {asked.cores}" if asked.cores > 1 else None,
        request.resources and f"-l {request.resources}",
        # For each core. Not h_vmem, which would count every mapped partition.
        f"-l mem_free={math.ceil(request.megabytes / asked.cores)}M",
        f"-l h_rt={asked.walltime}",
        "-S /bin/bash",
        "-cwd",
        "-j y",
    ]


class System(NamedTuple):
    prefix: str  # of a header line
    directives: Callable[[Request], list[str | None]]
    submit_command: str  # It gets the script on its standard input.
    job_id: str  # finds it in that command's output, to which a site may add any banner
    status_command: str
    ended: str  # matches that command's output once the job has left the queue for good
    cancel_command: str


SYSTEMS = {
    "slurm": System(
        prefix="#SBATCH",
        directives=_slurm,
        submit_command="sbatch",
        job_id=r"^Submitted batch job (\d+)",
        status_command="squeue --noheader --states=all --format='%T (%r)' --jobs",
        ended=r"^(COMPLETED|FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL|BOOT_FAIL|DEADLINE"
        r"|PREEMPTED|$)|Invalid job id",
        cancel_command="scancel",
    ),
    "pbs": System(
        prefix="#PBS",
        directives=_pbs,
        submit_command="qsub",
        job_id=r"^(\d+(?:\.[\w.-]+)?)$",
        status_command="qstat -f",
        ended=r"job_state = [CF]|Unknown Job Id|Job has finished",
        cancel_command="qdel",
    ),
    "lsf": System(
        prefix="#BSUB",
        directives=_lsf,
        submit_command="bsub",
        job_id=r"^Job <(\d+)> is submitted",
        status_command="bjobs",
        ended=r"\s(DONE|EXIT)\s|is not found",
        cancel_command="bkill",
    ),
    "sge": System(
        prefix="#$",
        directives=_sge,
        submit_command="qsub",
        job_id=r"^Your job (\d+) ",
        status_command="qstat -j",
        ended=r"jobs do not exist",
        cancel_command="qdel",
    ),
}
