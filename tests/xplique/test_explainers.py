"""Xplique's contract, and the inputs on which Xplique itself goes wrong."""

import gc
import tracemalloc
from pathlib import Path

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist import KLEORAttrSim, KLEORGlobalSim, KLEORSimMiss
from tests.data import embeddings, save_shards
from tests.oracle import brute_force

DATA = CASES, CLASSES, QUERIES, TARGETS = embeddings(300, 12)
ONE_HOT = np.eye(3, dtype=np.float32)
LABELS = np.arange(300)
EXPECTED = brute_force(*DATA, k=2)


def rows(cases=CASES, targets=CLASSES, queries=QUERIES, query_targets=TARGETS, **options):
    explainer = KLEORGlobalSim(cases, targets, k=2, case_returns="indices", **options)
    pairs = explainer(queries, query_targets)["indices"]
    return np.where(pairs[..., 0] < 0, -1, pairs[..., 0] * explainer.batch_size + pairs[..., 1])


def test_all_gives_seven_keys_with_their_shapes_and_padding():
    explainer = KLEORGlobalSim(CASES, ONE_HOT[CLASSES], LABELS, 400, None, "all", 128, "euclidean")
    out = explainer.explain(inputs=QUERIES, targets=ONE_HOT[TARGETS])
    assert {name: (value.numpy().shape, value.dtype.name) for name, value in out.items()} == {
        "examples": ((20, 401, 12), "float32"),
        "distances": ((20, 400), "float32"),
        "dist_to_nuns": ((20, 400), "float32"),
        "labels": ((20, 400), "int64"),
        "nuns": ((20, 1, 12), "float32"),
        "nuns_labels": ((20, 1), "int64"),
        "nuns_indices": ((20, 1, 2), "int32"),
    }
    assert_array_equal(out["examples"][:, 0].numpy(), QUERIES)
    assert_array_equal(out["labels"][:, :2], EXPECTED.rows)
    assert_array_equal(out["nuns_indices"][:, 0].T, np.divmod(EXPECTED.nun_rows, 128))
    assert all(
        np.isinf(out[name][:, -1]).all() for name in ("examples", "distances", "dist_to_nuns")
    )
    empty = explainer(QUERIES[:0], ONE_HOT[:0])
    assert {n: v.shape for n, v in empty.items()} == {n: (0, *v.shape[1:]) for n, v in out.items()}


def test_all_needs_no_labels_and_more_can_be_asked_for():
    explainer = KLEORGlobalSim(CASES, CLASSES, k=2, case_returns="all")
    assert "labels" not in explainer(QUERIES, TARGETS)
    explainer.returns += ["semi_factuals", "found", "nun_distances", "weights"]
    out = explainer(QUERIES, TARGETS)
    assert_array_equal(out["semi_factuals"], out["examples"][:, 1:])
    assert_array_equal(out["found"], EXPECTED.rows >= 0)
    assert_array_equal(out["nun_distances"][:, 0], EXPECTED.nun_distances.astype(np.float32))
    explainer.returns = "all"
    explainer.returns.remove("nuns")
    assert "nuns" in KLEORGlobalSim(CASES, CLASSES, case_returns="all").returns


