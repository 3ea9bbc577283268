"""Threads that help a task: to decode and infer on every core, and to overlap its steps."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, islice

from kleor_dist.execution import host


def model_pool() -> ThreadPoolExecutor:
    """One for the process. What runs in it must not wait for it.

    It has half as many threads again as cores, since each spends a while waiting for the framework.
    """
    return _pool(os.getpid(), -(-3 * host.model_cores() // 2))


@lru_cache(maxsize=1)
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """By process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "kleor-model")


def overlapped[Item, Result](
    step: Callable[[Item], Result], items: Iterable[Item], least: int = 1
) -> Iterator[Result]:
    """Each item's result in order. This thread makes an item while others work on earlier ones.

    So few are under way that memory stays bounded, but enough that `model_pool` always has work;
    and at `least` so many.
    """
    items = iter(items)
    if len(opening := list(islice(items, 2))) < 2:  # Starting a thread would take longer.
        yield from map(step, opening)
        return
    items = chain((opening.pop(0) for _ in range(2)), items)
    depth = max(least, -(-(2 + host.model_cores() // 4) // host.task_threads()))
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(depth, "kleor-shard", host.working_for, (host.dask_worker(),)) as pool:
        for item in items:
            if len(running) == depth:
                yield running.popleft().result()
            running.append(pool.submit(step, item))
        yield from (each.result() for each in running)
