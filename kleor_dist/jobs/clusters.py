"""Connecting to a cluster, or starting one on this machine."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from kleor_dist.errors import ClusterError, InvalidInput, requiring
from kleor_dist.execution import host
from kleor_dist.limits import require_count

# Dask always serves plain HTTP beside its own protocol, by default on all interfaces.
DASHBOARD_ADDRESS = "127.0.0.1:0"
_MAX_LOCAL_WORKERS = 1024
# A terminal sends it to the workers too, and each would print a traceback. We close them instead.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connect(
    scheduler: str | None = None, workers: int | None = None, device: str = "auto"
) -> Iterator[Any]:
    """A client of that scheduler or of that many local workers; with neither, None."""
    if scheduler is not None and workers is not None:
        raise InvalidInput("Give a scheduler or a number of workers, not both.")
    with ExitStack() as stack:
        target: Any = scheduler
        if workers is not None:
            require_count("workers", workers, _MAX_LOCAL_WORKERS)
            start = _cuda_cluster if device == "cuda" else _cpu_cluster
            with _for_new_workers(host.WORKER_ENVIRONMENT):
                target = stack.enter_context(start(workers))
        yield None if target is None else stack.enter_context(_client_of(target))


def _for_new_workers(environment: dict[str, str]) -> Any:
    import dask.config
    import distributed  # noqa: F401  # It brings the setting's defaults.

    name = "distributed.nanny.pre-spawn-environ"
    return dask.config.set({name: dask.config.get(name) | environment})


def _client_of(scheduler: Any) -> Any:
    from distributed import Client

    class TidyClient(Client):
        def start(self, **options: Any) -> None:
            try:
                super().start(**options)  # type: ignore[no-untyped-call]
            except BaseException:
                # Left to the garbage collector, this can deadlock the next client.
                self.close()  # type: ignore[no-untyped-call]
                raise

    try:
        return TidyClient(scheduler, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(f"Cannot reach a scheduler at {scheduler}: {error}") from error


def closed_cluster_options(address: str = "127.0.0.1") -> dict[str, Any]:
    """Whoever reaches a scheduler can run code, and all users of a machine share its loopback."""
    from kleor_dist.execution.tls import isolate_connections

    isolate_connections()  # The scheduler will run in this process.
    return {
        "host": address,
        "security": True,  # Mutual TLS, with keys that are made now and held in memory.
        "dashboard_address": DASHBOARD_ADDRESS,
        "worker_dashboard_address": DASHBOARD_ADDRESS,
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.ERROR,
    }


def _cpu_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, host.cores() // workers),
        memory_limit=host.memory_bytes() // workers,
        preload=[_IGNORE_CTRL_C],
        **closed_cluster_options(),
    )


def _cuda_cluster(workers: int) -> Any:
    """One worker for each card. This process only asks NVML, which makes no CUDA context."""
    with requiring("cuda12", "Starting GPU workers"):
        from dask_cuda import LocalCUDACluster
        from dask_cuda.utils import get_n_gpus

    try:
        cards = get_n_gpus()
        if workers <= cards:
            return LocalCUDACluster(n_workers=workers, **closed_cluster_options())
    except Exception as error:  # NVML's errors share no other base.
        raise ClusterError(f"Cannot start GPU workers: {error}. Does nvidia-smi work?") from error
    raise ClusterError(f"Each worker needs a GPU of its own: {workers} asked, {cards} visible.")
