"""What a table's columns mean."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.schema import distinct
from tests.oracle import assert_same


def column(index):
    return index.cases(range(len(index)))[:, 0].tolist()


def csv_of(values):
    return "x;y\n" + "".join(f"{value};{number % 2}\n" for number, value in enumerate(values))


@pytest.mark.parametrize("gap", ["", " ", "NA", "NaN", "n/a", "?", "#N/A", "null"])
def test_a_gap_among_numbers_is_a_missing_value(index_of, write, gap):
    index = index_of(f"x,c,y\n1,u,a\n{gap},,b\n3,v,b\n")
    assert index.info()["missing_values"] == {"x": 1, "c": 1}
    assert_array_equal(column(index), [1, np.nan, 3])
    result = index.explain(write("q.csv", f"x,c,y\n{gap},,a\n"))
    assert (result.nun_rows[0], result.nun_distances[0], result.nun_cases[0, 1]) == (1, 0, None)


@pytest.mark.parametrize("missing", [[-7, -8, -9], ["-7", "-8.0", "-9"], {"X": [-7, -8, -9]}])
def test_codes_for_no_record(write, store, missing):
    path = write("t.csv", csv_of([10, -7, -8.0, 20, -9]))
    index = kd.build_index(kd.Files(path, missing=missing), store, targets="y")
    assert index.info()["missing_values"] == {"x": 3}
    assert index.explain([[-9], [15]], method="similar").distances.tolist() == [[0], [0.5]]


def test_codes_on_the_command_line_spare_the_targets(kleor, write, store):
    path = write("t.csv", "x,c,y\n-7,?,-7\n0,u,1\n5,v,1\n")
    options = "--target", "y", "--missing", "-7,-8", "--missing", "c=?", "--json"
    info = json.loads(kleor("index", path, store, *options))
    assert (info["missing_values"], info["classes"]) == ({"x": 1, "c": 1}, {"-7": 1, "1": 2})


def test_na_among_words_is_the_same_in_a_file_and_in_pandas(write, tmp_path):
    path = write("t.csv", "x,sex,y\n1,f,a\n2,NA,a\n3,m,b\n4,NA,b\n")
    forms = path, pd.read_csv(path)
    indexes = [kd.build_index(form, tmp_path / str(n), targets="y") for n, form in enumerate(forms)]
    first, *others = (index.explain(form, k=2) for index in indexes for form in forms)
    for other in others:
        assert_same(other, first)
    assert column(kd.build_index(path, tmp_path / "2", targets="y", features=["sex"]))[1] == "NA"


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["2024-03-01", "2024/2/28"], [dt.date(2024, 3, 1), dt.date(2024, 2, 28)]),
        (
            ["2024-03-01", "2024-02-28T09:30"],
            [dt.datetime(2024, 3, 1), dt.datetime(2024, 2, 28, 9, 30)],
        ),
        (
            ["2024-03-01T12:00:00+02:00", "2024-03-01 09:00:00.5Z"],
            [
                dt.datetime(2024, 3, 1, 10, tzinfo=dt.UTC),
                dt.datetime(2024, 3, 1, 9, 0, 0, 500_000, dt.UTC),
            ],
        ),
        (["17:05", "9:30:15"], [dt.time(17, 5), dt.time(9, 30, 15)]),
        (["2 days 01:00:00", "-1 days +23:00:00"], [dt.timedelta(2, 3600), dt.timedelta(hours=-1)]),
    ],
)
def test_dates_and_times_are_ordered_and_shown_as_such(index_of, tmp_path, texts, values):
    frame = pd.DataFrame({"x": [*values, None], "y": [0, 1, 0]})
    frame.to_parquet(tmp_path / "t.parquet")
    typed = [
        kd.build_index(each, tmp_path / str(n), targets="y")
        for n, each in enumerate([frame, tmp_path / "t.parquet"])
    ]
    for index in (index_of(csv_of([*texts, ""])), *typed):
        assert column(index) == [*values, None]
        assert_array_equal(index.features, [[1], [0], [np.nan]])
        for query in (values[0], texts[0]):
            result = index.explain({"x": query}, [0], method="counterfactual")
            assert f"has x {values[1]} instead of {values[0]}." in result.sentences()[0]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/03", "04/05/06"], r"line 2, column 'x': '01/02/03' is not a date.*--date-format"),
        (["5 Jan 2024", "6 Jan 2024"], "--date-format"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00", "2024-01-01 12:00"], "line 2.*time zone"),
    ],
)
def test_an_unclear_date_gets_a_message(index_of, values, message):
    with pytest.raises(kd.KleorError, match=message):
        index_of(csv_of(values))


def test_a_date_format_settles_it(index_of):
    index = index_of(csv_of(["01/02/03", "04/05/06"]), date_format="%d/%m/%y")
    assert column(index) == [dt.date(2003, 2, 1), dt.date(2006, 5, 4)]
    assert index.explain({"x": "03/05/06"}, method="similar").rows == 1


def test_codes_among_numbers_are_text(index_of):
    tickets = ["A/5 211", "3734", "PC 175", "3734", "113803", "3101"]
    assert column(index_of(csv_of(tickets))) == tickets


@pytest.mark.parametrize(
    ("values", "decimal", "numbers"),
    [
        (["1,5", "2", "1,250", "-0,125", "1\xa0234,5"], None, [1.5, 2, 1.25, -0.125, 1234.5]),
        (["1.234,5", "2"], None, [1234.5, 2]),
        (["1,234.5", "1,234,567", "3"], None, [1234.5, 1234567, 3]),
        (["1,250", "3"], ".", [1250, 3]),
        (["1,250", "3.000"], ",", [1.25, 3000]),
    ],
)
def test_decimal_marks(index_of, values, decimal, numbers):
    assert column(index_of(csv_of(values), decimal=decimal)) == numbers


@pytest.mark.parametrize(
    ("cases", "decimal", "query"),
    [
        ("x,m,y\n39.1,3750,a\n47.5,5200,b\n", None, "x;m;y\n39,5;3.800;a\n"),
        ("x,m,y\n39.1,3750,a\n47.5,5200,b\n", None, "x;m;y\n39;3.800;a\n"),
        ("x,m,y\n39.1,3750,a\n47.5,5200,b\n", None, 'x,m,y\n"39,5",3.800,a\n'),
        ("x;m;y\n39,1;3750;a\n47,5;5200;b\n", ",", "x,m,y\n39.125,3800,a\n"),
        ("x;m;y\n39,1;3750;a\n47,5;5200;b\n", ",", "x;m;y\n39.125;3800.5;a\n"),
        ("x;m;y\n39;3.750;a\n41;950;b\n", None, ""),
    ],
)
def test_a_point_that_may_mark_thousands_is_refused(index_of, write, cases, decimal, query):
    with pytest.raises(kd.KleorError, match="--decimal"):
        index_of(cases, decimal=decimal).explain(write("q.csv", query))


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("query", ["x;y\n2,5;0\n", "x,y\n2.5,0\n"])
def test_queries_may_have_the_other_decimal_mark(index_of, write, decimal, query):
    index = index_of(
        csv_of(["1,5" if decimal else 1.5, "2,5" if decimal else 2.5]), decimal=decimal
    )
    assert index.explain(write("q.csv", query)).nun_distances == 0


def test_a_date_format_for_each_column(kleor, write, store):
    path = write("t.csv", "day,month,y\n01/02/2003,2020-01,a\n04/05/2006,2020-03,b\n")
    formats = "--date-format", "%d/%m/%Y", "--date-format", "month=%Y-%m"
    kleor("index", path, store, "--target", "y", *formats)
    assert kd.open_index(store).cases([0]).tolist() == [[dt.date(2003, 2, 1), dt.date(2020, 1, 1)]]


def test_codes_match_in_any_capitals_and_flags_as_digits(index_of):
    index = index_of("c,member,y\nunknown,true,a\nf,false,b\n", missing=["Unknown"])
    assert index.explain({"c": None, "member": 1, "y": "b"}).nun_distances == 0


def test_a_column_that_is_given_as_the_targets_is_no_feature(store):
    frame = people()[["age", "y"]].assign(truth=np.arange(40) % 2)
    index = kd.build_index(frame, store, targets=frame.y, labels=frame["truth"])
    assert (index.columns, index.labels([1])) == (("age",), 1)


def people(count=40):
    return pd.DataFrame(
        {
            "email": [f"someone{n}@example.org" for n in range(count)],
            "ssn": [f"078-05-{1120 + n}" for n in range(count)],
            "CustomerId": np.arange(count) + 15_634_602,
            "card": np.arange(count) + 9_111_111_111_111_111,
            "remark": [f"called on day {n} about the bill" for n in range(count)],
            "age": np.arange(count) + 20,
            "y": np.arange(count) // 20,
        }
    )


def stored_bytes(store):
    return b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())


def test_keys_and_prose_are_left_out_named_and_not_stored(kleor, store, tmp_path):
    people().to_csv(tmp_path / "t.csv", index=False)
    printed = kleor("index", tmp_path / "t.csv", store, "--target", "y", "--shard-rows", 3)
    assert kd.open_index(store).columns == ("age",)
    for name in ("email", "ssn", "CustomerId", "card", "remark"):
        assert f"{name}: " in printed
    for value in (b"someone", b"078-05", b"15634", b"9111111", b"called"):
        assert value not in stored_bytes(store)


def test_unless_they_are_named(store):
    index = kd.build_index(
        people(), store, targets="y", categorical=["ssn"], metadata=["email", "card"]
    )
    assert index.columns == ("ssn", "age")
    assert [each.tolist() for each in index.metadata([1]).values()] == [
        ["someone1@example.org"],
        ["9111111111111112"],
    ]
    assert kd.build_index(
        people(), store, features=["CustomerId", "remark"], categorical=None
    ).info()["categories"] == {"remark": 40}


@pytest.mark.parametrize("count", [3, 40])
def test_a_table_of_sentences_needs_a_text_model(store, count):
    with pytest.raises(kd.KleorError, match="text model"):
        kd.build_index(people(count)[["remark", "y"]], store, targets="y")


@pytest.mark.parametrize("count", [0, 1, 12, 700, 50_000])
def test_distinct_values_are_counted_alike_however_they_are_split(count):
    values = [f"key {number}" for number in range(count)]
    whole = distinct.counter_of(values)
    assert (
        distinct.merged([distinct.counter_of(values[::2]), distinct.counter_of(values[1:])])
        == whole
    )
    assert distinct.estimate(whole) == pytest.approx(count, rel=0.1)


def test_capitals_are_matched_and_that_is_said(index_of, caplog):
    text = "Home,STATUS\nRENT,a\nrent,b\nrent,a\nown,b\n"
    index = index_of(text, targets="status")
    assert column(index) == ["rent", "rent", "rent", "own"]
    assert "'status' is the column 'STATUS'" in caplog.text
    assert "'rent' and 'RENT' are one category" in caplog.text
    assert index.explain({"home": "Rent", "Status": "a"}).nun_distances == 0

    literal = index_of(text, targets="status", categorical=["home"])
    assert column(literal) == ["RENT", "rent", "rent", "own"]
    assert literal.explain({"home": "RENT", "status": "a"}).nun_distances == 1


def test_two_columns_of_one_name_are_ignored_unless_used(index_of, store):
    assert index_of("x,note,note,y\n1,a,b,0\n2,c,d,1\n", features=["x"]).columns == ("x",)
    frame = pd.DataFrame([[1, 5, 6, 0], [2, 7, 8, 1]], columns=["x", "note", "note", "y"])
    assert len(kd.build_index(frame, store)) == 2
    with pytest.raises(kd.KleorError, match="two columns named 'note'"):
        kd.build_index(frame, store, features=["note"])


def test_a_new_file_can_change_what_an_old_one_means(write, store):
    folder = write("cases/a.csv", csv_of([7, 12])).parent
    assert column(kd.build_index(folder, store, targets="y")) == [7, 12]
    write("cases/b.csv", csv_of(["B 4", "none", "attic"]))
    assert column(kd.build_index(folder, store)) == ["7", "12", "B 4", "none", "attic"]
    (folder / "b.csv").unlink()
    assert column(kd.build_index(folder, store, allow_shrink=True)) == [7, 12]


def test_files_must_share_their_features(write, store):
    write("cases/a.csv", "x,z,y\n1,2,0\n")
    with pytest.raises(kd.KleorError, match=r"a\.csv has a column 'z' that b\.csv lacks"):
        kd.build_index(write("cases/b.csv", "X,y\n1,1\n").parent, store, targets="y")


def test_a_model_is_never_given_a_missing_value(index_of):
    with pytest.raises(kd.KleorError, match=r"line 3, column 'x'.*A model takes no missing value"):
        index_of(csv_of([1, "", 3]), projection=np.negative)


METADATA = "x,seen,region,score,y\n0,2024-01-05,=north,1.5,a\n4,,south,,a\n5,2023-07-01,,3,b\n"


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_metadata_is_stored_and_shown_but_not_compared(
    index_of, kleor, write, store, tmp_path, suffix
):
    index = index_of(METADATA, metadata=["seen", "region", "score"])
    result = index.explain({"x": 1, "y": "a"}, k=2)
    assert (index.columns, result.rows.tolist()) == (("x",), [[1, 0]])
    assert {name: each[0].tolist() for name, each in result.metadata.items()} == {
        "seen": [None, dt.date(2024, 1, 5)],
        "region": ["south", "=north"],
        "score": [None, 1.5],
    }
    assert result.nun_metadata["score"] == 3
    assert result.to_frame()["nun_meta_seen"].tolist() == [dt.date(2023, 7, 1)] * 2
    kleor(
        "explain", store, write("q.csv", "x,y\n1,a\n"), "--out", out := tmp_path / f"out.{suffix}"
    )
    assert b"south" in out.read_bytes()


def test_metadata_beside_embeddings_and_arrays(store, tmp_path):
    frame = pd.DataFrame({"v": [[0.0], [1.0]], "site": ["x", "y"], "other": 1, "targets": [0, 1]})
    np.savez(tmp_path / "t.npz", inputs=[[0.0], [1.0]], site=["x", "y"], targets=[0, 1])
    for source in (frame, tmp_path / "t.npz"):
        result = kd.build_index(source, store, metadata=["site"]).explain([[0.0]], [0])
        assert result.nun_metadata["site"] == "y"


def test_plots_and_pages_show_missing_values_dates_and_metadata(index_of, tmp_path):
    index = index_of(METADATA, metadata=["region"], weights={"seen": 5})
    result = index.explain(
        {"x": 4, "seen": "2024-01-01", "score": None, "region": "east", "y": "a"},
        method="sim-miss",
        k=2,
    )
    (axes,) = result.plot().axes
    assert (
        axes.get_yticklabels()[0].get_text()
        == "seen: 2024-01-01 → missing → 2024-01-05 → 2023-07-01"
    )
    assert axes.get_xticklabels()[-1].get_text() == "missing"
    assert "region south" in axes.get_legend().get_texts()[1].get_text()
    result.save_report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    for text in ("region: east", "region: south", "2023-07-01", ">missing<", "seen weighs 5"):
        assert text in page
    assert "nan" not in page.lower()
