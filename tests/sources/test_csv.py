import pytest

import kleor_dist as kd

CLEAN = "id,size,colour,kind\n007,1.5,red,a\n8,2,None,b\n9,-3e2,red,a\n10,4,blue,b\n"


def build(folder, content, **options):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return kd.build_index(folder / "t.csv", folder / "store", targets="kind", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n  \n,,,\n"),
        CLEAN.replace("red", '"red"').replace(",2,", ',"+2",').rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\ufeffsep=,\r\n" + CLEAN,
        "\ufeff\r\n;;;\r\n" + CLEAN.replace(",", ";"),
    ],
)
def test_as_people_save_it(tmp_path, text):
    index = build(tmp_path, text)
    rows = range(len(index))
    assert index.cases(rows).tolist() == [[1.5, "red"], [2, "None"], [-300, "red"], [4, "blue"]]
    assert index.ids(rows).tolist() == ["007", "8", "9", "10"]
    assert index.targets(rows).tolist() == list("abab")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",2,", ",two,"), ", line 3, column 'size': 'two' is not a number"),
        (CLEAN.replace(",2,", ",1e999,"), ", line 3, column 'size': '1e999'"),
        (CLEAN.replace("None,b", "None,"), ", line 3, column 'kind': the cell is empty"),
        ('x,c,kind\n1,"two\nlines",a\n\n,,\ntwo,c,b\n', ", line 6, column 'x'"),
        (
            "x;kind\n1,500;a\n2;b\n",
            ", line 2, column 'x': '1,500' is not clearly one number.*--decimal",
        ),
        (
            "x;kind\n1,5;a\n2.500;b\n",
            ", line 3, column 'x': '2.500' is not clearly one number.*--decimal",
        ),
        ("x,kind\n1,5,a\n2,5,b\n", ", line 2, column 3: this line has 3 cells"),
        ("x,kind\n$15,a\n20%,b\n", ", line 2, column 'x': '.15'"),
        (
            "x,kind\n2024-01-02,a\n2024-02-31,b\n",
            ", line 3, column 'x': '2024-02-31' is not a date",
        ),
        ("Survey\n" + CLEAN, ", line 2, column 2: .* above the header"),
        ("Survey\n" + CLEAN.replace(",", ";"), ", line 2, column 2: .* above the header"),
        ("Survey,,,\n" + CLEAN, ", line 1, column 2: .* above the header"),
        (CLEAN.replace("colour", "size"), " has two columns named 'size'"),
        (CLEAN.replace("red", "rosé").encode("cp1252"), " is not UTF-8.*--encoding"),
        ("", " is empty"),
    ],
)
def test_what_is_unclear_is_placed(tmp_path, text, message):
    with pytest.raises(kd.KleorError, match=r"t\.csv" + message):
        build(tmp_path, text)


def test_a_fault_far_down_is_placed_or_skipped(tmp_path):
    text = "x,kind\n" + "1,a\n2,b\n" * 5000 + "many,a\n"
    with pytest.raises(kd.KleorError, match="line 10002, column 'x'"):
        build(tmp_path, text, shard_rows=3000)
    assert list(build(tmp_path, text, shard_rows=3000, on_error="skip").skipped) == [10000]


@pytest.mark.parametrize("closed_later", [False, True])
def test_a_quotation_mark_that_is_never_closed(tmp_path, closed_later):
    lines = ["x,kind,note", *(f"{row},{row % 2},fine" for row in range(1000))]
    index = build(tmp_path, "\n".join(lines))
    lines[700] = '699,1,"see file'
    lines[800] = '799,1,"see above' if closed_later else lines[800]
    for read in (
        lambda: build(tmp_path, "\n".join(lines)),
        lambda: index.explain(tmp_path / "t.csv"),
    ):
        with pytest.raises(kd.KleorError, match="line 701: a quotation mark is not closed"):
            read()


@pytest.mark.parametrize(
    "text",
    [
        "5.1,3.5,0\n4.9,3,1\n",
        "39,State-gov,yes\n50,Private,no\n",
        "5 3 0\n4 2 1\n".replace(" ", ";"),
    ],
)
def test_a_file_without_a_header(tmp_path, store, text):
    (path := tmp_path / "t.csv").write_text(text)
    for options in ({}, {"targets": "kind"}):
        with pytest.raises(kd.KleorError, match=r"line 1 looks like a case.*--header"):
            kd.build_index(path, store, **options)
    index = kd.build_index(kd.Files(path, header=["a", "b", "kind"]), store, targets="kind")
    assert (index.columns, index.explain(path).rows.tolist()) == (("a", "b"), [[0], [1]])
    (tmp_path / "q.csv").write_text("b,a\n3,5\n")
    assert len(index.explain(tmp_path / "q.csv", method="similar")) == 1
    assert kd.build_index(path, store, header=False, targets="2").columns == ("0", "1")


@pytest.mark.parametrize(
    ("header", "options"),
    [("0,1,2", {}), ("400,402,kind", {"targets": "kind"}), ("2019,2020,2021", {"header": True})],
)
def test_a_header_of_numbers(tmp_path, store, header, options):
    (tmp_path / "t.csv").write_text(f"{header}\n5,6,0\n7,8,1\n")
    assert len(kd.build_index(tmp_path / "t.csv", store, **options)) == 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_holds_for_queries_unless_they_have_their_own(tmp_path, encoding):
    text = CLEAN.replace("red", "rosé")
    index = build(tmp_path, text.encode(encoding), encoding=encoding)
    (tmp_path / "q.csv").write_text(text, "utf-8")
    assert index.cases([0])[0, 1] == "rosé"
    for queries in (tmp_path / "t.csv", kd.Files(tmp_path / "q.csv", encoding="utf-8")):
        assert not index.explain(queries, method="similar").distances.any()


def test_codes_keep_their_zeros(tmp_path):
    index = build(tmp_path, "agent,kind\n007,0.0\n008,1.0\n")
    assert (index.cases([0]).tolist(), index.targets([0, 1]).tolist()) == ([["007"]], [0, 1])


def test_a_header_alone_is_no_cases(tmp_path):
    with pytest.raises(kd.KleorError, match="no cases"):
        build(tmp_path, "x,kind")


def test_one_category_in_several_spellings(tmp_path):
    index = build(tmp_path, "city,kind\nSão Paulo,a\nSa\u0303o\xa0Paulo,b\n")
    assert index.cases([0, 1]).tolist() == [["São Paulo"]] * 2
