import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.report.wording import spell
from tests.sources.samples import ROLES, patients, pictures


def index_of(store, **columns):
    return kd.build_index(pd.DataFrame(columns), store, targets="kind")


def test_the_sentence_is_in_original_units(store):
    index = index_of(
        store, id=[5, 412, 77], glucose=[70, 131, 140], kind=["healthy", "healthy", "diabetic"]
    )
    result = index.explain({"glucose": 98, "kind": "healthy"})
    sentence = (
        "A similar case that is also healthy has glucose 131 instead of 98. "
        "The nearest case that is diabetic has glucose 140 instead of 98."
    )
    assert result.sentences() == result.to_frame()["sentence"].tolist() == [sentence]


def test_a_sentence_names_the_largest_differences_and_counts_the_rest(store):
    index = index_of(
        store,
        pay=[1000, 9000],
        a=[0, 1],
        b=[0, 10],
        home=["rents", "owns"],
        same=[1, 2],
        kind=["no", "yes"],
    )
    query = {"pay": 900, "a": -0.5, "b": -2, "home": "lodges", "same": 1, "kind": "no"}
    assert index.explain(query).sentences() == [
        "A similar case that is also no has home rents instead of lodges, a 0 instead of -0.5, b 0 "
        "instead of -2 and 1 other difference. The nearest case that is yes has a 1 instead of "
        "-0.5, b 10 instead of -2, pay 9,000 instead of 900 and 2 other differences. "
        "Note that pay 900 is outside the cases' 1,000 to 9,000. "
        "Note that a -0.5 is outside the cases' 0 to 1. Note that b -2 is outside the cases' 0 to "
        "10. Note that no case has home lodges."
    ]


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        (0, {}, "A similar case that is also a has the same features. The nearest"),
        (9, {}, "No case of the query's class is nearer to it than its NUN is. The nearest"),
        (0, {"exclude": [1]}, "The only unlike case was excluded."),
        (1, {"method": "counterfactual"}, "The nearest case that is b has x 10 instead of 1."),
        (1, {"method": "similar"}, "The nearest case that is also a has x 0 instead of 1."),
    ],
)
def test_sentences_for_odd_results(store, x, options, expected):
    index = index_of(store, x=[0, 10], kind=["a", "b"])
    assert index.explain({"x": x, "kind": "a"}, **options).sentences()[0].startswith(expected)


def test_numbers_are_spelt_apart():
    assert spell([0.1234567, 0.1234568, 2.0]) == ["0.1234567", "0.1234568", "2"]
    assert spell([1234567.89, 1 / 3]) == ["1234567.89", "0.33333"]


def test_a_result_carries_its_cases_and_says_why_a_slot_is_empty(store):
    cases = np.array([[0.0], [1], [5]])
    index = kd.build_index(cases, store, targets=list("aab"), labels=list("xyz"), ids=[7, 8, 9])
    result = index.explain([[0.0], [4]], list("aa"), k=3)
    kd.build_index(cases[::-1], store, targets=list("baa"), reset=True)
    index.refresh()

    assert result.cases[0, :, 0].tolist() == [1, 0, None]
    assert (result.labels[0].tolist(), result.classes[0, 0]) == (["y", "x", None], "a")
    assert (result.nun_cases[0], result.nun_labels[0], result.nun_classes[0]) == (5, "z", "b")
    assert [reason[:10] for reason in result.why_empty[:, 1:].flat] == [
        "",
        "No further",
        *["No case of"] * 2,
    ]
    frame = result.to_frame()
    assert frame["id"].tolist() == [8, 7, pd.NA]
    assert frame["why_empty"].isna().tolist() == [True, True, False]
    assert "2 queries" in repr(result)
    assert "<td>9</td>" in result._repr_html_()


def drawn(figure):
    figure.savefig(io.BytesIO())
    return figure.axes


def test_images_are_plotted_side_by_side(store):
    images = pictures()
    result = kd.build_index(images, store, targets=[0, 1] * 6).explain(images[:2], [0, 1], k=7)
    axes = drawn(result.plot([1]))
    assert_array_equal(axes[0].images[0].get_array(), images[1])
    assert_array_equal(axes[-1].images[0].get_array(), result.nun_cases[1])
    assert axes[-2].texts[0].get_text().startswith("No further")
    for wrong in ({"queries": [2]}, {"queries": [0] * 100}, {"kind": "table"}):
        with pytest.raises(kd.KleorError):
            result.plot(**wrong)


def test_time_series_are_lines(store):
    series = np.random.default_rng(0).normal(size=(20, 50, 2))
    result = kd.build_index(series, store, targets=[0, 1] * 10).explain(series[:1], [0])
    (axes,) = drawn(result.plot())
    assert len(axes.lines) == 6
    assert_array_equal(axes.lines[0].get_ydata(), result.nun_cases[0, :, 0])


def test_a_table_is_each_features_way(store):
    cases = patients().rename(columns={"glucose": r"$\nonsense$"})
    result = kd.build_index(cases, store, **ROLES).explain(
        cases[:1], exclude=[0], method="sim-miss"
    )
    way = cases.iloc[[0, result.rows[0, 0], result.nun_rows[0]], 2]
    names = [label.get_text() for label in drawn(result.plot())[0].get_yticklabels()]
    assert r"$\nonsense$: " + " → ".join(map(str, way)) in names
