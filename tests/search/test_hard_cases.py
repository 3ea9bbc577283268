"""Inputs that have broken similar software. The query is of class A unless said."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.kernels.candidates import Question
from kleor_dist.kernels.cpu.device import CPU
from kleor_dist.kernels.distance_names import EUCLIDEAN
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.search import search
from kleor_dist.query.partitions import OnStorage
from kleor_dist.store.fs import open_storage
from kleor_dist.store.versions import open_manifest
from tests.data import Data, embeddings
from tests.oracle import assert_same
from tests.search.strategies import DISTANCES, METHODS


@pytest.fixture
def build(tmp_path, monkeypatch):
    """With `shard_rows`, each shard becomes a partition of its own."""

    def build(cases, classes, **options):
        if "shard_rows" in options:
            monkeypatch.setattr(pack, "PARTITION_BYTES", 1)
        store = tmp_path / str(len(list(tmp_path.iterdir())))
        return kd.build_index(np.asarray(cases), store, targets=list(classes), **options)

    return build


def test_float32_far_from_the_origin(build):
    result = build(np.float32([[10001], [10000.5]]), "BA").explain(np.float32([[10000]]), ["A"])
    assert (result.nun_distances[0], result.distances[0, 0]) == (1, 0.5)


def test_a_shard_cannot_choose_by_its_own_nun(build):
    result = build([[3.0], [2.5], [-0.5], [-1]], "BAAB", shard_rows=3).explain([[0.0]], ["A"], k=2)
    assert (result.nun_rows.tolist(), result.rows.tolist()) == ([3], [[2, -1]])


def test_an_offset_of_a_million_changes_nothing(build, data):
    cases, queries = np.round(data.cases * 3), np.round(data.queries * 3)
    near, far = (
        build(cases + offset, data.classes).explain(queries + offset, data.targets, k=4)
        for offset in np.float32([0, 1e6])
    )
    assert_same(far, near)


def test_a_case_is_at_exactly_zero_from_itself(build, data):
    data.cases[:, 0] *= 1e4
    result = build(data.cases, data.classes).explain(data.cases[:200], method="similar", k=3)
    assert_array_equal(result.rows[:, 0], np.arange(200))
    assert_array_equal(result.distances[:, 0], 0)
    assert (result.distances[:, 1:] > 0).all()


def test_the_other_queries_change_nothing(build):
    data = embeddings(queries=1024)
    index = build(data.cases, data.classes)
    together = index.explain(data.queries, data.targets, k=3)
    for one in (slice(0, 1), slice(700, 701)):
        assert_same(together, index.explain(data.queries[one], data.targets[one], k=3), one)


def test_identical_rows_come_lowest_first_and_k_is_a_prefix(build):
    index = build([[1.0]] * 50 + [[2.0]], "A" * 50 + "B", shard_rows=17)
    for k in (5, 20):
        assert index.explain([[0.0]], ["A"], k=k).rows.tolist() == [list(range(k))]


def test_a_copy_in_another_class_leaves_global_sim_empty(build):
    result = build([[1.0], [1.5], [1.0]], "AAB").explain([[1.0]], ["A"], exclude=[0])
    assert (result.nun_rows[0], result.nun_distances[0], result.found.any()) == (2, 0, False)


def test_the_only_unlike_case_is_found_behind_a_thousand_like_ones(build):
    index = build(np.arange(1001.0)[:, None], "A" * 1000 + "B")
    assert index.explain([[0.0]], ["A"]).nun_rows.tolist() == [1000]
    without = index.explain([[0.0]], ["A"], exclude=[1000], method="sim-miss")
    assert (without.nun_rows[0], without.found.any()) == (-1, False)


@pytest.mark.parametrize("distance", [d for d in DISTANCES if d != "cosine"])
def test_partial_nuns_are_merged_by_distance(build, distance):
    index = build([[0.0, 0], [10, 0], [5, 5]], "BBA", distance=distance, shard_rows=1)
    assert index.explain([[1.0, 0]], ["A"]).nun_rows.tolist() == [0]


def test_slots_past_the_class_are_empty_and_fetch_nothing(build):
    index = build([[1.0], [2.0], [9.0]], "AAB")
    result = index.explain([[0.0]], ["A"], k=4)
    assert result.rows.tolist() == [[1, 0, -1, -1]]
    assert np.isinf([result.distances[0, 2:], result.dist_to_nuns[0, 2:]]).all()
    assert index.cases(result.rows).tolist() == [[[2], [1], [None], [None]]]


@pytest.mark.parametrize("first_row", [2**24 + 1, 2**31 + 1, 2**53 + 1])
def test_large_row_numbers_are_exact(store, first_row):
    kd.build_index(np.float32([[0], [1], [2]]), store, targets=[0, 1, 1])
    storage = open_storage(store)
    (stored,) = open_manifest(storage).contents.partitions
    partition = OnStorage(storage, stored, np.array([first_row]), box=None)
    question = Question(k=2, anchors=np.float32([[0]]), excluded=np.array([first_row + 1]))
    found = search(CPU, Metric(EUCLIDEAN), [partition], question)
    assert found.rows.tolist() == [[first_row, first_row + 2]]


@pytest.mark.parametrize("distance", [*DISTANCES, 50])
@pytest.mark.parametrize("scale", [2.0**66, 2.0**-83, 2.0**7])
def test_extreme_scales_answer_as_unit_scale(build, data, distance, scale):
    unit, scaled = (
        build(data.cases * s, data.classes, distance=distance).explain(
            data.queries * s, data.targets, k=3
        )
        for s in np.float32([1, scale])
    )
    assert_array_equal(scaled.rows, unit.rows)
    factor = 1 if distance == "cosine" else scale
    assert_allclose(scaled.distances, unit.distances * factor, rtol=1e-12)


def test_zero_vectors_are_at_one_under_cosine(build, data):
    data.cases[::100], data.queries[0] = 0, 0
    result = data.check(
        build(data.cases, data.classes, distance="cosine"), "cosine", method="sim-miss"
    )
    assert (result.nun_distances[0], result.distances[0, 0]) == (1, 1)


def test_whole_numbers_are_held_exactly(build):
    cases = np.array([[2**40], [2**40 + 1], [2**40 + 3]])
    result = build(cases, "AAB").explain(cases[:1], ["A"], k=2)
    assert (result.distances.tolist(), result.nun_distances.tolist()) == ([[1, 0]], [3])


@pytest.mark.parametrize("method", METHODS)
def test_float64_queries_keep_their_precision_among_float32_cases(build, data, method):
    precise = Data(data.cases, data.classes, data.queries + np.float64(1e-9), data.targets)
    precise.check(build(data.cases, data.classes), k=3, method=method)


def test_memory_does_not_grow_with_classes_times_queries(build):
    points = np.random.default_rng(0).standard_normal((14_000, 2), np.float32)
    data = Data(points[:10_000], np.arange(10_000), points[10_000:], np.arange(4000))
    index = build(data.cases, data.classes)
    data._replace(queries=data.queries[:3], targets=data.targets[:3]).check(index)
    tracemalloc.start()
    index.explain(data.queries, data.targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 4000 * 4


def test_very_wide_features(build):
    data = embeddings(150, 100_000, queries=2)
    data.check(build(data.cases, data.classes), k=2)
