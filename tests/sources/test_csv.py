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
        (CLEAN.replace(",2,", ",,"), ", line 3, column 'size': the cell is empty"),
        (CLEAN.replace(",2,", ",two,"), ", line 3, column 'size': 'two' is not a number"),
        (CLEAN.replace(",2,", ",NaN,"), ", line 3, column 'size': 'NaN'"),
        (CLEAN.replace(",2,", ",1e999,"), ", line 3, column 'size': '1e999'"),
        (CLEAN.replace("blue", ""), ", line 5, column 'colour': the cell is empty"),
        (CLEAN.replace("None,b", "None,"), ", line 3, column 'kind': the cell is empty"),
        ('x,c,kind\n1,"two\nlines",a\n\n,,\n?,c,b\n', ", line 6, column 'x'"),
        ("x;kind\n1,5;a\n2,5;b\n", ", line 2, column 'x': '1,5' is not a number"),
        ("x,kind\n1,5,a\n2,5,b\n", ", line 2, column 3: this line has 3 cells"),
        ("x,kind\n$15,a\n20%,b\n", ", line 2, column 'x': '.15'"),
        ("x,kind\n2024-01-02,a\n2024-01-03,b\n", ", line 2, column 'x': '2024-01-02'"),
        ("Survey\n" + CLEAN, ", line 2, column 2: .* above the header"),
        ("Survey\n" + CLEAN.replace(",", ";"), ", line 2, column 2: .* above the header"),
        ("Survey,,,\n" + CLEAN, ", line 1, column 2: .* above the header"),
        (CLEAN.replace("colour", "size"), ", line 1 has two columns named 'size'"),
        (CLEAN.replace("red", "rosé").encode("cp1252"), " is not UTF-8"),
        ("", " is empty"),
    ],
)
def test_what_is_unclear_is_placed(tmp_path, text, message):
    with pytest.raises(kd.KleorError, match=r"t\.csv" + message):
        build(tmp_path, text)


def test_a_fault_far_down_is_placed_or_skipped(tmp_path):
    text = "x,kind\n" + "1,a\n2,b\n" * 5000 + "n/a,a\n"
    with pytest.raises(kd.KleorError, match="line 10002, column 'x'"):
        build(tmp_path, text, shard_rows=3000)
    assert list(build(tmp_path, text, shard_rows=3000, on_error="skip").skipped) == [10000]


def test_codes_keep_their_zeros(tmp_path):
    index = build(tmp_path, "agent,kind\n007,0.0\n008,1.0\n")
    assert (index.cases([0]).tolist(), index.targets([0, 1]).tolist()) == ([["007"]], [0, 1])


def test_a_header_alone_is_no_cases(tmp_path):
    with pytest.raises(kd.KleorError, match="no cases"):
        build(tmp_path, "x,kind")


def test_one_category_in_several_spellings(tmp_path):
    index = build(tmp_path, "city,kind\nSão Paulo,a\nSa\u0303o\xa0Paulo,b\n")
    assert index.cases([0, 1]).tolist() == [["São Paulo"]] * 2
