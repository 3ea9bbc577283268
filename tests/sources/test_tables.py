import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.schema import ranges
from tests.oracle import assert_same
from tests.sources.samples import NUMBERS, ROLES, check_table, expected_for, patients


@pytest.fixture
def cases():
    return patients()


def as_csv_files(folder, cases):
    cases[:50].to_csv(folder / "a.csv", index=False)
    cases[50:100].iloc[:, ::-1].to_csv(folder / "b.tsv", sep="\t")  # With pandas's index.
    cases[100:].to_csv(folder / "c.csv", index=False)  # Its ids all look like numbers.
    return folder


def as_parquet(folder, cases):
    cases.set_index(cases.index.to_numpy() ** 2).to_parquet(folder / "a.pq", row_group_size=33)
    return folder / "a.pq"


def as_parquet_folder(folder, cases):
    dd.from_pandas(cases, npartitions=3).to_parquet(folder / "cases.parquet")
    return folder


def as_frame(folder, cases):
    return cases.set_index("patient").astype({"city": "category"})


def as_arrow(folder, cases):
    return pa.table(cases)


def as_dask_frame(folder, cases):
    return dd.from_map(lambda rows: cases[slice(*rows)], [(0, 3), (3, 3), (3, 90), (90, None)])


FORMS = [value for name, value in list(globals().items()) if name.startswith("as_")]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answer_and_cells(form, cases, store, tmp_path):
    index = kd.build_index(form(tmp_path, cases), store, shard_rows=25, **ROLES)
    check_table(index, cases)
    rows = np.arange(len(cases))
    assert index.columns == ("city", "glucose", "smoker", "income", "floor")
    assert_array_equal(index.ids(rows), cases["patient"])
    assert_array_equal(index.labels(rows), cases["truth"])
    assert index.cases([7]).tolist() == [cases.astype({"smoker": str}).iloc[7, 1:6].tolist()]


@pytest.mark.parametrize("form", [as_csv_files, as_frame, as_dask_frame])
def test_on_workers(form, cases, store, tmp_path, client):
    check_table(kd.build_index(form(tmp_path, cases), store, client=client, **ROLES), cases)


@pytest.mark.parametrize("distance", ["euclidean", "manhattan", "chebyshev", 3])
@pytest.mark.parametrize("scale", [True, False])
def test_mixed_columns_are_exact(store, distance, scale):
    cases, queries = patients(3000), patients(30, seed=1)
    queries.loc[:4, ["city", "floor", "glucose"]] = "an unseen town", 9000, 400
    index = kd.build_index(cases, store, distance=distance, scale=scale, shard_rows=700, **ROLES)
    for method in ("global-sim", "sim-miss", "attr-sim"):
        expected = expected_for(cases, queries, scale, k=4, method=method, distance=distance)
        assert_same(index.explain(queries.iloc[:, ::-1], k=4, method=method), expected)


def test_queries_come_in_any_form(cases, store, tmp_path):
    index, queries = kd.build_index(cases, store, **ROLES), patients(15, seed=1)
    expected, targets = expected_for(cases, queries), queries["predicted"]
    queries.replace({True: "TRUE", False: "FALSE"}).to_csv(tmp_path / "q.csv")
    assert_same(index.explain(tmp_path / "q.csv"), expected)
    assert_same(index.explain(queries.rename(columns={"predicted": "p"}), "p"), expected)
    assert_same(index.explain(queries[list(index.columns)].to_numpy(), targets), expected)
    for one in (queries.iloc[0], queries.iloc[0].to_dict()):
        assert index.explain(one).nun_rows == expected.nun_rows[0]
    assert len(index.explain(queries[:0]).to_frame()) == 0
    with pytest.raises(kd.KleorError, match="no column named 'income'"):
        index.explain(queries.drop(columns="income"))


def test_a_new_range_or_category_rebuilds_and_says_so(cases, store, tmp_path, caplog):
    folder = tmp_path / "cases"
    folder.mkdir()
    cases.to_csv(folder / "a.csv")
    old = kd.build_index(folder, store, **ROLES)
    extra = cases[:2].assign(glucose=900, city="new town")
    extra.to_csv(folder / "b.csv")
    index = kd.build_index(folder, store, **ROLES)

    assert index.last_build.shards_reused == 1
    assert index.last_build.rescaled_columns == ("city", "glucose")
    assert "city, glucose changed" in caplog.text
    check_table(index, pd.concat([cases, extra]))
    check_table(old, cases)
    assert kd.build_index(folder, store, **ROLES).version == 2
    check_table(
        kd.build_index(folder, store, scale=False, **ROLES), pd.concat([cases, extra]), False
    )
    (folder / "b.csv").unlink()
    check_table(kd.build_index(folder, store, scale=True), cases)


def test_columns_with_a_role_are_no_features(store):
    frame = pd.DataFrame({"ID": [7, 8], "x": [1, 2], "target": [0, 1], "Label": ["a", "b"]})
    index = kd.build_index(frame, store, targets=[1, 0])
    assert (index.columns, index.ids([1]), index.labels([1])) == (("x",), 8, "b")
    with pytest.raises(kd.KleorError, match="both a feature and"):
        kd.build_index(frame, store, targets="x", features=["x"])


