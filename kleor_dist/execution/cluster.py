"""Running tasks on the workers of a `distributed.Client`."""

import math
import pickle
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import cloudpickle
import dask.config
from dask.utils import funcname, parse_timedelta
from distributed import Client, Future, KilledWorker, Reschedule, as_completed

from kleor_dist import __version__
from kleor_dist.errors import CUSTOM_LAYER_ADVICE, ClusterError, InvalidInput, KleorError
from kleor_dist.execution import host
from kleor_dist.execution.runners import WORKER_WAIT, Worker, threads_of
from kleor_dist.execution.tls import isolate_connections
from kleor_dist.store.fs import Storage, open_storage
from kleor_dist.threads import Lock, watch_with

_TASKS_PER_THREAD = 2
_POLL_SECONDS = 0.25
_QUIET_SECONDS = 2.0
_ABSENCE = "kleor-absence"
_submitting = Lock()


def explain_absence(client: Client, reason: str, hopeless: bool) -> None:
    """Lets whatever starts the workers tell whoever waits for them why there may be none."""
    client.set_metadata(_ABSENCE, (reason, hopeless))


class OnCluster:
    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise InvalidInput(f"client must be a distributed.Client, not {type(client).__name__}.")
        isolate_connections()
        self._client = client
        self._checked: set[tuple[str, str | None]] = set()
        self._store_url: str | None = None
        self._latest: list[Worker] = []
        self._asked = -math.inf
        self._crowding = sys.maxsize

    @property
    def is_running(self) -> bool:
        return bool(self._client.status == "running")

    def workers(self) -> list[Worker]:
        """Those that take tasks. Waits a bounded time for the first."""
        started = time.monotonic()
        demand = None
        while not (found := self._present()):
            # An adaptive cluster starts a worker only for a task that waits.
            demand = demand or self._client.submit(int, pure=False)
            reason, hopeless = self._client.get_metadata(_ABSENCE, ("", False))
            waited = time.monotonic() - started
            if hopeless or waited > parse_timedelta(dask.config.get(WORKER_WAIT, "10m")):
                reason = reason or "all have left or are paused for want of memory, or none came"
                raise ClusterError(f"No worker after {waited:.0f} s: {reason}.")
            time.sleep(_POLL_SECONDS)
        self._latest, self._asked = found, time.monotonic()
        machines: Counter[str] = Counter()
        for worker in found:
            machines[worker.address.rpartition(":")[0]] += worker.threads
        self._crowding = max(machines.values())
        return found

    def check(self, storage: Storage) -> None:
        self._store_url = storage.url
        self._check_newcomers()

    def run[Result](
        self, tasks: Sequence[Callable[[], Result]], addresses: Sequence[str] = ()
    ) -> Iterator[tuple[int, Result]]:
        if not tasks:
            return iter(())
        futures = (
            self._submit(task, addresses[number] if addresses else None)
            for number, task in enumerate(tasks)
        )
        # A window, so that the scheduler never holds all of an array's shards at once.
        return self._finish(futures, self._window)

    def everywhere(self, action: Callable[[], None]) -> None:
        action()
        if self.is_running:
            with suppress(OSError):
                self._client.run(action, on_error="ignore")

    def compute(self, delayed: Sequence[Any]) -> list[Any]:
        try:
            results = dict(self._finish(iter(self._client.compute(list(delayed))), delayed.__len__))
        except RuntimeError as error:
            if "deserialization of the task graph" not in str(error):
                raise
            raise ClusterError(
                "The scheduler cannot read these tasks. For a Dask array or data frame it needs "
                f"kleor_dist {__version__} too; install it there, or give the cases as files."
            ) from error
        return [results[number] for number in range(len(delayed))]

    def _present(self) -> list[Worker]:
        if self._client.status != "running":
            raise ClusterError("The client is closed, or has lost its scheduler.")
        found = self._client.scheduler_info(n_workers=-1).get("workers", {})
        return [
            Worker(address, worker["nthreads"], worker["memory_limit"] or 2**62)
            for address, worker in sorted(found.items())
            if worker["status"] in ("init", "running")
        ]

    def _check_newcomers(self) -> None:
        workers, url = self._latest or self.workers(), self._store_url
        new = [worker.address for worker in workers if (worker.address, url) not in self._checked]
        if not new:
            return
        answers = self._client.run(_unfitness, __version__, url, workers=new, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, OSError):  # It has just left, and its tasks go to the others.
                continue
            if isinstance(answer, Exception):
                raise ClusterError(f"Worker {address} lacks kleor_dist {__version__}: {answer}.")
            if answer:
                raise ClusterError(f"Worker {address} {answer}.")
        self._checked.update((address, url) for address in new)

    def _finish(
        self, futures: Iterator[Future[Any]], window: Callable[[], int]
    ) -> Iterator[tuple[int, Any]]:
        self._check_newcomers()
        waiting = enumerate(futures)
        numbers: dict[Future[Any], int] = {}
        finishing = as_completed(with_results=True, loop=self._client.loop)
        try:
            while True:
                for number, future in islice(waiting, max(0, window() - len(numbers))):
                    numbers[future] = number
                    finishing.add(future)
                if not numbers:
                    return
                if not _has_result(finishing):
                    self.workers()  # Dask itself would wait for ever on a cluster without any.
                    continue
                future, result = next(finishing)
                if isinstance(result, BaseException):  # How `as_completed` reports cancellation.
                    raise ClusterError(f"The cluster dropped a task: {result}")
                yield numbers.pop(future), result
        except KilledWorker as error:
            raise ClusterError(
                f"A task killed its worker each time, most often for want of memory: {error}"
            ) from error
        finally:
            if numbers and self._client.status == "running":
                self._client.cancel(list(numbers))

    def _window(self) -> int:
        stale = time.monotonic() - self._asked > _QUIET_SECONDS
        workers = self.workers() if stale else self._latest
        return _TASKS_PER_THREAD * threads_of(workers)

    def _submit(self, task: Callable[[], Any], address: str | None) -> Future[Any]:
        # As bytes, a task is opaque to the scheduler, which then needs no kleor_dist.
        try:
            payload = cloudpickle.dumps(task)
        except (pickle.PicklingError, TypeError) as error:
            raise InvalidInput(f"The projection cannot be sent to workers: {error}") from error
        arguments = payload, __version__, self._store_url, self._crowding
        call = pickle.dumps(_Call(_run_pickled, arguments))
        key = f"{funcname(task).strip('_')}-{uuid.uuid4().hex}"
        where = {"workers": address, "allow_other_workers": bool(address)}
        large = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        with _submitting, dask.config.set(large):
            return self._client.submit(pickle.loads, call, key=key, **where)


