"""Many copies, small classes and rare categories: the answers stay exact, and the work small."""

import numpy as np
import pandas as pd
import pytest

import kleor_dist as kd
from kleor_dist.kernels.candidates import Question
from kleor_dist.kernels.cpu import full_codes, sweeper
from tests.data import Data, embeddings
from tests.oracle import assert_exact, assert_same
from tests.search.strategies import METHODS
from tests.sources.samples import expected_for

COLUMNS = ["x", "y"], ["product", "shop"]


def copied(rows, queries=12):
    """Nearly all are copies of two cases, in every class; and so are some queries."""
    data = embeddings(rows, 20, queries=queries)
    places = np.flatnonzero(np.arange(rows) % 50)
    data.cases[places] = data.cases[places % 2 * 50]
    data.queries[:4] = data.cases[[0, 0, 50, 50]]
    return data


def check_copies(store, distance="euclidean", **where):
    data = copied(4000)
    index = kd.build_index(
        data.cases, store, targets=data.classes, distance=distance, shard_rows=900, **where
    )
    lowest = data.check(index, distance, method="counterfactual").rows[:, 0]
    for method, k in zip(METHODS, (3, 16, 2, 15, 130), strict=True):
        data.check(index, distance, method=method, k=k, exclude=lowest)
    assert data.check(index, distance, k=3).work.estimated < 150 * len(data.queries)


def in_small_classes(rows, queries=12):
    """But for two large ones. The last query's class has no case."""
    data, random = embeddings(rows, 20, queries=queries), np.random.default_rng(0)
    classes = np.where(
        random.random(rows) < 0.2, np.arange(rows) % 2, random.integers(rows // 4, size=rows)
    )
    targets = np.append(classes[: queries - 1], rows)
    data.queries[::2] = data.cases[:queries:2]
    return Data(data.cases, classes, data.queries, targets)


def check_small_classes(store, distance="euclidean", **where):
    data = in_small_classes(3000)
    index = kd.build_index(data.cases, store, targets=data.classes, distance=distance, **where)
    for method in METHODS:
        data.check(index, distance, method=method, k=4)
    against = data.classes[100 + np.arange(len(data.targets))]
    data.check(
        index, distance, against=np.where(against == data.targets, data.classes.max(), against)
    )
    assert index.lookup.catalog.contents.partitions[0].cells.size < 3000 * 100  # Its cells are few.


def sales(rows, seed):
    """One product is common, and the others rare. Few values make many ties."""
    random = np.random.default_rng(seed)
    products = np.where(random.random(rows) < 0.3, 0, random.integers(1, 400, rows))
    frame = pd.DataFrame(random.integers(0, 9, (rows, 2)), columns=COLUMNS[0]).assign(
        product=np.strings.add("p", products.astype(str)),
        shop=np.strings.add("s", random.integers(150, size=rows).astype(str)),
        predicted=np.where(random.random(rows) < 0.5, "kept", "returned"),
    )
    frame.loc[random.random(rows) < 0.02, "product"] = None
    return frame


def check_rare_categories(store, distance, weights, **where):
    cases, asked = sales(3000, 0), sales(30, 1)
    asked.loc[0, "product"], asked.loc[1, "product"] = "new", None
    index = kd.build_index(
        cases, store, targets="predicted", distance=distance, weights=weights, **where
    )
    for method, k in zip(METHODS, (3, 40, 2, 1, 12), strict=True):
        expected = expected_for(
            cases, asked, True, weights, COLUMNS, distance=distance, method=method, k=k
        )
        assert_same(index.explain(asked, method=method, k=k), expected)
    return index.explain(asked, k=3).work.estimated / len(asked)


@pytest.mark.parametrize("distance", ["euclidean", "manhattan", "chebyshev"])
def test_copies(store, distance):
    check_copies(store, distance)


def test_one_copy_fewer_would_not_do(store, monkeypatch):
    monkeypatch.setattr(Question, "surplus_repeats", lambda self, first_rows: self.k)
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        check_copies(store)


def test_copies_differ_in_their_metadata(store):
    frame = pd.DataFrame({"x": [0] * 999 + [1], "row": range(1000), "predicted": [0] * 999 + [1]})
    index = kd.build_index(frame, store, targets="predicted", metadata=["row"])
    late = index.explain(frame[-1:], method="counterfactual", k=2, where={"row": (700, None)})
    assert late.rows.tolist() == [[700, 701]]
    by_feature = index.explain(frame[-1:], method="counterfactual", k=2, where={"x": (0, 0)})
    assert (by_feature.rows.tolist(), by_feature.work.estimated) == ([[0, 1]], 3)


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan"])
def test_small_classes(store, distance):
    check_small_classes(store, distance)


@pytest.mark.parametrize("make", [copied, in_small_classes])
def test_their_audits(store, make):
    cases, classes, *_ = make(1200)
    keep = np.bincount(classes)[classes] > 1  # A lone case has no hit.
    assert_exact(
        kd.build_index(cases[keep], store, targets=classes[keep]).audit(),
        cases[keep],
        classes[keep],
    )


@pytest.mark.parametrize("weights", [{}, {"product": 0.25, "shop": 3}, {"product": 0}])
@pytest.mark.parametrize("distance", ["euclidean", "manhattan"])
@pytest.mark.parametrize("longest_list", [100, 2048])
def test_rare_categories(store, distance, weights, longest_list, monkeypatch):
    monkeypatch.setattr(sweeper, "_LONGEST_LIST", longest_list)
    monkeypatch.setattr(full_codes, "PROBES_WORTH_CODING", 0)
    assert check_rare_categories(store, distance, weights) < 1200


def test_without_looking_them_up_answers_are_wrong(store, monkeypatch):
    monkeypatch.setattr(sweeper.Sweeper, "_measure", lambda *arguments: None)
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        check_rare_categories(store, "euclidean", {})


@pytest.mark.parametrize("method", ["global-sim", "sim-miss", "similar"])
def test_zero_vectors_tie_with_everything_under_cosine(store, method):
    data = embeddings(30_000, 8, queries=4)
    data.cases[::1000] = data.queries[:3] = 0
    index = kd.build_index(data.cases, store, targets=data.classes, distance="cosine")
    assert data.check(index, "cosine", method=method, k=2).work.estimated < 0.3 * 30_000 * 4
