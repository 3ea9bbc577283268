"""Sending a job file to a batch system, and following it from the login node."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kleor_dist.errors import InvalidInput
from kleor_dist.jobs.exits import FAILED
from kleor_dist.jobs.hpc.batch_jobs import BatchJob, job_state, poll_pauses
from kleor_dist.jobs.hpc.folder import DRIVER, RunFolder
from kleor_dist.jobs.hpc.workers import worker_job
from kleor_dist.jobs.job_file import read_job
from kleor_dist.jobs.summary import Summary, outcome

_WARNING_SECONDS = 60
_FILE_SYSTEM_LAG_SECONDS = 5


class Submission:
    def __init__(self, file: Path) -> None:
        self._job = read_job(file)
        if self._job.batch is None:
            raise InvalidInput(f'{file} has no [batch] table; add one with system = "slurm".')
        self._batch = batch = self._job.batch
        self._folder = folder = RunFolder.plan(file, batch.logs)
        self.log = folder.log(DRIVER)
        command = [sys.executable, "-P", "-m", "kleor_dist.jobs.hpc.driver", folder.path, file]
        requeue = batch.system == "slurm" and batch.driver.requeues
        directives = ["--requeue", f"--signal=B:USR1@{_WARNING_SECONDS}"] if requeue else []
        self._driver = BatchJob(batch, batch.driver, folder, DRIVER, command, directives)

    def scripts(self) -> list[str]:
        """The driver's, and a worker's if there are to be any."""
        jobs = [self._driver]
        if workers := self._batch.workers:
            device, address = self._job.cluster.device, "tls://SCHEDULER:PORT"
            jobs.append(worker_job(self._batch, workers, device, self._folder, "worker-1", address))
        return [job.script for job in jobs]

    def submit(self) -> str:
        """Returns the driver's job id."""
        self._folder.create()
        return self._driver.submit()

    def follow(self, job_id: str, show: Callable[[str], object]) -> Summary:
        """Show the log as it grows, until the job is over."""
        shown, pauses = 0, poll_pauses()
        while True:
            state = job_state(self._batch.system, job_id)
            summary = self._summary(_FILE_SYSTEM_LAG_SECONDS if state.ended else 0)
            with suppress(FileNotFoundError), self.log.open(errors="replace") as file:
                file.seek(shown)
                show(file.read())
                shown = file.tell()
            # An interrupted job may have been requeued.
            if summary and (state.ended or summary["status"] != "interrupted"):
                return summary
            if state.ended:
                error = f"Job {job_id} left no summary, {state.description}; see {self.log}."
                return outcome(self._folder.job_file, FAILED, error)
            time.sleep(next(pauses))

    def _summary(self, patience_seconds: int) -> Summary | None:
        deadline = time.monotonic() + patience_seconds
        while True:
            # A listing first, as NFS remembers for a minute that a name was absent.
            with suppress(FileNotFoundError):
                if self._folder.summary in self._folder.path.iterdir():
                    return Summary(json.loads(self._folder.summary.read_bytes()))
            if time.monotonic() >= deadline:
                return None
            time.sleep(1)
