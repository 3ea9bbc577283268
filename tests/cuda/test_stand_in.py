"""The CUDA path without a GPU: its logic on the stand-in, and its kernels through the compiler."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import types

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.execution import host
from kleor_dist.kernels import top_k
from kleor_dist.kernels.cuda import device as cuda_device
from kleor_dist.kernels.cuda import steps
from kleor_dist.kernels.distances import store_norm
from kleor_dist.query import scheduling
from tests.cuda import stand_in
from tests.data import embeddings
from tests.schema import test_exactness as table_tests
from tests.schema.tables import NUMBERS, customers
from tests.search.strategies import DISTANCES, case_bases, check_every_method


def use(card, patch):
    patch.setattr(scheduling, "choose_device", lambda device: card.device)
    patch.setattr(host, "cores", lambda: 1)  # The emulated warp is one for the process.
    return card


@pytest.fixture
def card(monkeypatch):
    return use(stand_in.Card(), monkeypatch)


@pytest.fixture
def partitioned(store, monkeypatch):
    monkeypatch.setattr(pack, "PARTITION_BYTES", 2**19)
    data = embeddings(6000, 64, queries=40)
    kd.build_index(data.cases, store, targets=data.classes, shard_rows=500)
    return data


def test_the_stand_in_refuses_what_a_card_would(card):
    array = card.arange(3)
    for mistake in (np.asarray, bool, np.sqrt, lambda a: a + np.ones(3), lambda a: a[np.arange(2)]):
        with pytest.raises(TypeError):
            mistake(array)
    with pytest.raises(TypeError, match="host array"):
        card.device.for_each(store_norm, 1, np.ones((1, 1)), array)


@pytest.mark.parametrize("distance", DISTANCES)
@settings(max_examples=6)
@given(data=case_bases(rows=(3, 700, 1500), queries=5, dtypes=[np.float32]), more=st.data())
def test_each_method_equals_brute_force(distance, data, more):
    with pytest.MonkeyPatch.context() as patch:
        card = use(stand_in.Card(), patch)
        check_every_method(data, distance, more.draw)
    assert card.events["launches"]


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan", 3])
@settings(max_examples=3)
@given(more=st.data())
def test_tables_equal_brute_force(distance, more):
    with pytest.MonkeyPatch.context() as patch:
        card = use(stand_in.Card(), patch)
        table_tests.check_every_method(distance, more.draw, rows=(90, 900), queries=4)
    assert card.events["launches"]


def test_the_screen_prunes_and_only_queries_and_candidates_cross_the_bus(card, store):
    data = embeddings(20_000, 64, queries=70)
    index = kd.build_index(data.cases, store, targets=data.classes)
    data.check(index, k=5)
    card.events.clear()
    result = data.check(index, k=5)
    assert set(result.devices.values()) == {"cuda"}
    assert result.work.estimated < 0.2 * 20_000 * 70
    assert card.events["streamed bytes"] == 0
    assert card.events["uploaded bytes"] < 4 * data.queries.nbytes
    assert card.events["downloaded bytes"] < 2 * data.queries.nbytes
    assert card.events["downloads"] <= 2 * (6 + 2)  # A round's results, and a count for each scan.


def test_partitions_past_the_budget_stream(partitioned, store, monkeypatch):
    card = use(stand_in.Card(budget=2**20), monkeypatch)
    index = kd.open_index(store)
    partitioned.check(index, method="similar")
    whole = card.events.pop("streamed bytes")
    partitioned.check(index, method="similar")
    assert whole - 2**20 <= card.events["streamed bytes"] < whole


def test_running_out_of_memory_shrinks_the_work(partitioned, store, card):
    index = kd.open_index(store)
    card.largest_allocation = 2**19
    partitioned._replace(
        queries=np.tile(partitioned.queries, (8, 1)), targets=np.tile(partitioned.targets, 8)
    ).check(index, k=3)
    assert card.events["out of memory"] > 0


def test_a_flood_of_survivors_is_taken_in_parts(partitioned, store, card, monkeypatch):
    partitioned.check(kd.open_index(store), k=70, method="sim-miss")
    launches = card.events.pop("launches")
    monkeypatch.setattr(cuda_device, "MOST_SURVIVORS", 2000)
    monkeypatch.setattr(cuda_device, "BATCH_VISITS", 33)
    partitioned.check(kd.open_index(store), k=70, method="sim-miss")
    assert card.events["launches"] > launches


def test_every_kernel_compiles_for_ampere_and_hopper(card, store, data, monkeypatch):
    cuda = pytest.importorskip("numba.cuda.compiler", reason="numba-cuda is for Linux")
    from numba.cuda import dispatcher

    from kleor_dist.kernels.cuda.compiling import thread_per_step

    data.check(kd.build_index(data.cases, store, targets=data.classes, distance="cosine"), "cosine")
    options = {"targets": "predicted", "features": NUMBERS, "distance": "cosine", "reset": True}
    kd.build_index(customers(50), store, allow_shrink=True, **options).explain(customers(3))
    assert len(stand_in.LAUNCHED) == 12
    # Numba asks the card what to compile device functions for, even when it has been told.
    oldest = SimpleNamespace(compute_capability=(8, 0))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: oldest)
    for step, arguments in stand_in.LAUNCHED.items():
        signature = types.void(types.int64, arguments)
        ptx, _ = cuda.compile_ptx(thread_per_step(step), signature, cc=(8, 0))
        for architecture in ("sm_80", "sm_90"):
            assert assemble(ptx, architecture).startswith(b"\x7fELF")
        assert ("mma.sync.aligned.m16n8k16" in ptx) == (step is steps.screen)
        if step is store_norm:
            assert "mul.rn.f64" in ptx
            assert "fma" not in ptx
        if step in (steps.appraise, top_k.settle):  # Euclidean and cosine, for each side.
            assert len(re.findall(r"mul\.rn\.f64\s+%\w+, (%\w+), \1;", ptx)) >= 2


def assemble(ptx, architecture):
    from cuda.core import Linker, LinkerOptions, ObjectCode

    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch=architecture))
    return bytes(linker.link("cubin").code)
