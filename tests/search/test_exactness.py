import platform
import tempfile
from unittest.mock import Mock, patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kleor_dist as kd
from kleor_dist.kernels.cpu import full_codes
from tests.data import Data, embeddings
from tests.search.fresh import run_fresh
from tests.search.strategies import DISTANCES, case_bases, check_every_method


@pytest.mark.parametrize("distance", DISTANCES)
@settings(max_examples=25)
@given(data=case_bases(), more=st.data())
def test_each_method_equals_brute_force(distance, data, more):
    check_every_method(data, distance, more.draw)


@settings(max_examples=8)
@given(data=case_bases(rows=(3, 60, 700), queries=3), more=st.data())
def test_each_method_equals_brute_force_under_a_callable(data, more):
    def lopsided(point, cases):
        differences = cases.astype(np.float64) - point
        return np.maximum(differences, -2 * differences).max(axis=1)

    check_every_method(data, lopsided, more.draw)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@settings(max_examples=6)
@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([24, 200]),
    classes=st.sampled_from([2, 10]),
    k=st.sampled_from([1, 5]),
    offset=st.sampled_from([0, 1e3]),
)
def test_answers_stay_exact_while_most_cases_are_pruned(distance, seed, width, classes, k, offset):
    data = embeddings(20_000, width, classes, queries=6, seed=seed)
    data = data._replace(cases=data.cases + offset, queries=data.queries + offset)
    data.cases[10_000:10_500] = data.cases[:500]
    with tempfile.TemporaryDirectory() as store:
        index = kd.build_index(data.cases, store, targets=data.classes, distance=distance)
        work = data.check(index, distance, k=k).work
    pairs = len(data.cases) * len(data.queries)
    assert work.screened < 0.7 * pairs
    assert work.estimated < 0.02 * pairs


def test_wide_noise_is_screened_on_all_its_features(store):
    points = np.random.default_rng(0).standard_normal((2004, 3000), np.float32)
    data = Data(points[4:], np.arange(2000) % 2, points[:4], np.arange(4) % 2)
    data.cases[1000:] = data.cases[:1000]
    work = data.check(kd.build_index(data.cases, store, targets=data.classes), k=3).work
    assert work.estimated < 0.1 * 2000 * 4


@pytest.mark.parametrize("distance", ["manhattan", "chebyshev", 1.5, 3, 7.25])
def test_other_norms_measure_few_cases_exactly(store, distance):
    data = embeddings(20_000, 100, queries=4)
    index = kd.build_index(data.cases, store, targets=data.classes, distance=distance)
    assert data.check(index, distance, k=3).work.exact < 0.05 * 20_000 * 4


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_queries_that_sketches_cannot_screen_are_scanned_directly(store, distance, dtype):
    data = embeddings(20_000, 300, queries=21)
    random = np.random.default_rng(0)
    cases = np.round(data.cases * 8 + random.standard_normal(data.cases.shape), 1).astype(
        np.float32
    )
    cases[10_000:] = cases[:10_000]
    queries = (random.standard_normal(data.queries.shape) * 1000).astype(dtype)
    index = kd.build_index(cases, store, targets=data.classes, distance=distance)
    work = data._replace(cases=cases, queries=queries).check(index, distance, k=3).work
    assert work.estimated < 0.1 * 20_000 * 21


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan"])
def test_full_codes_screen_what_sketches_cannot(store, distance, monkeypatch):
    data, random = embeddings(6000, 300, queries=12), np.random.default_rng(0)
    cases = data.cases + random.standard_normal(data.cases.shape, np.float32) / 50
    cases[3000:] = cases[:3000]
    queries = np.vstack([data.queries[:6], random.standard_normal((6, 300), np.float32) * 100])
    index = kd.build_index(cases, store, targets=data.classes, distance=distance)
    monkeypatch.setattr(full_codes, "PROBES_WORTH_CODING", 0)
    monkeypatch.setattr(full_codes, "full_codes_of", coding := Mock(wraps=full_codes.full_codes_of))
    for method in ("global-sim", "sim-miss"):
        result = Data(cases, data.classes, queries, data.targets).check(
            index, distance, k=3, method=method
        )
        assert result.work.estimated < 0.15 * 6000 * 12
    assert coding.call_count == 1


