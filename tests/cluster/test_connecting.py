import os
import subprocess
import sys
import threading
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import dask.array
import dask.config
import pytest
from distributed import Client, LocalCluster

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.errors import ClusterError, MissingDependency
from kleor_dist.execution import host
from kleor_dist.jobs import clusters
from kleor_dist.jobs.clusters import closed_cluster_options, connect
from kleor_dist.kernels.cpu.device import Cpu
from kleor_dist.query.scheduling import Searcher
from tests.cluster.tools import assert_keeps_strangers_out, eventually, listening_hosts


def test_a_local_cluster_is_closed_to_other_users(client):
    pids = client.run(os.getpid)
    assert listening_hosts(os.getpid(), *pids.values()) == {"127.0.0.1"}
    assert_keeps_strangers_out(client.scheduler.address)
    assert_keeps_strangers_out(min(pids))


def test_a_scheduler_that_refuses_is_named(kleor, client, data, store):
    kd.build_index(data.cases, store, targets=data.classes)
    address, threads = client.scheduler.address, set(threading.enumerate())
    with dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
        message = kleor("verify", store, "--scheduler", address, status=1)
    assert f"Cannot reach a scheduler at {address}" in message
    assert "IO loop" not in [thread.name for thread in set(threading.enumerate()) - threads]


def test_gpu_workers_need_dask_cuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_cuda", None)
    with pytest.raises(MissingDependency, match="cuda12"), connect(workers=1, device="cuda"):
        pass


@pytest.fixture
def dask_cuda(monkeypatch):
    """A stand-in with two cards, whose cluster and client are just its options."""
    module = SimpleNamespace(
        get_n_gpus=lambda: 2, LocalCUDACluster=lambda **options: nullcontext(options)
    )
    monkeypatch.setitem(sys.modules, "dask_cuda", module)
    monkeypatch.setitem(sys.modules, "dask_cuda.utils", module)
    monkeypatch.setattr(clusters, "_client_of", nullcontext)
    return module


def test_gpu_workers_are_closed_and_allocate_plainly(dask_cuda):
    with connect(workers=2, device="cuda") as options:
        assert (options["n_workers"], options["host"], options["security"]) == (
            2,
            "127.0.0.1",
            True,
        )
        assert not any(name.startswith("rmm") for name in options)


def test_each_gpu_worker_needs_a_card(dask_cuda):
    with pytest.raises(ClusterError, match="3 asked, 2 visible"), connect(None, 3, "cuda"):
        pass
    dask_cuda.get_n_gpus = lambda: int("NVML Shared Library Not Found")
    with pytest.raises(ClusterError, match="NVML Shared Library"), connect(None, 1, "cuda"):
        pass


def test_the_memory_limit_of_a_batch_job_is_found(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/old\n3:cpu:/old\n0::/slurm/job/step\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "7\n",
        "sys/fs/cgroup/slurm/job/memory.max": "5\n",
        "sys/fs/cgroup/slurm/job/step/memory.max": "max\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(host.cgroup_memory_limits(tmp_path)) == [7, 5]


def test_an_adaptive_cluster_scales_up_from_nothing(data, store):
    with LocalCluster(n_workers=0, **closed_cluster_options()) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=10)
        with Client(cluster, set_as_default=False) as client:
            index = kd.build_index(data.cases, store, targets=data.classes, client=client)
            eventually(lambda: not client.nthreads())
            data.check(index)


def test_a_scheduler_needs_no_kleor_dist(data, store, tmp_path):
    start = "import sys; sys.modules['kleor_dist'] = None; from distributed.cli.dask_scheduler "
    start += "import main; main()"
    file = tmp_path / "scheduler.json"
    options = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={file}"]
    with ExitStack() as stack:
        for command in (["-c", start, "--port=0"], ["-m", "distributed.cli.dask_worker"]):
            process = stack.enter_context(subprocess.Popen([sys.executable, *command, *options]))
            stack.callback(process.terminate)
        client = stack.enter_context(Client(scheduler_file=str(file), set_as_default=False))
        index = kd.build_index(data.cases, store, targets=data.classes, client=client)
        data.check(index)
        with pytest.raises(kd.KleorError, match="No case has class"):
            index.explain(data.queries, data.targets, against=99)
        with pytest.raises(kd.KleorError, match=r"scheduler .* needs kleor_dist"):
            kd.build_index(dask.array.from_array(data.cases), store, client=client, reset=True)


def test_only_the_workers_that_we_start_get_our_settings(client):
    found = client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_")
    assert set(found.values()) == {host.WORKER_ENVIRONMENT["MALLOC_TRIM_THRESHOLD_"]}


def test_a_cards_worker_lays_out_on_its_share_of_the_cores(data, store, monkeypatch):
    """A real worker of one thread, which claims to be one of two Dask-CUDA workers on 6 cores."""
    monkeypatch.setattr(host, "on_dask_cuda_worker", lambda: bool(host.dask_worker()))
    monkeypatch.setattr(host, "_own_cores", lambda: 6)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    monkeypatch.setattr(pack, "PARTITION_BYTES", 100_000)
    together, lay_out = threading.Barrier(3, timeout=30), pack.lay_out
    monkeypatch.setattr(pack, "lay_out", lambda *a: (together.wait(), lay_out(*a))[1])
    with cluster_in_this_process(1) as client:
        options = {"targets": data.classes, "shard_rows": 100, "device": "cpu"}
        index = kd.build_index(data.cases, store, client=client, **options)
        assert index.last_build.partitions_built == 6
        data.check(index)


@pytest.mark.parametrize(("card_bytes", "divides_cases"), [(2**30, False), (1000, True)])
def test_work_is_divided_by_the_cards_memory(data, store, monkeypatch, card_bytes, divides_cases):
    monkeypatch.setattr(Cpu, "own_memory", lambda _: card_bytes)
    kd.build_index(data.cases, store, targets=data.classes)
    spy = patch.object(Searcher, "_divide", autospec=True, side_effect=Searcher._divide)
    with cluster_in_this_process(2) as client, spy as divide:
        data.check(kd.open_index(store, client=client))
    assert divide.called == divides_cases


def cluster_in_this_process(workers):
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    return Client(n_workers=workers, threads_per_worker=1, processes=False, protocol="tcp", **where)
