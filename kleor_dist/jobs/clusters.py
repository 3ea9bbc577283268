"""Connecting to a cluster, or starting one on this machine."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kleor_dist import host
from kleor_dist.errors import ClusterError, InvalidInput
from kleor_dist.limits import require_count

_MAX_LOCAL_WORKERS = 1024


@contextmanager
def connect(scheduler: str | None = None, workers: int | None = None) -> Iterator[Any]:
    """A client of that scheduler or of that many local workers; with neither, None."""
    if scheduler is None and workers is None:
        yield None
        return
    if scheduler is not None and workers is not None:
        raise InvalidInput("Give a scheduler or a number of workers, not both.")
    from distributed import Client

    if workers is not None:
        with local_cluster(workers) as cluster, Client(cluster, set_as_default=False) as client:
            yield client
        return
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"Cannot reach a scheduler at {scheduler}: {error}") from error
    with client:
        yield client


def local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    require_count("workers", workers, _MAX_LOCAL_WORKERS)
    # Whoever reaches a scheduler can run code, and Dask's default dashboard is open to all.
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, host.cores() // workers),
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    )
