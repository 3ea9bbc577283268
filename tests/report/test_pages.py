import re

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from sklearn.datasets import load_digits

import kleor_dist as kd
from tests.cluster.tools import eventually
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
    assert select(browser, ".empty") == [e[e != ""][0] for e in result.why_empty if any(e)]
    assert select(browser, "figure.nun .id") == result.nun_ids.tolist()
    queries = "article:not([hidden]) figure.query .id"
    by_boundary = names[np.argsort(result.nun_distances)].tolist()
    Select(browser.find_element("id", "order")).select_by_index(1)
    assert select(browser, queries) == by_boundary
    Select(browser.find_element("id", "class")).select_by_visible_text("dog")
    assert select(browser, queries) == [name for name in by_boundary if "dog" in name]
    assert select(browser, "output") == ["3 of 6 queries, 0 wrong"]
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
    assert ">#15000</small>" in page
    assert "a sample of 4 of 20,000" in page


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


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A store of real images, of which every 20th has a wrong label; and queries, every 5th."""
    folder, whole = tmp_path_factory.mktemp("digits"), load_digits()
    names = np.array([*"zero one two three four five six seven eight".split(), "=nine"])  # noqa: SIM905
    images, truth = whole.images, whole.target
    labels = names[(truth + (np.arange(len(truth)) % 20 == 0)) % 10]
    options = {"targets": truth[:900], "labels": labels[:900], "class_names": names.tolist()}
    kd.build_index(images[:900], folder / "store", **options)
    own = names[(truth + (np.arange(len(truth)) % 5 == 0)) % 10]
    np.savez(folder / "q.npz", inputs=images[900:930], targets=truth[900:930], labels=own[900:930])
    return folder


def test_wrong_predictions_are_marked_counted_filtered_and_explained(kleor, browser, digits):
    arguments = digits / "store", digits / "q.npz", "--out"
    kleor("report", *arguments, digits / "r.html")
    visit(browser, digits / "r.html")
    assert select(browser, "output") == ["30 of 30 queries, 6 wrong"]
    Select(browser.find_element("id", "outcome")).select_by_visible_text("wrong predictions")
    verdicts = select(browser, "article:not([hidden]) .verdict")
    assert (len(verdicts), verdicts[0]) == (6, "✗ Wrong: predicted four, but labelled five")

    browser.get("about:blank")
    browser.back()
    eventually(lambda: select(browser, "output") == ["6 of 30 queries, 6 wrong"])
    browser.find_element("id", "search").send_keys(
        nun := select(browser, ".nun .id", "dataset.id")[0]
    )
    assert nun in select(browser, "article:not([hidden]) .id", "dataset.id")
    assert len(select(browser, "article:not([hidden])")) < 3

    assert "Explained 6 queries" in kleor("explain", *arguments, digits / "e.csv", "--errors")
    table = pd.read_csv(digits / "e.csv")
    assert table["query"].tolist() == list(range(0, 30, 5))
    assert table["nun_target"].tolist() == table["query_label"].tolist()
    kleor("report", *arguments, digits / "e.html", "--errors")
    assert "each query&#39;s label" in (digits / "e.html").read_text()

    store, queries = map(str, arguments[:2])
    (digits / "job.toml").write_text(
        f"store = {store!r}\n[explain]\nqueries = {queries!r}\nout = 'job.csv'\nerrors = true"
    )
    kleor("run", digits / "job.toml")
    assert pd.read_csv(digits / "job.csv")["query"].tolist() == table["query"].tolist()


def test_errors_needs_labels_and_may_find_none(kleor, digits):
    queries = dict(np.load(digits / "q.npz"))
    np.savez(digits / "right.npz", **{name: each[1:5] for name, each in queries.items()})
    np.savez(digits / "bare.npz", inputs=queries["inputs"], targets=queries["targets"])
    for out in ("none.html", "none.csv"):
        arguments = "--errors", "--out", digits / out
        assert "Explained 0" in kleor("explain", digits / "store", digits / "right.npz", *arguments)
        said = kleor("explain", digits / "store", digits / "bare.npz", *arguments, status=2)
        assert "errors needs queries that have both" in said


def test_a_curator_decides_reloads_and_downloads(browser, digits, tmp_path):
    audit = kd.open_index(digits / "store").audit("label")
    audit.save(digits)
    visit(browser, digits / "audit.html")
    table = audit.to_frame().set_index("row").loc[audit.suspects]
    (first, second, third), shown = table[:3].itertuples(), select(browser, "#suspects .verdict")
    assert len(shown) == len(table) > 35
    assert shown[0].startswith(f"Labelled {table['class'].iloc[0]}, probably {first.suggested}")

    ActionChains(browser).send_keys("jadc", "SIX", Keys.ENTER, "auc", "half", Keys.TAB).perform()
    browser.find_elements("css selector", "[value=dismiss]")[9].click()
    browser.find_elements("css selector", "[value=undo]")[9].click()
    browser.refresh()
    Select(browser.find_element("id", "state")).select_by_value("decided")
    assert select(browser, "article:not([hidden])", "dataset.case") == [
        str(each.id) for each in (first, second, third)
    ]
    where = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", where)
    browser.find_element("id", "download").click()
    eventually((tmp_path / "labels.csv").exists)
    saved = pd.read_csv(tmp_path / "labels.csv").replace("'=nine", "=nine")
    assert saved.to_dict("list") == {
        "id": table["id"][:3].tolist(),
        "label": table["class"][:3].tolist(),
        "new_label": [first.suggested, table["class"].iloc[1], "six"],
    }

    Select(browser.find_element("id", "state")).select_by_value("")
    browser.find_element("partial link text", "Most often").click()
    assert 0 <= select(browser, "#nuns", "getBoundingClientRect().top")[0] < 100


def contrast(first, second):
    def luminance(colour):
        parts = np.array(re.findall(r"\d+", colour)[:3], float) / 255
        return ((parts + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    low, high = sorted(map(luminance, (first, second)))
    return high / low


@pytest.mark.parametrize("kind", ["images", "table"])
@pytest.mark.parametrize("medium", ["phone", "print", "dark"])
def test_query_and_nun_stay_together_and_legible(kleor, browser, digits, tmp_path, kind, medium):
    if kind == "images":
        kleor("report", digits / "store", digits / "q.npz", "--out", tmp_path / "r.html", "-k", 6)
    else:
        index = kd.build_index(patients(), tmp_path / "store", **ROLES)
        index.explain(patients(5, seed=1), k=6, method="sim-miss").save_report(tmp_path / "r.html")
    width, theme = (
        {"phone": 390, "print": 720}.get(medium, 1200),
        "dark" if medium == "dark" else "light",
    )
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    features = [{"name": "prefers-color-scheme", "value": theme}]
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"media": "print" * (medium == "print"), "features": features}
    )
    try:
        visit(browser, tmp_path / "r.html")
        query, nun = (
            select(browser, f"article :is(figure, th).{role}", "getBoundingClientRect()")[0]
            for role in ("query", "nun")
        )
        assert query["top"] == nun["top"]
        assert query["right"] <= nun["left"] < nun["right"] <= width
        assert select(browser, "html", "scrollWidth")[0] <= width
        card = browser.find_element("css selector", "article").value_of_css_property(
            "background-color"
        )
        assert (contrast(card, "rgb(0, 0, 0)") < 2) == (medium == "dark")
        for selector in ("article small", "article .nun .role", "article .found .role"):
            text = browser.find_element("css selector", selector).value_of_css_property("color")
            assert contrast(text, card) >= 5.5
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "", "features": []})


def test_a_case_without_an_id_cannot_be_taken_for_a_line(store, tmp_path):
    patients().drop(columns=ROLES["ids"]).to_csv(source := tmp_path / "cases.csv", index=False)
    result = kd.build_index(source, store, targets=ROLES["targets"]).explain(source)
    result.save_report(tmp_path / "r.html")
    assert (
        f"row {result.nun_rows[0]} (counting cases from 0) of cases.csv"
        in (tmp_path / "r.html").read_text()
    )
