"""A scheduler in this process, and the worker jobs that it keeps in the queue."""

import itertools
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distributed import Client, LocalCluster
from distributed.utils import get_ip_interface

from kleor_dist.errors import ClusterError
from kleor_dist.execution.cluster import explain_absence
from kleor_dist.jobs.clusters import closed_cluster_options
from kleor_dist.jobs.hpc.batch_jobs import BatchJob, job_state, poll_pauses
from kleor_dist.jobs.hpc.folder import RunFolder
from kleor_dist.jobs.hpc.workers import clear_workers, worker_job, write_keys
from kleor_dist.jobs.job_file import BatchSystem, WorkerJobs
from kleor_dist.log import log

_ATTEMPTS = 3


@contextmanager
def batch_cluster(
    batch: BatchSystem, workers: WorkerJobs, device: str, file: Path, folder: RunFolder | None
) -> Iterator[Client]:
    if folder is None:
        (folder := RunFolder.plan(file, batch.logs)).create()
    with ExitStack() as stack:
        cluster = stack.enter_context(_start_scheduler(workers))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        address = cluster.scheduler_address
        log.info("The scheduler is at %s; workers log to %s", address, folder.path)
        stack.callback(clear_workers, batch.system, folder)
        write_keys(folder, cluster.security)
        make_job = partial(worker_job, batch, workers, device, folder, scheduler=address)
        with _Fleet(client, batch.system, folder, make_job, workers.jobs):
            yield client


def _start_scheduler(workers: WorkerJobs) -> LocalCluster:
    try:
        host = get_ip_interface(workers.interface) if workers.interface else workers.host
        address = socket.gethostbyname(host or socket.gethostname())
        return LocalCluster(n_workers=0, **closed_cluster_options(address))
    except (OSError, ValueError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot start a scheduler: {error}. Set host or interface in [batch.workers]."
        ) from error


@dataclass
class _Member:
    name: str
    job_id: str
    joined: bool = False
    state: str = ""


class _Fleet:
    """Keeps so many worker jobs in the queue, and replaces those that end."""

    def __init__(
        self,
        client: Client,
        system: str,
        folder: RunFolder,
        make_job: Callable[[str], BatchJob],
        size: int,
    ) -> None:
        self._client, self._system, self._folder = client, system, folder
        self._make_job, self._size = make_job, size
        self._members: list[_Member] = []
        self._failures: list[str] = []  # in a row
        # A driver that was requeued goes on counting, and so keeps the earlier logs.
        self._numbers = itertools.count(1 + len(list(folder.path.glob("worker-*.sh"))))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> None:
        self._folder.live_workers.mkdir()
        self._submit()  # Here, so that a request that the system refuses fails at once.
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def _keep(self) -> None:
        pauses = poll_pauses()
        while True:
            self._fill()
            waiting = [f"job {each.job_id} is {each.state}" for each in self._members if each.state]
            reason = "; ".join(waiting[:3] + self._failures[-1:])
            hopeless = not self._members and len(self._failures) >= _ATTEMPTS
            explain_absence(self._client, reason, hopeless)
            if self._stopping.wait(next(pauses)):
                return
            self._review()

    def _fill(self) -> None:
        while len(self._members) < self._size and len(self._failures) < _ATTEMPTS:
            if self._stopping.is_set():
                return
            try:
                self._submit()
            except ClusterError as error:
                self._fail(str(error))
                return  # Until the next round, as the cause may pass.

    def _submit(self) -> None:
        name = f"worker-{next(self._numbers)}"
        job_id = self._make_job(name).submit()
        self._members.append(_Member(name, job_id))
        (self._folder.live_workers / job_id).touch()
        log.info("Submitted %s as job %s", name, job_id)

    def _review(self) -> None:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        # Dask-CUDA adds each card's number to the name.
        present = {"-".join(str(worker["name"]).split("-")[:2]) for worker in workers}
        for member in list(self._members):
            if member.name in present:
                if not member.joined:
                    log.info("%s has joined", member.name)
                    self._failures.clear()
                member.joined, member.state = True, ""
            elif not self._stopping.is_set():
                self._ask_after(member)

    def _ask_after(self, member: _Member) -> None:
        ended, member.state = job_state(self._system, member.job_id)
        if not ended:
            return
        self._members.remove(member)
        (self._folder.live_workers / member.job_id).unlink(missing_ok=True)
        if member.joined:
            log.warning("%s has ended: %s", member.name, member.state)
            self._failures.clear()
            return
        path = self._folder.log(member.name)
        lines = path.read_text(errors="replace").splitlines() if path.exists() else []
        ending = f"{path} ends: {' '.join(lines[-3:])}" if lines else f"{path} is empty"
        self._fail(f"job {member.job_id} ended before it joined, {member.state}; {ending}")

    def _fail(self, reason: str) -> None:
        log.warning("%s", reason)
        self._failures.append(reason)
