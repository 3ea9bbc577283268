"""The CUDA path without a GPU: its own source and logic, run on the processor."""

import shutil
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.errors import DeviceError
from kleor_dist.execution import host
from kleor_dist.kernels import bounds
from kleor_dist.kernels.candidates import Question
from kleor_dist.kernels.cuda import pool, program, runtime, sweeper
from kleor_dist.kernels.cuda.device import Cuda
from tests.cuda import stand_in
from tests.data import Data, embeddings
from tests.schema import test_exactness as table_tests
from tests.search import test_hard_shapes as shapes
from tests.search.strategies import DISTANCES, METHODS, case_bases, check_every_method
from tests.search.test_constraints import check_constraints

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def use(cupy, patch):
    patch.setitem(sys.modules, "cupy", cupy)
    patch.setattr(runtime, "started", {})
    patch.setattr(host, "on_dask_cuda_worker", lambda: True)  # So that "auto" takes the card.
    patch.setattr(host, "cores", lambda: 1)
    return cupy


@pytest.fixture
def card(monkeypatch):
    return use(stand_in.Cupy(), monkeypatch)


@pytest.fixture
def partitioned(store, monkeypatch):
    monkeypatch.setattr(pack, "PARTITION_BYTES", 2**19)
    data = embeddings(6000, 64, queries=40)
    index = kd.build_index(data.cases, store, targets=data.classes, shard_rows=500)
    assert index.info()["partitions"] == 3
    return data


@pytest.mark.parametrize("distance", DISTANCES)
@settings(max_examples=6)
@given(data=case_bases(rows=(3, 60, 700, 1500), queries=5), more=st.data())
def test_each_method_equals_brute_force(distance, data, more):
    with pytest.MonkeyPatch.context() as patch:
        card = use(stand_in.Cupy(), patch)
        check_every_method(data, distance, more.draw)
    assert card.events["launches"] > 1


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan", "chebyshev", 3])
@settings(max_examples=3)
@given(more=st.data())
def test_tables_equal_brute_force(distance, more):
    with pytest.MonkeyPatch.context() as patch:
        card = use(stand_in.Cupy(), patch)
        table_tests.check_every_method(distance, more.draw, rows=(90, 900), queries=4)
    assert card.events["launches"] > 1


@pytest.mark.parametrize("distance", ["euclidean", "manhattan"])
@settings(max_examples=4)
@given(more=st.data())
def test_constraints_equal_brute_force(distance, more):
    with pytest.MonkeyPatch.context() as patch:
        card = use(stand_in.Cupy(), patch)
        check_constraints(distance, more.draw, rows=(1200,), queries=35)
    assert card.events["launches"] > 1


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("query_type", [np.float32, np.float64])
def test_subnormal_values(store, distance, query_type):
    data, tiny = embeddings(700, 20, queries=12), np.float32(1e-39)
    data = data._replace(cases=data.cases * tiny, queries=(data.queries * tiny).astype(query_type))
    index = kd.build_index(data.cases, store, targets=data.classes, distance=distance)
    for method in ("global-sim", "attr-sim"):
        data.check(index, distance, k=3, method=method)


def permutations(store):
    """Equally far from the origin, but for how their sums are rounded."""
    random = np.random.default_rng(0)
    cases = random.permuted(np.tile(random.random(50), (400, 1)), axis=1)
    data = Data(cases, np.arange(400) % 2, np.zeros((2, 50)), np.arange(2))
    return data, kd.build_index(cases, store, targets=data.classes, distance="manhattan")


@pytest.mark.usefixtures("card")
def test_the_host_decides_ties_that_the_card_cannot_see(store, monkeypatch):
    data, index = permutations(store)
    for method in METHODS:
        data.check(index, "manhattan", k=3, method=method)
    monkeypatch.setattr(bounds, "FLOAT64_MARGIN", 0.0)
    monkeypatch.setattr(program, "source", program.source.__wrapped__)
    with pytest.raises(AssertionError, match="not equal"):
        data.check(index, "manhattan", k=3)


