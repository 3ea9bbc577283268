import numpy as np
import pandas as pd
import pytest
from selenium.webdriver.support.select import Select

import kleor_dist as kd
from tests.sources.samples import ROLES, patients, pictures, row_means, save_pictures

MARKUP = '</script><img id="injected" src="x" onerror="document.title=1">"\'{{7*7}}'


def visit(browser, path):
    browser.get(path.as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def select(browser, selector, what="textContent"):
    script = f"return [...document.querySelectorAll(arguments[0])].map((each) => each.{what})"
    return browser.execute_script(script, selector)


def test_images_are_shown_filtered_and_sorted(kleor, browser, store, tmp_path):
    save_pictures(tmp_path / "pets", pictures())
    names = np.array(save_pictures(tmp_path / "new", pictures(6, seed=1)))
    kleor("index", tmp_path / "pets", store)
    kleor("report", store, tmp_path / "new", "--out", tmp_path / "r.html", "-k", 2)
    result = kd.open_index(store).explain(tmp_path / "new", k=2)
    visit(browser, tmp_path / "r.html")

    assert select(browser, "img", "naturalWidth") == [10] * (12 + result.found.sum())
    assert select(browser, ".empty") == result.why_empty[~result.found].tolist()
    assert select(browser, "figure.nun small:first-of-type") == result.nun_ids.tolist()
    queries = "article:not([hidden]) figure.query small"
    by_boundary = names[np.argsort(result.nun_distances)].tolist()
    Select(browser.find_element("id", "order")).select_by_index(1)
    assert select(browser, queries) == by_boundary
    Select(browser.find_element("id", "class")).select_by_visible_text("dog")
    assert select(browser, queries) == [name for name in by_boundary if "dog" in name]
    assert select(browser, "output") == ["3 of 6 queries"]
    Select(browser.find_element("id", "order")).select_by_index(0)
    assert select(browser, queries) == names[3:].tolist()


def test_users_text_stays_text(kleor, browser, store, tmp_path):
    cases = patients(40).rename(columns={"glucose": MARKUP})
    cases = cases.replace({"healthy": f"={MARKUP}", "town a": MARKUP, "000": MARKUP})
    cases.to_csv(tmp_path / "cases.csv")
    result = kd.build_index(tmp_path / "cases.csv", store, **ROLES).explain(cases)
    for out in ("r.html", "r.csv"):
        kleor("explain", store, tmp_path / "cases.csv", "--out", tmp_path / out)
    kleor("audit", store, "--out", tmp_path, "--by", "label")

    for page in ("audit.html", "r.html"):
        visit(browser, tmp_path / page)
        assert select(browser, "#injected") == []
        assert MARKUP in select(browser, "tbody th")
    assert select(browser, ".sentence") == result.sentences()
    assert f"={MARKUP}" in select(browser, "#class option")
    assert "<img" not in result._repr_html_()
    assert set(pd.read_csv(tmp_path / "r.csv")["target"]) == {"diabetic", f"'={MARKUP}"}


def test_series_and_cases_that_are_out_of_reach(browser, data, store, tmp_path):
    index = kd.build_index(data.cases, store, targets=data.classes, projection=np.negative)
    reopened = kd.open_index(store, projection=np.negative)
    for each, drawn in ((index, 60), (reopened, 20)):
        data.check(each, method="sim-miss").save_report(tmp_path / "r.html")
        visit(browser, tmp_path / "r.html")
        assert len(select(browser, "polyline")) == drawn
        assert len(select(browser, "figure.nun small")) == 40


def test_a_long_report_is_refused_unless_sampled(kleor, data, store, tmp_path):
    kd.build_index(data.cases, store, targets=data.classes)
    np.savez(tmp_path / "q.npz", inputs=np.ones((20_000, 24)), targets=np.zeros(20_000))
    arguments = "report", store, tmp_path / "q.npz", "--out", tmp_path / "r.html"
    assert "at most 16,666 queries" in kleor(*arguments, status=2)
    kleor(*arguments, "--sample", 4)
    page = (tmp_path / "r.html").read_text()
    assert page.count("<article") == 4
    assert "<small>#15000</small>" in page


def test_a_failure_leaves_the_last_page(store, tmp_path):
    names = save_pictures(tmp_path / "pets", pictures())
    result = kd.build_index(tmp_path / "pets", store, projection=row_means).explain(
        tmp_path / "pets"
    )
    (out := tmp_path / "out").mkdir()
    (out / "r.html").write_text("yesterday's")
    (tmp_path / "pets" / names[-1]).unlink()
    with pytest.raises(kd.KleorError, match=names[-1]):
        result.save_report(out / "r.html")
    assert [path.read_text() for path in out.iterdir()] == ["yesterday's"]
