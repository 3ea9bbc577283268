import os
import shutil
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.execution import host
from kleor_dist.execution.cluster import OnCluster
from kleor_dist.query import partition_cache
from kleor_dist.query.partitions import OnStorage
from kleor_dist.query.scheduling import Searcher
from kleor_dist.store.fs import open_storage
from kleor_dist.store.versions import open_manifest
from tests.cluster.tools import pauses
from tests.data import embeddings, save_shards

WORKERS, WORKER_BYTES, WIDTH = 2, 600 * 10**6, 2048


def test_a_store_four_times_the_workers_memory(store, tmp_path):
    data = embeddings(rows=295_000, width=8, queries=20)
    # Zeros fill the store and change no distance, so the oracle has little to do.
    widen = partial(np.pad, pad_width=((0, 0), (0, WIDTH - 8)))
    source = save_shards(tmp_path / "cases", data, 10)
    # Compiling takes more memory than these small workers have to spare.
    data._replace(cases=data.cases[:99], classes=data.classes[:99]).check(
        kd.build_index(data.cases[:99], tmp_path / "warm.zarr", targets=data.classes[:99])
    )
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        processes = client.run(os.getpid)
        tracemalloc.start()
        try:
            index = kd.build_index(source, store, projection=widen, client=client)
            index.explain(data.queries, data.targets, k=3)
            held_by_client = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            size = index.info()["bytes"]
            assert len(data.check(index, k=3).work.places) == WORKERS
        finally:
            tracemalloc.stop()
            shutil.rmtree(store)
        assert size > 4 * WORKERS * WORKER_BYTES
        assert held_by_client < size / 100
        assert client.run(os.getpid) == processes
        assert pauses(client) == 0


def test_tasks_grow_with_neither_cases_nor_queries(client, tmp_path, monkeypatch):
    submit, submitted = OnCluster._submit, []
    monkeypatch.setattr(OnCluster, "_submit", lambda *a: submitted.append(a) or submit(*a))
    monkeypatch.setattr(Searcher, "_each_can_hold_all", lambda *_: False)
    monkeypatch.setattr(pack, "PARTITION_BYTES", 100_000)

    def tasks(rows, queries):
        data = embeddings(rows=rows, queries=queries)
        store = tmp_path / f"{rows}.zarr"
        kd.build_index(data.cases, store, targets=data.classes, shard_rows=400)
        submitted.clear()
        data.check(kd.open_index(store, client=client))
        return len(submitted)

    for rows, queries in [(800, 20), (8000, 200)]:
        assert 0 < tasks(rows, queries) <= 2 * sum(client.nthreads().values())


@pytest.mark.parametrize(("other_use", "kept"), [(0.0, 3), (0.7, 1)])
def test_a_worker_keeps_what_it_has_room_for(data, store, monkeypatch, other_use, kept):
    monkeypatch.setattr(pack, "PARTITION_BYTES", 100_000)
    kd.build_index(data.cases, store, targets=data.classes, shard_rows=100)
    storage = open_storage(store)
    partitions = open_manifest(storage).contents.partitions[:5]
    limit = 10 * sum(partition.size for partition in partitions[-3:]) / 3
    usage = SimpleNamespace(rss=other_use * limit)
    monkeypatch.setattr(host, "dask_worker", object)
    monkeypatch.setattr(host, "memory_bytes", lambda: limit)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: usage)
    refs = [OnStorage(storage, partition, first_rows=None, box=None) for partition in partitions]
    for ref in refs:
        ref.open()
    assert sum(map(partition_cache.is_resident, refs)) == kept
