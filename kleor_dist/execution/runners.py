"""What runs tasks, and the runner that uses this process's threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple, Protocol

from kleor_dist.execution import host
from kleor_dist.execution.progress import progress
from kleor_dist.store.fs import Storage
from kleor_dist.threads import watch_with

WORKER_WAIT = "kleor.worker-wait"  # Dask's setting for how long a cluster may have no worker.


class Worker(NamedTuple):
    address: str
    threads: int
    memory: int


def threads_of(workers: Sequence[Worker]) -> int:
    return sum(worker.threads for worker in workers)


class Runner(Protocol):
    @property
    def is_running(self) -> bool: ...

    def workers(self) -> list[Worker]: ...

    def check(self, storage: Storage) -> None:
        """Refuse workers that could not work on this store."""

    def run[Result](
        self, tasks: Sequence[Callable[[], Result]], addresses: Sequence[str] = ()
    ) -> Iterator[tuple[int, Result]]:
        """Yield each task's number and result as it finishes. An address is only a preference."""

    def everywhere(self, action: Callable[[], None]) -> None:
        """Do some tidying in this process, and in each worker that can still be reached."""

    def compute(self, delayed: Sequence[Any]) -> list[Any]:
        """Run Dask objects as one graph, so that the work they share is done once."""


class InProcess:
    is_running = True

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or host.cores()

    def workers(self) -> list[Worker]:
        return [Worker("", self._threads, host.memory_bytes())]

    def check(self, storage: Storage) -> None:
        """This process sees what it sees."""

    def everywhere(self, action: Callable[[], None]) -> None:
        action()

    def run[Result](
        self, tasks: Sequence[Callable[[], Result]], addresses: Sequence[str] = ()
    ) -> Iterator[tuple[int, Result]]:
        if min(len(tasks), self._threads) <= 1:
            yield from enumerate(task() for task in tasks)
            return
        abandoned = threading.Event()

        def check() -> None:
            if abandoned.is_set():
                raise CancelledError

        pool = ThreadPoolExecutor(self._threads, "kleor", watch_with, (check,))
        try:
            numbers = {pool.submit(task): number for number, task in enumerate(tasks)}
            for future in as_completed(numbers):
                yield numbers.pop(future), future.result()
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)

    def compute(self, delayed: Sequence[Any]) -> list[Any]:
        from dask.base import compute

        # Leaving the pool waits for it, so no task goes on writing after another has failed.
        with ThreadPoolExecutor(self._threads, "kleor") as pool:
            return list(compute(*delayed, scheduler="threads", pool=pool))


def run_all[Result](
    runner: Runner,
    tasks: Sequence[Callable[[], Result]],
    description: str,
    unit: str,
    sizes: Sequence[int] = (),
) -> list[Result]:
    """The results in order, with progress counted in `sizes`, or else in tasks."""
    sizes = sizes or [1] * len(tasks)
    results = {}
    with progress(description, sum(sizes), unit) as advance:
        for number, result in runner.run(tasks):
            results[number] = result
            advance(sizes[number])
    return [results[number] for number in range(len(tasks))]