@pytest.mark.parametrize(
    ("kind", "method"),
    [(KLEORSimMiss, "sim-miss"), (KLEORGlobalSim, "global-sim"), (KLEORAttrSim, "attr-sim")],
)
def test_setters_and_the_search_method(kind, method):
    explainer = kind(CASES, CLASSES, LABELS, projection=lambda x: x * 2)
    assert set(explainer(QUERIES, TARGETS)) == {"examples"}
    explainer.k, explainer.returns = np.int64(3), "labels"
    found = explainer.search_method.find_examples(explainer.projection(QUERIES), TARGETS)
    labels = explainer.format_search_output(found, QUERIES)["labels"]
    assert_array_equal(labels, brute_force(*DATA, k=3, method=method).rows)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"k": 0}, AssertionError),
        ({"k": 1.0}, AssertionError),
        ({"projection": "model"}, AttributeError),
        ({"distance": "l2"}, AttributeError),
        ({"distance": 0}, ValueError),
        ({"case_returns": ["nuns_labels"]}, AttributeError),
        ({"case_returns": ("examples",)}, ValueError),
        ({"case_returns": ["all"]}, ValueError),
        ({"case_returns": ["examples", "nun"]}, ValueError),
        ({"case_returns": "weights"}, ValueError),
        ({"batch_size": 0}, ValueError),
        ({"labels_dataset": np.arange(301)}, ValueError),
        ({"labels_dataset": np.arange(299)}, ValueError),
        ({"cases_dataset": CASES[:0], "targets_dataset": CLASSES[:0]}, ValueError),
        ({"targets_dataset": None}, ValueError),
        ({"targets_dataset": CLASSES * 1.5}, ValueError),
    ],
)
def test_bad_arguments(arguments, kind):
    with pytest.raises(kind) as raised:
        KLEORGlobalSim(**{"cases_dataset": CASES, "targets_dataset": CLASSES} | arguments)
    assert isinstance(raised.value, kd.KleorError)


@pytest.mark.parametrize(
    ("queries", "targets", "cause"),
    [
        (QUERIES, np.eye(4)[TARGETS], "4 columns"),
        (QUERIES, ONE_HOT[TARGETS] * 0, "all zeros"),
        (QUERIES, ONE_HOT[TARGETS] * np.nan, "NaN"),
        (QUERIES, ONE_HOT[:1], "20 queries but 1"),
        (QUERIES, None, "give their targets"),
        (QUERIES[:, :1], TARGETS, r"\(20, 1\).*12"),
        (QUERIES[0], TARGETS[:1], r"\(12,\).*12"),
        (np.where(np.arange(20)[:, None] == 7, np.inf, QUERIES), TARGETS, "row 7"),
    ],
)
def test_bad_queries(queries, targets, cause):
    with pytest.raises(ValueError, match=cause):
        rows(targets=ONE_HOT[CLASSES], queries=queries, query_targets=targets)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_cases_are_named(bad):
    cases = CASES.copy()
    cases[[3, 290], 1] = bad
    with pytest.raises(ValueError, match="rows 3, 290"):
        rows(cases)
    cases[[3, 290]] = 1e9  # As good as absent.
    expected = brute_force(cases, *DATA[1:], k=2).rows
    cases[[3, 290]] = bad
    assert_array_equal(rows(cases, on_error="skip"), expected)


def test_one_class_is_an_error():
    with pytest.raises(ValueError, match="No unlike case"):
        rows(targets=CLASSES * 0, query_targets=TARGETS * 0)


FORMS = {
    "ids": lambda ids: ids,
    "column": lambda ids: ids[:, None],
    "one-hot": lambda ids: ONE_HOT[ids],
    "booleans": lambda ids: ONE_HOT[ids] > 0,
    "scores": lambda ids: (ONE_HOT[ids] * 3 - 5).tolist(),
}


@pytest.mark.parametrize("of_cases", FORMS)
@pytest.mark.parametrize("of_queries", ["ids", "one-hot"])
def test_forms_of_target(of_cases, of_queries):
    found = rows(CASES.tolist(), FORMS[of_cases](CLASSES), QUERIES, FORMS[of_queries](TARGETS))
    assert_array_equal(found, EXPECTED.rows)


def test_one_sigmoid_column_is_cut_at_a_half():
    chances = [np.where(ids == 1, 0.6, 0.4)[:, None] for ids in (CLASSES, TARGETS)]
    expected = brute_force(CASES, CLASSES == 1, QUERIES, TARGETS == 1, k=2)
    assert_array_equal(rows(CASES, chances[0], QUERIES, chances[1]), expected.rows)


