"""Missing values, dates and weights, in every method and distance."""

import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.kernels.cpu import full_codes
from tests.oracle import assert_exact, assert_same
from tests.schema.tables import CATEGORIES, NUMBERS, customers
from tests.search.strategies import DISTANCES, METHODS
from tests.sources.samples import encoded, expected_for, table_of


def lopsided(point, cases):
    differences = np.nan_to_num(cases - point, nan=0.5)
    return np.maximum(differences, -2 * differences).max(axis=1)


def check_every_method(distance, draw, rows=(4, 90, 2500), queries=9, **where):
    seed, scale = draw(st.integers(0, 999)), draw(st.booleans())
    cases = customers(draw(st.sampled_from(rows)), seed, gaps=draw(st.sampled_from([0, 0.15, 0.6])))
    cases.loc[:1] = customers(2, seed, gaps=0).assign(predicted=["stays", "leaves"])
    asked = customers(queries, seed + 1, gaps=0.2)
    # Outside the range, missing where no case is, and of a category that no case has.
    asked.loc[0, ["age", "constant"]], asked.loc[1, "pay"], asked.loc[2, "city"] = (
        (400, 9),
        None,
        "Bern",
    )
    columns = NUMBERS, CATEGORIES * (distance != "cosine")
    weights = draw(st.sampled_from([{}, {"age": 3, "opened": 0.1, "pay": 0}, {"constant": 1e6}]))
    if columns[1] and weights:
        weights = weights | {"city": 2.5}
    with tempfile.TemporaryDirectory() as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack, "PARTITION_BYTES", draw(st.sampled_from([2**18, 2**28])))
        patch.setattr(full_codes, "PROBES_WORTH_CODING", draw(st.sampled_from([0, 128])))
        index = kd.build_index(
            cases,
            store,
            targets="predicted",
            features=[*columns[0], *columns[1]],
            categorical=columns[1],
            distance=distance,
            weights=weights,
            scale=scale,
            shard_rows=700,
            **where,
        )
        for method in METHODS:
            options = {"method": method, "k": draw(st.sampled_from([1, 4, 30]))}
            expected = expected_for(
                cases, asked, scale, weights, columns, distance=distance, **options
            )
            assert_same(index.explain(asked, **options), expected)


@pytest.mark.parametrize("distance", DISTANCES)
@settings(max_examples=14)
@given(data=st.data())
def test_each_method_equals_brute_force(distance, data):
    check_every_method(distance, data.draw)


def test_a_callable_gets_scaled_and_weighted_numbers_with_nan(store):
    cases, asked, weights = customers(200), customers(5, seed=1), {"age": 3}
    options = {"features": NUMBERS, "weights": weights, "distance": lopsided}
    index = kd.build_index(cases, store, targets="predicted", **options)
    for method in METHODS:
        expected = expected_for(
            cases, asked, True, weights, (NUMBERS, []), method=method, distance=lopsided
        )
        assert_same(index.explain(asked, method=method), expected)
    with pytest.raises(kd.KleorError, match="cannot be weighted"):
        kd.build_index(cases, store, features=None, weights={"city": 2}, distance=lopsided)


@pytest.mark.parametrize("distance", ["euclidean", "manhattan", 3])
def test_most_cases_are_still_ruled_out(store, distance):
    cases, asked = customers(30_000), customers(20, seed=1)
    index = kd.build_index(cases, store, targets="predicted", distance=distance)
    result = index.explain(asked, k=3)
    assert_same(
        result, expected_for(cases, asked, columns=(NUMBERS, CATEGORIES), k=3, distance=distance)
    )
    assert result.work.estimated < 0.05 * len(cases) * len(asked)


