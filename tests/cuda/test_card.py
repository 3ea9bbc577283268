"""The CUDA path on a real card, here and on a `LocalCUDACluster`. `./dev gpu` runs these."""

import shutil
from functools import partial

import numpy as np
import pytest
from distributed import Nanny
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.execution.devices import choose_device
from kleor_dist.jobs.clusters import connect
from kleor_dist.query import scheduling
from tests.data import embeddings
from tests.oracle import assert_same, brute_force
from tests.schema import test_exactness as table_tests
from tests.search import test_hard_shapes as shapes
from tests.search.strategies import DISTANCES, METHODS, case_bases, check_every_method
from tests.search.test_constraints import check_constraints

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU"),
]


@pytest.fixture(scope="module")
def cards():
    with connect(workers=1, device="cuda") as client:
        yield client


def test_a_small_search_in_this_process(store, request):
    """`./dev gpu` also runs this one under compute-sanitizer."""
    import cupy

    cupy.cuda.set_allocator(None)  # An overrun within a pool's block would go unseen.
    request.addfinalizer(partial(cupy.cuda.set_allocator, cupy.get_default_memory_pool().malloc))
    data, tiny = embeddings(1500, 40, queries=40), np.float32(1e-39)
    data = data._replace(cases=data.cases * tiny, queries=data.queries * tiny)
    index = kd.build_index(data.cases, store, targets=data.classes, device="cuda")
    assert set(data.check(index, k=3).devices.values()) == {"cuda"}


def test_the_users_own_stream_changes_nothing(data, store):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        data.check(kd.build_index(data.cases, store, targets=data.classes, device="cuda"), k=3)
        assert cupy.cuda.get_current_stream() == stream


def test_closing_gives_the_memory_back(store):
    import cupy

    data, pool = embeddings(50_000, 64), cupy.get_default_memory_pool()
    with kd.build_index(data.cases, store, targets=data.classes, device="cuda") as index:
        data.check(index)
        held = pool.total_bytes()
    assert pool.total_bytes() <= held - data.cases.nbytes


@pytest.mark.parametrize("distance", DISTANCES)
@settings(max_examples=8, phases=[Phase.generate])
@given(data=case_bases(), more=st.data())
def test_each_method_equals_brute_force(distance, data, more):
    check_every_method(data, distance, more.draw, device="cuda")


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan", 3])
@settings(max_examples=4, phases=[Phase.generate])
@given(more=st.data())
def test_tables_equal_brute_force(distance, more):
    table_tests.check_every_method(distance, more.draw, device="cuda")


@settings(max_examples=6, phases=[Phase.generate])
@given(more=st.data())
def test_constraints_equal_brute_force(more):
    check_constraints("euclidean", more.draw, queries=40, device="cuda")


@pytest.mark.parametrize("method", METHODS)
def test_auto_uses_the_card_and_equals_the_processor(cards, store, method):
    data = embeddings(100_000, 96, classes=10, queries=500)
    on_cpu = kd.build_index(data.cases, store, targets=data.classes)
    expected = on_cpu.explain(data.queries, data.targets, k=5, method=method)
    result = kd.open_index(store, client=cards).explain(
        data.queries, data.targets, k=5, method=method
    )
    assert set(result.devices.values()) == {"cuda"}
    assert_same(result, expected)
    assert method == "attr-sim" or result.work.estimated < 0.05 * 100_000 * 500


def test_a_cluster_may_mix_cards_and_processors(cards, store, monkeypatch):
    monkeypatch.setattr(pack, "PARTITION_BYTES", 2**20)
    monkeypatch.setattr(scheduling, "_BYTES_CHEAP_TO_COPY", 0)  # Each takes some partitions.
    data = embeddings(20_000, 64, queries=64)
    plain = cards.sync(
        Nanny,
        cards.scheduler.address,
        host="127.0.0.1",
        security=cards.security,
        nthreads=1,
        dashboard=False,
    )
    try:
        index = kd.build_index(
            data.cases, store, targets=data.classes, shard_rows=999, client=cards
        )
        assert set(data.check(index, k=5).devices.values()) == {"cpu", "cuda"}
    finally:
        cards.sync(plain.close)


def test_a_store_larger_than_the_memory_pool_streams(cards, store, monkeypatch):
    monkeypatch.setattr(pack, "PARTITION_BYTES", 2**23)
    data = embeddings(400_000, 128, queries=8)
    index = kd.build_index(data.cases, store, targets=data.classes, shard_rows=8192, client=cards)

    def limit_pool(size):
        device = choose_device("cuda")
        while device.make_room():
            pass
        device.card.cupy.get_default_memory_pool().set_limit(size=size)

    cards.submit(limit_pool, data.cases.nbytes // 2).result()
    try:
        data.check(index, k=5)
    finally:
        cards.restart()


def test_a_model_shares_the_card_at_full_precision(cards, store):
    keras = pytest.importorskip("keras")
    data = embeddings(3000, 512)
    layers = [keras.Input((512,)), keras.layers.Dense(64), keras.layers.Dense(3)]
    projection = kd.LatentSpaceProjection(model := keras.Sequential(layers), "penultimate")
    index = kd.build_index(data.cases, store, projection=projection, client=cards)
    assert index.last_build.projected_on == ("cuda",)
    features = index.features.compute()
    expected = data.cases.astype(np.float64) @ model.get_weights()[0]
    assert np.abs(features - expected).max() < 2e-5 * np.abs(expected).max()  # TF32 gives 3e-4.
    classes = index.targets(np.arange(3000)).data
    result = index.explain(data.cases[:20], k=3)
    assert_same(result, brute_force(features, classes, features[:20], classes[:20], k=3))


def test_hard_shapes(tmp_path):
    shapes.check_copies(tmp_path / "copies", device="cuda")
    shapes.check_small_classes(tmp_path / "classes", device="cuda")
    shapes.check_rare_categories(tmp_path / "categories", "euclidean", {"shop": 3}, device="cuda")