def test_the_screen_prunes_and_only_queries_and_candidates_cross_the_bus(card, store):
    data = embeddings(20_000, 72, queries=170)
    index = kd.build_index(data.cases, store, targets=data.classes)
    data.check(index, k=5)
    card.events.clear()
    result = data.check(index, k=5)
    assert set(result.devices.values()) == {"cuda"}
    assert result.work.estimated < 0.02 * 20_000 * 170
    assert result.work.exact <= 1.1 * (1 + 5) * 170
    assert card.events["streamed bytes"] == 0
    assert card.events["uploaded bytes"] < 4 * data.queries.nbytes
    assert card.events["downloaded bytes"] < 8 * data.queries.nbytes


def test_a_sweep_is_few_operations_and_its_loads_are_coalesced(partitioned, store, card):
    partitioned.check(index := kd.open_index(store), k=5)
    card.events.clear()
    card.traffic = np.zeros(2, np.int64)
    partitioned.check(index, k=5)
    sweeps = 3 * 2
    assert card.events["launches"] + card.events["array operations"] <= 30 * sweeps
    assert card.events["waits"] <= 3 * sweeps
    assert card.traffic[0] == card.traffic[1] > 0


def test_queries_in_several_spans_and_a_pool_that_fills(partitioned, store, card, monkeypatch):
    monkeypatch.setattr(Cuda, "sweep_probes", 17)
    monkeypatch.setattr(pool, "POOL_BYTES", 20_000)
    partitioned.check(kd.open_index(store), k=7)
    assert card.events["waits"] > 2 * 3 * 3 + 12


def test_a_flood_of_candidates_is_taken_in_parts(card, store, monkeypatch):
    monkeypatch.setattr(sweeper, "MOST_CANDIDATES", 1)
    data = embeddings(600, queries=6)
    data.cases[:500], data.queries[:] = data.cases[0], data.cases[0]
    monkeypatch.setattr(Question, "surplus_repeats", lambda self, first_rows: 2**30)
    result = data.check(kd.build_index(data.cases, store, targets=data.classes), method="similar")
    assert result.work.exact == 6 * 500


def test_partitions_past_the_budget_stream(partitioned, store, card, monkeypatch):
    monkeypatch.setattr(runtime, "RESIDENT_SHARE", 2**20 / card.memory)
    index = kd.open_index(store)
    partitioned.check(index, method="similar")
    whole = card.events.pop("streamed bytes")
    partitioned.check(index, method="similar")
    assert whole - 2**20 <= card.events["streamed bytes"] < whole


def test_closing_frees_the_card(partitioned, store, card):
    with kd.open_index(store) as index:
        partitioned.check(index)
        assert card.used > partitioned.cases.nbytes
    assert (card.used, card.current.stream) == (0, "the user's stream")
    assert card.events["pools emptied"] > 0
    assert card.events["pageable copies"] == 0


def test_running_out_of_memory_shrinks_the_work(partitioned, store, monkeypatch):
    card = use(stand_in.Cupy(memory=4 * 2**20), monkeypatch)
    partitioned.check(kd.open_index(store), k=3)
    assert card.events["out of memory"] > 1
    card.memory = 2**19
    with pytest.raises(DeviceError, match=r"Even one query.*TF_FORCE_GPU_ALLOW_GROWTH"):
        partitioned.check(kd.open_index(store))


@pytest.mark.parametrize(
    ("call", "error"),
    [("alloc_pinned_memory", stand_in.CUDARuntimeError), ("dot", stand_in.CUBLASError)],
)
def test_other_shortages_are_tried_again(partitioned, store, card, call, error):
    index = kd.open_index(store, device="cuda")
    card.failures[call] = [error("out of memory")]
    partitioned.check(index)
    assert card.failures[call] == []


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("dot", ImportError("libcublas.so.13"), "a matrix product failed .*libcublas"),
        ("centre_probes", OSError("libnvrtc.so.13"), "one of our kernels failed .*libnvrtc"),
    ],
)
def test_the_start_names_what_is_broken(partitioned, store, card, call, error, message):
    card.failures[call] = [error]
    with pytest.raises(DeviceError, match=message):
        kd.open_index(store, device="cuda")


@pytest.mark.usefixtures("card")
def test_hard_shapes(tmp_path):
    shapes.check_copies(tmp_path / "copies")
    shapes.check_small_classes(tmp_path / "classes")
    shapes.check_rare_categories(tmp_path / "categories", "euclidean", {"shop": 3})
