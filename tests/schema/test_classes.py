"""What targets and labels mean."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import kleor_dist as kd


def test_a_querys_class_does_not_depend_on_the_other_queries(index_of, write):
    index = index_of("x,y\n0,0\n1,0.5\n2,1\n3,2\n")
    for text in ("x,y\n1,0.5\n", "x,y\n1,0.50\n3,2.0\n"):
        result = index.explain(write("q.csv", text))
        assert (result.targets[0], result.rows[0, 0], result.nun_rows[0]) == ("0.5", 1, 0)
    assert index.explain([[1]], [0.5]).targets == "0.5"


def test_a_class_is_one_class_in_every_shard(write, store):
    write("cases/a.csv", "x,y\n0,1.0\n9,2.0\n")
    folder = write("cases/b.csv", "x,y\n1,1.0\n5,1.5\n").parent
    index = kd.build_index(folder, store, targets="y")
    assert index.info()["classes"] == {"1": 2, "1.5": 1, "2": 1}
    assert index.explain({"x": 0, "y": 1}).nun_rows == 3


def test_probabilities_are_cut_and_that_is_said(index_of):
    index = index_of("x,y\n0,0\n1,0.5\n2,0.9\n3,1\n")
    assert index.targets(range(4)).tolist() == [0, 0, 1, 1]
    assert index.explain([[0], [0], [0]], [0.7, 0, 1]).targets.tolist() == [1, 0, 1]
    assert "cut at 0.5" in index.info()["notes"][0]
    assert len(index_of("x,y\n0,0\n1,0.5\n2,0.9\n3,1\n", categorical=["y"]).info()["classes"]) == 4


@pytest.mark.parametrize("form", [np.array, list, lambda rows: np.array(rows, bool)])
def test_multi_hot_targets_are_refused(store, form):
    with pytest.raises(kd.KleorError, match=r"row 0.*choose one column"):
        kd.build_index(np.eye(3), store, targets=form([[1, 0, 1], [1, 0, 0], [0, 1, 1]]))


def test_prices_as_targets_point_to_thresholds(store, caplog):
    houses = pd.DataFrame({"area": range(30), "price": np.arange(30) * 1000 + 90_500})
    index = kd.build_index(houses, store, targets="price")
    assert "thresholds" in caplog.text
    assert "thresholds" in index.info()["notes"][0]
    assert "thresholds" in index.explain({"area": 7.5, "price": 98_000}).why_empty[0, 0]
    with pytest.raises(kd.KleorError, match="thresholds"):
        kd.build_index(houses / 7, store)

    index = kd.build_index(houses, store, thresholds=[100_500, 110_000])
    assert index.info()["classes"] == {"0": 11, "1": 9, "2": 10}
    result = index.explain({"area": 7, "price": 98_000}, against=2)
    assert (result.targets[0], result.nun_rows[0], result.rows[0, 0]) == (0, 20, 10)
    with pytest.raises(kd.KleorError, match="rising order"):
        kd.build_index(houses, store, thresholds=[2, 1])


@pytest.mark.parametrize("method", ["global-sim", "sim-miss", "attr-sim", "counterfactual"])
def test_an_unknown_name_gets_no_answer(index_of, method, tmp_path):
    result = index_of("x,y\n0,yes\n5,no\n").explain([[1], [1]], ["yes.", "yes"], method=method)
    assert (result.nun_rows.tolist(), result.found[:, 0].tolist()) == ([-1, 1], [False, True])
    reason = "No case has the class 'yes.'; the classes are 'no', 'yes'."
    assert (
        result.why_empty[0, 0]
        == result.sentences()[0]
        == result.to_frame()["why_empty"][0]
        == reason
    )
    result.save_report(tmp_path / "r.html")


def test_classes_that_differ_only_in_capitals_are_unclear(index_of):
    with pytest.raises(kd.KleorError, match=r"'A' and 'a'.*--categorical"):
        index_of("x,y\n0,a\n5,A\n")
    assert index_of("x,y\n0,a\n5,A\n", categorical=["y"]).explain([[0]], ["a"]).nun_rows == 1


def test_an_unknown_number_is_unlike_every_case(index_of):
    result = index_of("x,y\n0,1\n5,2\n").explain([[1]], [7])
    assert (result.nun_rows[0], result.found.any()) == (0, False)


def test_decimals_are_floats(store, tmp_path):
    tenths = [Decimal(number) / 20 for number in range(20)]
    table = pa.table({"embedding": [[each, each] for each in tenths], "p": tenths})
    parquet.write_table(table, tmp_path / "t.parquet")
    index = kd.build_index(tmp_path / "t.parquet", store, targets="p")
    assert index.info()["classes"] == {"0": 11, "1": 9}
    assert index.cases([3]).tolist() == [[0.15, 0.15]]


def test_true_and_false_are_alike_in_every_form(index_of):
    index = index_of("x,y\n0,TRUE\n5,false\n")
    assert index.targets([0, 1]).tolist() == [True, False]
    for targets in ([True], ["true"], [1], [0.9]):
        assert index.explain([[1]], targets).nun_rows == 1
    with pytest.raises(kd.KleorError, match="true and false"):
        index.explain([[1]], [2])


@pytest.mark.parametrize(
    "labels",
    [
        [0, 0, -1, 1, 1],
        [0, 0, np.nan, 1, 1],
        ["a", "a", None, "b", "b"],
        ["a", "a", np.nan, "b", "b"],
        pd.array([0, 0, None, 1, 1]),
    ],
)
@pytest.mark.parametrize("as_column", [False, True])
def test_a_case_without_a_label_stays(store, tmp_path, labels, as_column):
    table = pd.DataFrame({"x": [0, 1, 2, 3, 4], "targets": [0, 0, 0, 1, 1]})
    if as_column:
        table.assign(label=labels).to_csv(table := tmp_path / "t.csv", index=False)
    index = kd.build_index(table, store, labels=None if as_column else labels)
    assert index.labels(range(5)).mask.tolist() == [False, False, True, False, False]
    assert index.explain([[2.9]], [1]).nun_rows == 2
    audit = index.audit("label")
    assert (audit.rows.tolist(), audit.nun_rows.tolist()) == ([0, 1, 2, 3, 4], [3, 3, -1, 1, 1])
    audit.save(tmp_path / "audit")


@pytest.mark.parametrize(("targets", "labels"), [([0, 1, 1], [-1, 1, 1]), ([-1, 0, 1], [-1, 0, 1])])
def test_minus_one_may_be_a_class(store, targets, labels):
    index = kd.build_index(np.eye(3), store, targets=targets, labels=labels)
    assert index.labels(range(3)).tolist() == labels


@pytest.mark.parametrize("source", [np.eye(3), pd.DataFrame(np.eye(3))])
def test_similar_needs_no_targets(store, source, tmp_path):
    index = kd.build_index(source, store)
    result = index.explain(np.eye(3)[1:], method="similar")
    assert result.to_frame()["row"].tolist() == [1, 2]
    assert result.classes.mask.all()
    result.save_report(tmp_path / "r.html")
    for ask in (lambda: index.explain(np.eye(3), [0, 1, 1]), index.audit):
        with pytest.raises(kd.KleorError, match=r"no targets.*--target"):
            ask()


def test_the_counts_follow_the_source(write, store):
    for number in range(6):
        folder = write(
            f"cases/{number}.csv", f"x,targets\n{number},a\n9,{'bc'[number > 4]}\n"
        ).parent
    assert kd.build_index(folder, store).info()["classes"] == {"a": 6, "b": 5, "c": 1}
    (folder / "5.csv").unlink()
    write("cases/6.csv", "x,targets\n1,d\n")
    assert kd.build_index(folder, store).info()["classes"] == {"a": 5, "b": 5, "d": 1}
