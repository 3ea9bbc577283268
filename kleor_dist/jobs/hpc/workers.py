"""A worker job, the keys that let it in, and clearing both away."""

import os
import shutil
import sys
from typing import Any

from kleor_dist.errors import StorageError
from kleor_dist.execution.host import WORKER_ENVIRONMENT
from kleor_dist.jobs.clusters import DASHBOARD_ADDRESS
from kleor_dist.jobs.hpc.batch_jobs import BatchJob, cancel
from kleor_dist.jobs.hpc.folder import RunFolder
from kleor_dist.jobs.job_file import BatchSystem, WorkerJobs

_KEY_FILES = {"ca_file": "ca.pem", "cert": "worker.pem", "key": "worker.key"}
_SECONDS_WITHOUT_SCHEDULER = 60


def worker_job(
    batch: BatchSystem,
    workers: WorkerJobs,
    device: str,
    folder: RunFolder,
    name: str,
    scheduler: str,
) -> BatchJob:
    """One process whose threads share the partitions, or else one for each GPU."""
    on_gpus = workers.gpus and device != "cpu"
    options = {
        "name": name,
        "nthreads": 1 if on_gpus else workers.cores,
        "memory-limit": workers.memory_bytes // (workers.gpus if on_gpus else 1),
        "death-timeout": _SECONDS_WITHOUT_SCHEDULER,
        "dashboard-address": DASHBOARD_ADDRESS,
        **{f"tls-{key.replace('_', '-')}": folder.keys / file for key, file in _KEY_FILES.items()},
    }
    # With neither, a worker listens, for TLS alone, on all its interfaces.
    if workers.interface:
        options["interface"] = workers.interface
    elif scheduler.startswith("tls://127."):
        options["host"] = "127.0.0.1"
    module = "dask_cuda.cli" if on_gpus else "distributed.cli.dask_worker"
    command: list[object] = ["env", *map("=".join, WORKER_ENVIRONMENT.items())]
    command += [sys.executable, "-P", "-m", module, scheduler, "--no-dashboard"]
    command += [f"--{option}={value}" for option, value in options.items()]
    return BatchJob(batch, workers, folder, name, command)


def write_keys(folder: RunFolder, security: Any) -> None:
    folder.keys.mkdir(0o700)
    if folder.keys.stat().st_mode & 0o077:
        raise StorageError(f"{folder.path} cannot keep keys private; set batch.logs elsewhere.")
    secrets = security.get_tls_config_for_role("worker")
    for key, name in _KEY_FILES.items():
        descriptor = os.open(folder.keys / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "w") as file:
            file.write(secrets[key])


def clear_workers(system: str, folder: RunFolder) -> None:
    """Works from the folder alone, so that it can clear up after a process that was killed."""
    shutil.rmtree(folder.keys, ignore_errors=True)  # Without them, a late job ends as it starts.
    for record in folder.live_workers.glob("*"):
        cancel(system, record.name)
        record.unlink(missing_ok=True)
    shutil.rmtree(folder.live_workers, ignore_errors=True)
