import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.query import scheduling
from kleor_dist.query.auditing import label_model
from tests.data import embeddings
from tests.oracle import assert_exact
from tests.sources.samples import ROLES, encoded, patients, table_of


@pytest.mark.parametrize(("distance", "on_workers"), [("euclidean", True), ("cosine", False)])
def test_every_case_is_a_query_without_itself(store, distance, on_workers, request):
    cases, classes, *_ = embeddings(rows=700)
    cases[600:620] = cases[:20]
    labels = np.roll(np.eye(3)[classes], 1, axis=0)
    client = request.getfixturevalue("client") if on_workers else None
    options = {"labels": labels, "shard_rows": 130, "distance": distance, "client": client}
    index = kd.build_index(cases, store, targets=classes, **options)
    before = sorted((store / "partitions").iterdir())

    assert_exact(index.audit(), cases, classes, distance)
    assert_exact(index.audit("label"), cases, labels.argmax(axis=1), distance)
    assert sorted((store / "partitions").iterdir()) == before


def test_a_table_is_audited_as_it_is_searched(store):
    cases = patients()
    audit = kd.build_index(cases, store, shard_rows=50, **ROLES).audit(by="label")
    assert_exact(audit, encoded(cases, cases), cases["truth"], table=table_of(cases))


def test_the_findings(kleor, store, tmp_path):
    x = [0, 1, 2, np.nan, 10, 11, 12, 1.25, 12, 50]
    labels = ["a", "a", "a", "a", "b", "b", "b", "b", "a", "alone"]
    index = kd.build_index(np.c_[x], store, targets=labels, labels=labels, on_error="skip")
    audit = index.audit()

    assert audit.suspects.tolist() == [9, 8, 7, 6, 1, 2]
    assert (audit.conflicts.tolist(), audit.duplicates()) == ([6, 8], [[6, 8]])
    assert [each[:2].tolist() for each in audit.frequent_nuns()] == [[7, 8], [3, 3]]
    assert audit.borders() == [("a", "b", 4, 1, 3), ("b", "a", 4, 1, 2), ("alone", "b", 1, 1, 1)]

    assert "of 9 labels are wrong" in kleor(
        "audit", store, "--by", "label", "--out", tmp_path / "out"
    )
    table = pd.read_parquet(tmp_path / "out/audit.parquet").set_index("row")
    assert table.loc[7].tolist()[:5] == [1, 0.25, 4, 8.75, -8.5]
    assert table["hit_row"].isna().tolist() == [False] * 8 + [True]
    assert table["keep"].tolist() == [True] * 7 + [False, True]
    assert "conflicting classes (1)" in (tmp_path / "out/audit.html").read_text()
    kd.build_index(np.c_[x], store, targets=[0] * 10, labels=labels)
    assert "an audit needs two" in kleor("audit", store, "--out", tmp_path / "none", status=2)
    assert not (tmp_path / "none").exists()


@pytest.fixture(scope="module")
def digits():
    """Real images, with a tenth of their labels made wrong."""
    images, truth = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    others = (truth + random.integers(1, 10, len(truth))) % 10
    return images, np.where(random.random(len(truth)) < 0.1, others, truth), truth


@pytest.mark.parametrize("many_classes", [False, True])
def test_wrong_labels_are_ranked_counted_and_mended(digits, store, many_classes, monkeypatch):
    images, labels, truth = digits
    monkeypatch.setattr(label_model, "MOST_CLASSES", 5 if many_classes else 10)
    audit = kd.build_index(images, store, labels=labels).audit("label")
    table, wrong = audit.to_frame(), labels != truth
    assert table["label_score"].between(0, 1).all()
    assert average_precision_score(wrong, -table["label_score"]) > 0.95
    assert len(audit.suspects) == pytest.approx(wrong.sum(), rel=0.2)
    assert table["suspect"].sum() == len(audit.suspects)
    assert (table["suggested"] == truth).mean() > 0.98


@pytest.mark.parametrize("times", [2, 5])
def test_a_copy_does_not_vouch_for_its_twin(digits, store, times):
    images, labels, truth = (np.concatenate([each[:700]] * times) for each in digits)
    suspects = kd.build_index(images, store, labels=labels).audit("label").suspects
    assert len(suspects) == pytest.approx((labels != truth).sum(), rel=0.2)
    assert (labels != truth)[suspects].mean() > 0.9


def test_in_a_coarse_table_the_copies_are_the_evidence(store):
    random = np.random.default_rng(0)
    points, wrong = random.integers(4, size=(3000, 3)), random.random(3000) < 0.05
    index = kd.build_index(points, store, labels=(points.sum(axis=1) % 2 > 0) ^ wrong)
    assert average_precision_score(wrong, -index.audit("label").label_scores) > 0.95


@pytest.mark.parametrize("classes", [300, 1100])
def test_a_small_class_is_not_outvoted_by_strangers(store, classes):
    random = np.random.default_rng(0)
    truth = np.repeat(np.arange(classes), random.geometric(0.4, classes))
    points = random.normal(size=(classes, 24))[truth] + random.normal(0, 0.15, (len(truth), 24))
    assert not len(kd.build_index(points, store, labels=truth).audit("label").suspects)
    wrong, labels = np.flatnonzero(truth == np.bincount(truth).argmax())[0], truth.copy()
    labels[wrong] = (truth[wrong] + 1) % classes
    assert kd.build_index(points, store, labels=labels).audit("label").suspects.tolist() == [wrong]


