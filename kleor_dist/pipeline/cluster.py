"""Running tasks on the workers of a `distributed.Client`."""

import pickle
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import cloudpickle
import dask.config
from dask.utils import funcname
from distributed import Client, Future, KilledWorker, as_completed

from kleor_dist.errors import ClusterError, InvalidInput, KleorError
from kleor_dist.pipeline.runners import Result, Worker
from kleor_dist.projections.keras_runtime import CUSTOM_LAYER_ADVICE
from kleor_dist.storage import Storage

WORKER_WAIT_SECONDS = 600
_TASKS_PER_THREAD = 2
_submitting = threading.Lock()


class OnCluster:
    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise InvalidInput(f"client must be a distributed.Client, not {type(client).__name__}.")
        self._client = client
        self._checked: set[tuple[str, str]] = set()
        self._latest: list[Worker] = []

    def workers(self) -> list[Worker]:
        while not (found := self._client.scheduler_info(n_workers=-1)["workers"]):
            try:
                self._client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
            except TimeoutError as error:
                raise ClusterError(f"No worker joined in {WORKER_WAIT_SECONDS} s.") from error
        self._latest = [
            Worker(address, found[address]["nthreads"], found[address]["memory_limit"] or 2**62)
            for address in sorted(found)
        ]
        return self._latest

    def check(self, storage: Storage) -> None:
        workers = self._latest or self.workers()
        new = [w.address for w in workers if (w.address, storage.url) not in self._checked]
        if not new:
            return
        from kleor_dist import __version__

        # Nested, so that it travels by value and runs even where kleor_dist is not installed.
        def complaint(url: str, version: str) -> str:
            import importlib

            try:
                theirs = importlib.import_module("kleor_dist").__version__
            except ImportError:
                return "has no kleor_dist; install it there"
            if theirs != version:
                return f"has kleor_dist {theirs} instead of {version}; install the same there"
            if importlib.import_module("kleor_dist.storage").open_storage(url).is_empty():
                return f"cannot see {url}; put the store on storage that all workers share"
            return ""

        # A worker that has just left gives no answer, and its tasks go to the others.
        answers = self._client.run(
            complaint, storage.url, __version__, workers=new, on_error="return"
        )
        for address, answer in answers.items():
            if (answer and not isinstance(answer, OSError)) or isinstance(answer, KleorError):
                raise ClusterError(f"Worker {address} {answer}.")
        self._checked.update((address, storage.url) for address in new)

    def run(
        self, tasks: Sequence[Callable[[], Result]], addresses: Sequence[str] = ()
    ) -> Iterator[tuple[int, Result]]:
        waiting = iter(enumerate(tasks))
        numbers: dict[Future[Any], int] = {}
        finishing = as_completed(with_results=True, loop=self._client.loop)
        try:
            while True:
                # A window, so that the scheduler never holds all of an array's shards at once.
                for number, task in islice(
                    waiting, max(0, self._window(len(tasks)) - len(numbers))
                ):
                    future = self._submit(task, addresses[number] if addresses else None)
                    numbers[future] = number
                    finishing.add(future)
                if not numbers:
                    return
                future, result = next(finishing)
                if isinstance(result, BaseException):  # How `as_completed` reports cancellation.
                    raise ClusterError(f"The cluster dropped a task: {result}")
                yield numbers.pop(future), result
        except KilledWorker as error:
            raise ClusterError(
                f"A task killed its worker each time, most often for want of memory: {error}"
            ) from error
        finally:
            if numbers:
                self._client.cancel(list(numbers))

    def compute(self, delayed: Sequence[Any]) -> list[Any]:
        return list(self._client.compute(list(delayed), sync=True))

    def _window(self, task_count: int) -> int:
        threads = sum(worker.threads for worker in self._latest)
        if task_count > _TASKS_PER_THREAD * threads:  # Long enough for workers to come and go.
            threads = sum(worker.threads for worker in self.workers())
        return _TASKS_PER_THREAD * threads

    def _submit(self, task: Callable[[], Any], address: str | None) -> Future[Any]:
        # As bytes, a task is opaque to the scheduler, which then needs none of its imports.
        try:
            payload = cloudpickle.dumps(task)
        except (pickle.PicklingError, TypeError) as error:
            raise InvalidInput(f"The projection cannot be sent to workers: {error}") from error
        key = f"{funcname(task).strip('_')}-{uuid.uuid4().hex}"
        large = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        with _submitting, dask.config.set(large):
            return self._client.submit(
                _run_pickled, payload, key=key, workers=address, allow_other_workers=bool(address)
            )


def _run_pickled(payload: bytes) -> Any:
    try:
        task = pickle.loads(payload)
    except (ImportError, AttributeError) as error:
        raise InvalidInput(
            f"A worker lacks the projection's code: {error}. {CUSTOM_LAYER_ADVICE}"
        ) from error
    return task()
