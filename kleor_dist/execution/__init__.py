"""Where tasks run: on this process's threads, or on the workers of a Dask client."""

from typing import Any

from kleor_dist.execution.runners import InProcess, Runner


def runner_for(client: Any) -> Runner:
    if client is None:
        return InProcess()
    from kleor_dist.execution.cluster import OnCluster  # Dask is slow to import.

    return OnCluster(client)