def test_a_file_of_number_like_names_is_still_text(kleor, store, tmp_path):
    for name, text in {
        "cases/a.csv": "id,x,room,kind\n1,0,1,3\n2,1,2,4\n",
        "cases/b.csv": "id,x,room,kind\n007,2,A,other\n",
        "queries/a.csv": "id,x,room,kind\n5,0,1.0,3\n",
        "queries/b.csv": "id,x,room,kind\n05,2,A,other\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    indexing = "index", tmp_path / "cases", store, "--target", "kind"
    assert "b.csv, line 2, column 'room': 'A' is not a number" in kleor(*indexing, status=2)
    kleor(*indexing, "--categorical", "room")
    kleor("explain", store, tmp_path / "queries", "--out", tmp_path / "out.parquet")
    table = pd.read_parquet(tmp_path / "out.parquet")[["query_id", "id", "target", "distance"]]
    assert table.to_numpy().tolist() == [["5", "1", "3", 0], ["05", "007", "other", 0]]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_embeddings_are_left_alone(data, store, tmp_path, suffix):
    vectors = list(data.cases) if suffix == "parquet" else data.cases.tolist()
    frame = pd.DataFrame({"text": "some words", "embedding": vectors, "y": data.classes})
    path = tmp_path / f"cases.{suffix}"
    getattr(frame, f"to_{suffix}")(path)
    index = kd.build_index(path, store, targets="y")
    data.check(index, k=2)
    queries = pd.DataFrame({"embedding": list(data.queries), "y": data.targets})
    assert_same(index.explain(queries), data.check(index))

    frame.at[5, "embedding"] = vectors[5][:3]
    with pytest.raises(kd.KleorError, match=r"row 5, column 'embedding'.*list of 24 finite"):
        kd.build_index(frame, store, targets="y")
    assert list(kd.build_index(frame, store, targets="y", on_error="skip").skipped) == [5]


@pytest.mark.parametrize("form", [as_csv_files, as_dask_frame])
def test_a_model_is_given_raw_columns_in_order(form, cases, store, tmp_path):
    source, options = form(tmp_path, cases), {"projection": lambda x: x[:, :1], **ROLES}
    with pytest.raises(kd.KleorError, match=r"'city'.* holds categories"):
        kd.build_index(source, store, **options)
    names = [*NUMBERS, "smoker"]
    index = kd.build_index(source, store, features=names, **options)
    assert_array_equal(index.features, cases[["glucose"]])
    result = index.explain(cases[:5].iloc[:, ::-1])
    assert_array_equal(result.nun_cases, cases[names].iloc[result.nun_rows])


def test_a_skipped_row_stretches_no_range(cases, store):
    bad = cases[:1].assign(glucose=9000, income=np.inf)
    index = kd.build_index(pd.concat([cases, bad]), store, on_error="skip", **ROLES)
    assert index.skipped == {120: "column 'income': inf is not a number"}
    check_table(index, cases)


def test_too_many_categories_are_refused(cases, store, monkeypatch):
    monkeypatch.setattr(ranges, "MAX_CATEGORIES", 10)
    with pytest.raises(kd.KleorError, match="'city' exceeds the limit of 10"):
        kd.build_index(cases, store, **ROLES)


def test_the_command_says_whether_it_scaled(kleor, cases, store, tmp_path):
    arguments = "index", as_parquet(tmp_path, cases), store, "--target", "predicted"
    arguments += "--features", "city,glucose,smoker,income,floor"
    assert "each column scaled by its range" in kleor(*arguments)
    info = json.loads(kleor(*arguments, "--no-scale", "--json"))
    assert (info["scaling"], info["categorical"]) == ("values left as they are", ["city", "smoker"])
    check_table(kd.open_index(store), cases, scale=False)


def test_a_misspelt_class_or_category_is_pointed_out(cases, store, caplog):
    kd.build_index(cases, store, **ROLES).explain(cases[:1].assign(city="town z"), ["Healthy"])
    assert "No case has city 'town z'" in caplog.text
    assert "No case has class 'Healthy'" in caplog.text


@pytest.mark.parametrize("values", [[b"\xff", b"\xfe"], [{"a": 1}] * 2, [["a"], ["b"]], [None] * 2])
def test_a_column_that_is_no_feature_is_left_out_and_named(store, values):
    index = kd.build_index(pd.DataFrame({"x": [1, 2], "odd": values}), store, targets=[0, 1])
    assert (index.columns, list(index.info()["left_out"])) == (("x",), ["odd"])


@pytest.mark.parametrize("values", [[2**60 + 1, 3], [{"a": 1}] * 2, [1, "two"]])
def test_a_named_column_that_is_no_feature_is_refused(store, values):
    with pytest.raises(kd.KleorError, match=r"column .?odd"):
        kd.build_index(pd.DataFrame({"odd": values}), store, targets=[0, 1], features=["odd"])
