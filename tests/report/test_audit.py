import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from tests.data import embeddings
from tests.oracle import measure
from tests.sources.samples import ROLES, encoded, patients, table_of


def assert_exact(audit, cases, classes, distance="euclidean", table=None):
    cases, classes = cases.astype(float), np.asarray(classes)
    apart = np.array([measure(cases, case, distance, table) for case in cases])
    np.fill_diagonal(apart, np.inf)
    alike = classes[:, None] == classes
    for name, eligible in (("nun", ~alike), ("hit", alike)):
        distances = np.where(eligible, apart, np.inf)
        assert_array_equal(getattr(audit, f"{name}_rows"), distances.argmin(axis=1))
        assert_array_equal(getattr(audit, f"{name}_distances"), distances.min(axis=1))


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
    options = {"targets": [0] * 10, "labels": labels, "on_error": "skip"}
    index = kd.build_index(np.c_[x], store, **options)
    audit = index.audit("label")

    assert audit.suspects.tolist() == [9, 8, 7, 6, 1, 2]
    assert audit.conflicts.tolist() == [6, 8]
    assert [each[:2].tolist() for each in audit.frequent_nuns()] == [[7, 8], [3, 3]]
    assert audit.borders() == [("a", "b", 4, 1, 3), ("b", "a", 4, 1, 2), ("alone", "b", 1, 1, 1)]

    assert "6 of 9 cases" in kleor("audit", store, "--by", "label", "--out", tmp_path / "out")
    table = pd.read_parquet(tmp_path / "out/audit.parquet").set_index("row")
    assert table.loc[7].tolist()[:5] == [1, 0.25, 4, 8.75, -8.5]
    assert table["hit_row"].isna().tolist() == [False] * 8 + [True]
    page = (tmp_path / "out/audit.html").read_text()
    assert "conflicting classes (1)" in page
    assert "No other case has its class." in page
    assert "an audit needs two" in kleor("audit", store, "--out", tmp_path / "none", status=2)
    assert not (tmp_path / "none").exists()


def test_labels_are_needed(data, store):
    with pytest.raises(kd.KleorError, match="no labels"):
        kd.build_index(data.cases, store, targets=data.classes).audit("label")
