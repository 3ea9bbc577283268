"""What a submitted job runs: the work in a child, watched by a parent that outlives its crash."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from kleor_dist.jobs.exits import FAILED, TERMINATED
from kleor_dist.jobs.hpc.batch_jobs import call
from kleor_dist.jobs.hpc.folder import RunFolder
from kleor_dist.jobs.hpc.workers import clear_workers
from kleor_dist.jobs.job_file import BatchSystem, read_job
from kleor_dist.jobs.summary import Summary, log_to_stderr, outcome
from kleor_dist.log import log
from kleor_dist.store.fs import open_storage


def drive(folder: RunFolder, batch: BatchSystem) -> int:
    folder.summary.unlink(missing_ok=True)
    clear_workers(batch.system, folder)  # Those of an attempt whose node failed.
    work = multiprocessing.get_context("spawn").Process(target=_work, args=(folder,))
    signal.signal(signal.SIGUSR1, lambda *_: _requeue(folder, batch.driver.requeues))
    work.start()
    signal.signal(signal.SIGTERM, lambda *_: work.terminate())
    work.join()
    clear_workers(batch.system, folder)
    if not folder.summary.exists():
        _record(folder, _death(folder, work.exitcode))
    return int(json.loads(folder.summary.read_bytes())["exit_code"])


def _work(folder: RunFolder) -> None:
    from kleor_dist.jobs.run import run_job

    _record(folder, run_job(folder.job_file, folder))


def _record(folder: RunFolder, summary: Summary) -> None:
    print(text := json.dumps(summary), flush=True)
    open_storage(folder.path).write(folder.summary.name, [text.encode()])


def _death(folder: RunFolder, status: int | None) -> Summary:
    hint = ", most often for want of memory" if status == -signal.SIGKILL else ""
    message = f"The driver died with status {status}{hint}; submit the job again to resume."
    log.error("%s", message)
    return outcome(folder.job_file, TERMINATED if status == -signal.SIGTERM else FAILED, message)


def _requeue(folder: RunFolder, limit: int) -> None:
    """Slurm then sends SIGTERM, and later starts the script again; progress is all on disk."""
    if folder.summary.exists():
        return
    if int(os.environ.get("SLURM_RESTART_COUNT", "0")) >= limit:
        log.warning("Near the wall time, and already requeued %d times", limit)
        return
    log.warning("Near the wall time; requeueing")
    if refusal := call(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]]):
        log.error("Cannot requeue: %s", refusal)


if __name__ == "__main__":
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    run_folder = RunFolder(*map(Path, sys.argv[1:]))
    with log_to_stderr():
        submitted = read_job(run_folder.job_file, run_folder.job_copy).batch
        sys.exit(drive(run_folder, submitted) if submitted else FAILED)