@pytest.mark.parametrize(
    ("dtype", "padding", "labels", "no_label"),
    [
        (np.float64, np.inf, LABELS.astype(str), ""),
        (np.float16, np.inf, LABELS > 9, False),
        (np.uint8, 255, LABELS.astype(np.uint16), 65535),
        (np.int32, -1, np.ones((300, 2, 2), np.float32), np.inf),
    ],
)
@pytest.mark.parametrize("shape", [(4, 3), (2, 2, 3)])
def test_types_and_shapes_are_kept(dtype, padding, labels, no_label, shape):
    cases, queries = (np.abs(x * 9).astype(dtype).reshape(-1, *shape) for x in (CASES, QUERIES))
    out = KLEORSimMiss(cases, CLASSES, labels, 300, case_returns="all")(queries, TARGETS)
    assert (out["examples"].dtype, out["nuns"].dtype, out["labels"].dtype.kind) == (
        dtype,
        dtype,
        labels.dtype.kind,
    )
    nearest = brute_force(cases, CLASSES, queries, TARGETS, method="sim-miss").rows[:, 0]
    assert_array_equal(out["examples"][:, 1], cases[nearest])
    assert (out["examples"][:, -1] == padding).all()
    assert (out["labels"][:, -1] == no_label).all()


def test_float64_keeps_its_precision():
    far = CASES.astype(float) + 1e7, CLASSES, QUERIES.astype(float) + 1e7, TARGETS
    assert_array_equal(rows(*far), brute_force(*far, k=2).rows)


def test_a_query_among_the_cases_is_kept_unless_excluded():
    explainer = KLEORSimMiss(CASES, CLASSES, LABELS, k=300, case_returns="labels")
    assert 5 in explainer(CASES[5:6], CLASSES[5:6])["labels"]
    assert 5 not in explainer.explain(CASES[5:6], CLASSES[5:6], exclude=[5])["labels"]


@pytest.mark.parametrize(
    ("distance", "same_as"),
    [
        ("inf", "chebyshev"),
        (np.inf, "chebyshev"),
        (np.int64(2), "euclidean"),
        (1, "manhattan"),
        (2.5, 2.5),
        (lambda a, b: np.abs(a - b).sum(axis=-1), "manhattan"),
        (lambda a, b, mask: np.abs(a - b).sum(axis=-1), "manhattan"),
        (lambda a, b, m: np.where(m, np.abs(a - b).sum(axis=-1), np.inf), "manhattan"),
    ],
)
def test_forms_of_distance(distance, same_as):
    assert_array_equal(rows(distance=distance), brute_force(*DATA, k=2, distance=same_as).rows)


@pytest.mark.parametrize(
    "projection",
    [
        lambda x, targets: x * (1 + targets[:, :1]),
        lambda x, targets=None: x * (1 + targets[:, :1]),
        kd.Projection(get_weights=lambda z, targets: 1 + targets[:, :1]),
    ],
)
def test_a_projection_gets_targets_in_the_form_of_the_cases(projection):
    cases, queries = (x * (1 + (ids == 0))[:, None] for x, ids in (DATA[:2], DATA[2:]))
    found = rows(targets=ONE_HOT[CLASSES], projection=projection)
    assert_array_equal(found, brute_force(cases, CLASSES, queries, TARGETS, k=2).rows)


def test_the_cases_are_projected_once_and_memory_is_bounded():
    projected = []
    data = embeddings(5000, 64, queries=1000)
    counting = kd.Projection(np.ones(64), lambda x: projected.append(len(x)) or x)
    explainer = KLEORGlobalSim(data.cases, data.classes, projection=counting)
    explainer(data.queries, data.targets)
    tracemalloc.start()
    explainer(data.queries, data.targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 7000 <= sum(projected) < 7010
    assert peak < 5000 * 1000 * 4  # Less than one matrix of distances.


def test_dask_arrays_and_paths_on_a_cluster(tmp_path, store, client):
    lazy = dask.array.from_array(CASES, chunks=70)
    assert_array_equal(rows(lazy, client=client, projection=lambda x: -x), EXPECTED.rows)
    folder = save_shards(tmp_path / "shards", DATA, 3)
    assert_array_equal(rows(folder, None, client=client, store=store), EXPECTED.rows)
    gc.collect()
    assert len(kd.open_index(store)) == 300


def test_a_temporary_store_goes_with_its_explainer():
    explainer = KLEORGlobalSim(CASES, CLASSES)
    explainer(QUERIES, TARGETS)
    folder = Path(explainer.index.info()["store"])
    assert folder.exists()
    del explainer
    assert not folder.exists()