def test_the_data_weighs_votes_against_the_linear_models(store):
    """Neighbours tell nothing among so much noise, and a line tells nothing on a chessboard."""
    random = np.random.default_rng(0)
    noise, board = random.normal(size=(3000, 150)), random.uniform(0, 6, (3000, 2))
    for points, truth in (
        (noise, noise.sum(axis=1) > 0),
        (board, board.astype(int).sum(1) % 2 > 0),
    ):
        wrong = random.random(3000) < 0.05
        audit = kd.build_index(points, store, labels=truth ^ wrong).audit("label")
        assert average_precision_score(wrong, -audit.label_scores) > 0.55


def test_unlabelled_cases_get_a_suggestion_and_can_be_duplicates(digits, store):
    images, _, truth = (each[:900].copy() for each in digits)
    images[4], truth[4] = images[2], truth[2]
    is_known = np.arange(900) % 2 == 1
    index = kd.build_index(images, store, labels=np.where(is_known, truth, -1))
    table = index.audit("label").to_frame()
    assert (table["label_score"].notna() == is_known).all()
    assert (table["nun_row"].notna() == is_known).all()
    assert (table["suggested"] == truth)[~is_known].mean() > 0.9
    assert table["duplicate_group"].dropna().to_dict() == {2: 2, 4: 2}


def test_a_regressors_labels_are_cut_as_its_predictions_are(store):
    table = pd.DataFrame({"x": np.arange(200.0), "label": np.arange(200) / 2 + 0.25})
    table.loc[20, "label"] = 90.5
    options = {"thresholds": [50], "class_names": ["low", "high"]}
    index = kd.build_index(table, store, classifier=lambda frame: frame["x"] / 2 + 0.25, **options)
    worst = index.audit("label").to_frame().nsmallest(1, "label_score")
    assert worst[["row", "class", "suggested"]].to_numpy().tolist() == [[20, "high", "low"]]


def test_duplicates_do_not_chain_and_outliers_stand_out(digits, store):
    images, _, truth = digits
    step = np.eye(64)[0] * 3
    extras = [*(images[0] + n * step for n in range(1, 30)), *[images[1]] * 40, images[5] * 3]
    cases = np.vstack([images, extras])
    audit = kd.build_index(cases, store, targets=[*truth, *[0] * 70]).audit()
    groups = audit.duplicates()
    assert groups[0] == [1, *range(1826, 1866)]
    assert [0, 1797] in [group[:2] for group in groups]
    for group in groups:
        assert (
            np.linalg.norm(cases[group] - cases[group[0]], axis=1).max() <= audit.duplicate_distance
        )
    assert audit.outliers[0] == len(cases) - 1
    assert len(audit.outliers) < 10


def test_chance_neighbours_in_few_dimensions_are_no_duplicates(store):
    points = np.random.default_rng(0).random((4000, 2))
    audit = kd.build_index(points, store, targets=points[:, 0] > 0.5).audit()
    assert len(audit.duplicates()) < 10


def test_workers_that_divide_the_cases_change_nothing(digits, store, client, monkeypatch):
    images, labels, truth = (each[:700] for each in digits)
    monkeypatch.setattr(pack, "PARTITION_BYTES", 2**17)
    expected = kd.build_index(images, store, targets=truth, labels=labels, shard_rows=100).audit(
        "label"
    )
    monkeypatch.setattr(scheduling.Searcher, "_each_can_hold_all", lambda *_: False)
    found = kd.open_index(store, client=client).audit("label")
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), atol=1e-4)


def test_leaks_and_queries_unlike_any_case(digits, store, tmp_path, kleor):
    images = digits[0]
    index = kd.build_index(images[:1500], store)
    queries = np.vstack([images[1500:], images[7] + 0.1, images[9], 16 - images[3]])
    found = index.audit(queries=queries)
    assert (found.leaks.tolist(), found.rows[found.leaks].tolist()) == ([298, 297], [9, 7])
    assert found.outliers.tolist() == [299, 72]

    (folder := tmp_path / "test").mkdir()
    np.save(folder / "a.npy", queries[:298])
    np.save(folder / "b.npy", queries[298:])
    said = kleor("audit", store, "--queries", folder, "--out", tmp_path / "out")
    assert "Of 300 queries, 2 leak from the cases, and 2 are unlike any case" in said
    saved = pd.read_parquet(tmp_path / "out/audit.parquet")
    pd.testing.assert_frame_equal(saved, found.to_frame(), check_dtype=False)
    assert (tmp_path / "out/audit.html").read_text().count("<article") == 4


def test_labels_are_needed(data, store):
    with pytest.raises(kd.KleorError, match="no labels"):
        kd.build_index(data.cases, store, targets=data.classes).audit("label")


def test_the_copy_with_the_right_label_is_kept(digits, store):
    images, _, truth = (each[:600] for each in digits)
    index = kd.build_index(np.vstack([images[7], images]), store, labels=[3, *truth])
    assert index.audit("label").duplicates() == [[8, 0]]
    assert len(index.audit("label", duplicate_distance=20).duplicates()) > 50