def test_ties_survive_the_rounding_of_scaled_values(store, monkeypatch):
    """One outlier sets the range, so the rest differ only in the last bits once they are scaled."""
    steps = np.random.default_rng(0).integers(0, 12, (2040, 2))
    table = pd.DataFrame(steps + 2.0**50, columns=["a", "b"])
    table["predicted"] = np.where(np.arange(len(table)) % 2, "x", "y")
    table.loc[40, ["a", "b"]] = -(2.0**49)
    cases, asked = table[40:], table[:40]
    options = {"k": 40, "method": "sim-miss"}
    expected = expected_for(cases, asked, columns=(["a", "b"], []), **options)
    assert_same(
        kd.build_index(cases, store, targets="predicted").explain(asked, **options), expected
    )
    monkeypatch.setattr("kleor_dist.kernels.bounds.SCALING_ERROR", 0.0)
    without_margin = kd.build_index(cases, store.with_name("other"), targets="predicted")
    assert (without_margin.explain(asked, **options).rows != expected.rows).any()


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_a_row_whose_squares_underflow(store, distance):
    values = np.random.default_rng(0).random((200, 8))
    values[:4] = np.array([[1.5e-162], [0], [1], [0]])
    values[0, 0] = 1.6e-162
    cases = pd.DataFrame(values).add_prefix("x").assign(predicted=np.arange(200) % 2)
    index = kd.build_index(cases, store, targets="predicted", distance=distance)
    columns = list(cases.columns[:-1]), []
    for method in METHODS:
        expected = expected_for(cases, cases[:4], columns=columns, method=method, distance=distance)
        assert_same(index.explain(cases[:4], method=method), expected)


@pytest.mark.parametrize("method", ["global-sim", "attr-sim"])
@pytest.mark.parametrize("distance", ["euclidean", "manhattan", "chebyshev", 3])
def test_equal_gaps_are_a_tie(index_of, method, distance):
    index = index_of("x,y\n0,b\n3,b\n7,a\n10,a\n", distance=distance)
    result = index.explain({"x": 5, "y": "a"}, method=method)
    assert (result.nun_rows[0], result.found.any()) == (1, False)


def test_the_gaps_by_hand(index_of):
    text = "x,on,c,y\n0,2024-01-01,u,a\n8,2024-01-11,v,a\n,,,b\n"
    index = index_of(text, distance="manhattan", weights={"x": 2})
    queries = [{"x": 2, "on": "2024-01-02", "c": "u"}, {"x": None, "on": None, "c": None}]
    result = index.explain(queries, method="similar", k=3)
    assert result.rows.tolist() == [[0, 1, 2], [2, 0, 1]]
    assert_allclose(result.distances, [[0.5 + 0.1, 1.5 + 0.9 + 1, 4], [0, 4, 4]])
    assert_allclose(index.features, [[0, 0, 0], [2, 1, 1], [np.nan] * 3])
    again = index.explain(index.features.compute(), method="similar", projected=True)
    assert again.rows[:, 0].tolist() == [0, 1, 2]


def test_the_audit_and_workers(store, client):
    cases, weights = customers(300), {"city": 2, "age": 0.5}
    index = kd.build_index(cases, store, targets="predicted", weights=weights, client=client)
    columns = NUMBERS, CATEGORIES
    table = table_of(cases, True, weights, *columns)
    assert_exact(index.audit(), encoded(cases, cases, *columns), cases["predicted"], table=table)
    asked = customers(20, seed=1)
    assert_same(index.explain(asked), expected_for(cases, asked, True, weights, columns))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"x": -1}}, "weights must map"),
        ({"weights": {"x": float("nan")}}, "weights must map"),
        ({"weights": [1, 2]}, "weights must map"),
        ({"weights": {"z": 1}}, "no column named 'z'"),
        ({"weights": {"x": 2}, "projection": np.negative}, "a projection has none"),
        ({"distance": "cosine"}, "no cosine distance"),
        ({"features": ["x"], "metadata": ["x"]}, "both a feature and metadata"),
    ],
)
def test_what_cannot_be_measured_is_refused(index_of, store, options, message):
    with pytest.raises(kd.KleorError, match=message):
        index_of("x,c,y\n1,u,a\n2,v,b\n", **options)
    assert not store.exists()


def test_extremes_are_refused(index_of):
    with pytest.raises(kd.KleorError, match="rescale"):
        index_of("x,y\n0,a\n1e-200,b\n")
    with pytest.raises(kd.KleorError, match="rescale"):
        index_of("x,y\n0,a\n1e-100,b\n").explain({"x": 1e100, "y": "a"})