def test_manhattan_codes_keep_cases_at_the_limit(store, monkeypatch):
    points = np.random.default_rng(0).integers(0, 24, (6100, 3)).astype(np.float32)
    data = Data(points[100:], np.arange(6000) % 2, points[:100], np.arange(100) % 2)
    monkeypatch.setattr(full_codes, "PROBES_WORTH_CODING", 0)
    index = kd.build_index(data.cases, store, targets=data.classes, distance="manhattan")
    data.check(index, "manhattan", k=9, method="counterfactual")


def test_heads_keep_cases_at_the_limit(store):
    """Few axes hold all the variance, so only the heads' own error saves a case that ties."""
    random = np.random.default_rng(0)
    points = np.float32(
        random.integers(-4, 5, (6300, 4)) @ np.linalg.qr(random.random((40, 4)))[0].T
    )
    data = Data(points[300:], np.arange(6000) % 2, points[:300], np.arange(300) % 2)
    with patch("kleor_dist.kernels.basis._cheapest_axis_count", return_value=31):
        index = kd.build_index(data.cases, store, targets=data.classes)
    data.check(index, k=9, method="counterfactual")


@pytest.mark.parametrize("distance", ["manhattan", "chebyshev"])
def test_ties_survive_the_direct_scan(store, distance):
    data = embeddings(3000, 200)
    data.cases[:] = data.cases[np.arange(3000) % 30]
    index = kd.build_index(data.cases, store, targets=data.classes, distance=distance)
    data.check(index, distance, k=7, method="sim-miss")


def test_ties_survive_in_attr_sims_count(store):
    """The case lies opposite the NUN, so rounding decides in which features it is nearer."""
    nun, query = np.random.default_rng(0).standard_normal((2, 1, 50), np.float32)
    query *= np.float32(1e-3)
    cases = np.concatenate([nun, 2 * query - nun])
    data = Data(cases, np.array([0, 1]), query, np.array([1]))
    assert data.check(kd.build_index(cases, store, targets=[0, 1]), method="attr-sim").found.all()


def test_ties_at_the_limit_survive_rounding(tmp_path):
    """Many cases lie exactly at the k-th distance, so a bound that is a hair too tight shows."""
    random = np.random.default_rng(0)
    for number, (width, distance) in enumerate(
        [(3, "euclidean"), (20, "euclidean"), (3, "cosine")]
    ):
        points = random.integers(-2, 3, (3060, width)) * (random.random((3060, width)) < 3 / width)
        points, classes = points * np.float32(0.1), random.integers(2, size=3060)
        data = Data(points[60:], classes[60:], points[:60], classes[:60])
        index = kd.build_index(
            data.cases, tmp_path / str(number), targets=data.classes, distance=distance
        )
        data.check(index, distance, k=30, method="sim-miss")


def test_without_the_rounding_margins_answers_are_wrong():
    no_margins = (
        "from kleor_dist.kernels import bounds as b\n"
        "b.FLOAT64_MARGIN = b.FLOAT32_MARGIN = b.FLOAT32_ROUNDING = b.UNIT_VECTOR_ERROR = 0.0\n"
        "b.sketch_error = lambda axes: 0.0"
    )
    run = run_fresh(
        __file__, no_margins, "test_ties_at_the_limit", "(test_ties_survive and not chebyshev)"
    )
    assert "3 failed" in run.stdout, run.stdout
    assert run.stdout.count("Arrays are not equal") >= 3


def test_without_the_errors_of_coding_answers_are_wrong():
    no_errors = (
        "from kleor_dist.kernels import bounds as b, compiling as c\n"
        "b.head_error = c.inlined(lambda missed, step, error: 0.0)\n"
        "b.manhattan_error = c.inlined(lambda missed, step, width: 0.0)"
    )
    run = run_fresh(__file__, no_errors, "keep_cases_at_the_limit")
    assert "2 failed" in run.stdout, run.stdout
    assert run.stdout.count("Arrays are not equal") >= 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("instructions", "processor", "features"),
    [("avx2", "haswell", "+avx2,+fma"), ("portable", "x86-64", "")],
)
def test_other_processors_give_the_same_answers(instructions, processor, features):
    setup = (
        f"import kleor_dist.kernels.cpu.simd as s; assert s.INSTRUCTIONS.name == {instructions!r}"
    )
    run = run_fresh(
        __file__,
        setup,
        "test_ties_at_the_limit",
        "test_ties_survive",
        "(most_cases_are_pruned and euclidean)",
        "keep_cases_at_the_limit",
        NUMBA_CPU_NAME=processor,
        NUMBA_CPU_FEATURES=features,
    )
    assert "7 passed" in run.stdout, run.stdout + run.stderr
