"""Workers that die, leave, come late or are unfit. Each test leaves the cluster whole."""

import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import dask.array
import dask.config
import pytest
from distributed import Client, LocalCluster, get_worker

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.errors import ClusterError
from kleor_dist.execution import cluster as cluster_module
from kleor_dist.execution.runners import WORKER_WAIT
from kleor_dist.jobs.clusters import closed_cluster_options
from kleor_dist.query import partition_cache, scheduling
from kleor_dist.store.fs.disk import Disk
from tests.cluster.tools import eventually
from tests.data import embeddings, save_shards

NEAREST, IS_EMPTY = scheduling.SearchScope.nearest, Disk.is_empty


def start_cluster(workers, **options):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, **closed_cluster_options(), **options
    )


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, request):
    """A worker that exits as it retires may never be restarted, so it gets a cluster of its own."""
    retires = "out_of_time" in request.node.name
    with (
        start_cluster(2) if retires else nullcontext(cluster) as chosen,
        Client(chosen, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture(scope="module")
def data():
    return embeddings(queries=40)


@pytest.fixture(scope="module")
def built(data, tmp_path_factory):
    """A store of several partitions."""
    store = tmp_path_factory.mktemp("built") / "cases.zarr"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack, "PARTITION_BYTES", 100_000)
        index = kd.build_index(data.cases, store, targets=data.classes, shard_rows=100)
    assert index.info()["partitions"] == 6
    data.check(index)  # Compiles the kernels, which the workers then only load.
    return store


@pytest.fixture
def cases_divided(monkeypatch):
    """As for a store that no one worker can hold."""
    monkeypatch.setattr(scheduling.Searcher, "_each_can_hold_all", lambda *_: False)


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


def out_of_time():
    """What Dask does at the end of a worker's lifetime; the task in hand never finishes."""
    worker = get_worker()
    worker.loop.add_callback(worker.close_gracefully, restart=True)
    time.sleep(1)
    eventually(lambda: worker.status.name in ("closing", "closed"))
    os._exit(1)


def strike_once(fault, marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    marker.write_text(get_worker().address)
    fault()


def arm_search(fault, marker, second_round):
    def nearest(share, question):
        if question.same_class == second_round:
            strike_once(fault, marker)
        return NEAREST(share, question)

    scheduling.SearchScope.nearest = nearest


def faulty_projection(fault, marker, inputs):
    if len(inputs) == 250:  # A shard, and not the probe.
        strike_once(fault, marker)
    return inputs


def assert_has_left(marker, client):
    assert marker.read_text().startswith("tls://")
    assert marker.read_text() not in client.nthreads()


@pytest.mark.parametrize("method", ["global-sim", "sim-miss"])
@pytest.mark.usefixtures("cases_divided")
def test_dividing_the_cases_changes_no_answer(client, built, data, method):
    result = data.check(kd.open_index(built, client=client), k=7, method=method)
    assert len(result.work.places) == 2


@pytest.mark.parametrize("second_round", [False, True], ids=["round 1", "round 2"])
@pytest.mark.parametrize("fault", [killed, out_of_time])
@pytest.mark.usefixtures("cases_divided")
def test_a_worker_lost_in_a_search(client, built, data, tmp_path, fault, second_round):
    client.run(arm_search, fault, tmp_path / "struck", second_round)
    data.check(kd.open_index(built, client=client), k=3)
    assert_has_left(tmp_path / "struck", client)


def test_a_worker_lost_while_the_queries_are_divided(client, built, data, tmp_path):
    client.run(arm_search, killed, tmp_path / "struck", True)
    data.check(kd.open_index(built, client=client), k=3)
    assert_has_left(tmp_path / "struck", client)


@pytest.mark.parametrize(("fault", "lazy"), [(killed, False), (out_of_time, False), (killed, True)])
def test_a_worker_lost_in_projection(client, data, store, tmp_path, fault, lazy):
    source = dask.array.from_array(data.cases) if lazy else save_shards(tmp_path / "c", data, 8)
    projection = partial(faulty_projection, fault, tmp_path / "struck")
    options = {"targets": data.classes, "shard_rows": 250, "projection": projection}
    data.check(kd.build_index(source, store, client=client, **options), k=3)
    assert_has_left(tmp_path / "struck", client)
    kd.verify(store)


def hold_until_another_works(marker):
    """Makes a first worker stall at its task, until a second has taken one."""
    with marker.open("a") as file:
        print(get_worker().address, file=file)
    eventually(lambda: len(set(marker.read_text().split())) == 2)


@pytest.mark.usefixtures("cases_divided")
def test_workers_that_join_late_take_part(data, store, tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "PARTITION_BYTES", 100_000)
    source, marker = save_shards(tmp_path / "c", data, 8), tmp_path / "workers"

    def projection(inputs):
        if len(inputs) == 250:
            hold_until_another_works(marker)
        return inputs

    with start_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        with ThreadPoolExecutor() as pool:
            building = pool.submit(
                kd.build_index, source, store, projection=projection, client=client
            )
            cluster.scale(1)
            eventually(lambda: marker.exists() or building.done())
            cluster.scale(2)
        data.check(index := building.result(), k=3)

        # A third comes between the rounds.
        map_reduce = scheduling.Searcher._map_reduce

        def then_grow(searcher, question):
            found = map_reduce(searcher, question)
            cluster.scale(3)
            client.wait_for_workers(3)
            return found

        monkeypatch.setattr(scheduling.Searcher, "_map_reduce", then_grow)
        assert len(data.check(index, k=3).work.places) == 3


def test_losing_every_worker_ends_in_bounded_time(data, store, tmp_path):
    def projection(inputs):
        (tmp_path / "started").touch()
        time.sleep(100)

    with (
        start_cluster(1) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set({WORKER_WAIT: "1s"}),
        ThreadPoolExecutor() as pool,
    ):
        options = {"targets": data.classes, "projection": projection, "client": client}
        building = pool.submit(kd.build_index, data.cases, store, **options)
        eventually((tmp_path / "started").exists)
        cluster.scale(0)
        with pytest.raises(ClusterError, match="No worker after"):
            building.result()


def test_a_task_that_always_kills_is_reported(data, store):
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        start_cluster(1) as cluster,
        Client(cluster, set_as_default=False) as client,
        pytest.raises(ClusterError, match="killed its worker"),
    ):
        kd.build_index(data.cases, store, projection=lambda _: killed(), client=client)


def set_version(version):
    cluster_module.__version__ = version


def set_blind(blind):
    cluster_module._see.cache_clear()
    Disk.is_empty = (lambda _: True) if blind else IS_EMPTY


UNFIT = {
    "has kleor_dist 0.0.1 instead": (
        partial(set_version, "0.0.1"),
        partial(set_version, kd.__version__),
    ),
    "cannot see": (partial(set_blind, True), partial(set_blind, False)),
}


@pytest.mark.parametrize("complaint", UNFIT)
def test_an_unfit_worker_is_named_before_the_work(client, built, data, store, complaint):
    spoil, mend = UNFIT[complaint]
    checked = kd.open_index(built, client=client)
    data.check(checked)
    unfit = min(client.nthreads())
    client.run(spoil, workers=[unfit])
    try:
        with pytest.raises(ClusterError, match=f"Worker {unfit} {complaint}"):
            kd.build_index(data.cases, store, targets=data.classes, client=client)
        assert not list(store.glob("features/*/c"))
        # As for one that joins after the check, which it meets with its first task.
        client.run(spoil)
        with pytest.raises(ClusterError, match=f"Worker tls://.* {complaint}"):
            data.check(checked)
    finally:
        client.run(mend)


def test_a_worker_without_the_package_is_named(client, data, store, tmp_path):
    bare, name = min(client.nthreads()), cluster_module.__name__
    client.run(
        lambda: sys.modules.update({name: None, "put aside": sys.modules[name]}), workers=[bare]
    )
    try:
        with pytest.raises(ClusterError, match=f"Worker {bare} lacks kleor_dist"):
            kd.build_index(save_shards(tmp_path / "c", data, 4), store, client=client)
    finally:
        client.run(lambda: sys.modules.update({name: sys.modules.pop("put aside")}), workers=[bare])


@pytest.mark.parametrize("divided", [False, True], ids=["queries divided", "cases divided"])
def test_threads_and_clients_share_an_index(cluster, client, built, data, request, divided):
    if divided:
        request.getfixturevalue("cases_divided")
    together = threading.Barrier(6)

    def ask(index, k):
        together.wait()
        return data.check(index, k=k).rows.shape[1]

    with Client(cluster, set_as_default=False) as other, ThreadPoolExecutor(6) as pool:
        indexes = [kd.open_index(built, client=each) for each in (client, other, None)] * 2
        assert list(pool.map(ask, indexes, range(1, 7))) == [1, 2, 3, 4, 5, 6]


def opened_partitions():
    return {key: id(entry.open()) for key, entry in partition_cache._entries.items()}


@pytest.mark.usefixtures("cases_divided")
def test_each_worker_reads_its_share_once(client, built, data, tmp_path):
    copy = shutil.copytree(built, tmp_path / "copy.zarr")
    index = kd.open_index(copy, client=client)
    data.check(index)
    first = client.run(opened_partitions)
    assert [sum(url == str(copy) for url, _ in held) for held in first.values()] == [3, 3]
    for _ in range(5):
        data.check(index)
    assert client.run(opened_partitions) == first