@dataclass(frozen=True)
class _Call:
    """Made by unpickling it, so that a task names no function but `pickle.loads`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def _has_result(finishing: as_completed) -> bool:
    with finishing.thread_condition:
        return bool(finishing.thread_condition.wait_for(finishing.has_ready, _QUIET_SECONDS))


def _unfitness(version: str, store_url: str | None) -> str:
    if version != __version__:
        return f"has kleor_dist {__version__} instead of {version}; install the same there"
    try:
        if store_url:
            _see(store_url)
    except KleorError as error:
        return f"cannot see {store_url}: {error}"
    return ""


@lru_cache(maxsize=64)
def _see(store_url: str) -> None:
    if open_storage(store_url).is_empty():
        raise ClusterError("put the store on storage that all workers share")


def _run_pickled(payload: bytes, version: str, store_url: str | None, crowding: int) -> Any:
    # A worker that joined late has had no check, and would write shards where only it sees them.
    if unfitness := _unfitness(version, store_url):
        raise ClusterError(f"Worker {host.dask_worker().address} {unfitness}.")
    isolate_connections()
    host.note_crowding(crowding)
    try:
        task = pickle.loads(payload)
    except (ImportError, AttributeError) as error:
        raise InvalidInput(
            f"A worker lacks the projection's code: {error}. {CUSTOM_LAYER_ADVICE}"
        ) from error
    worker = host.dask_worker()
    watch_with(partial(_stop_if_cancelled, worker.state.tasks[worker.get_current_task()]))
    try:
        return task()
    finally:
        watch_with(lambda: None)


def _stop_if_cancelled(task: Any) -> None:
    if task.state == "cancelled":
        raise Reschedule  # No error, so Dask runs it again if it turns out to be wanted.
