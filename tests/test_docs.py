"""The README's examples run as written, and the pages' links lead somewhere."""

import doctest
import inspect
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.tree import DecisionTreeClassifier

import kleor_dist as kd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_loans():
    table = pd.DataFrame(
        {"applicant": range(40), "income": np.arange(40) * 1000, "sex": "f", "age": 30}
    )
    decisions = np.where(table.income > 20_000, "approved", "declined")
    joblib.dump(DecisionTreeClassifier().fit(table[["income"]], decisions), "model.joblib")
    table[::2].assign(repaid=decisions[::2] == "approved").to_csv("past.csv", index=False)
    table[1::2].to_csv("new.csv", index=False)


def test_the_readmes_commands(kleor):
    digits = np.load(ROOT / "tests/golden/latent/expected.npz")
    for row, (image, label) in enumerate(
        zip(digits["cases"][:300], digits["labels"], strict=False)
    ):
        path = Path("train" if row >= 20 else "test", str(label), f"{row}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(image[..., 0] * 255)).save(path)
    Path("model.keras").symlink_to(ROOT / "tests/golden/latent/model.keras")
    save_loans()

    for line in "".join(blocks("README.md", "sh")).splitlines():
        if line.startswith("kleor ") and line != "kleor demo":
            kleor(*shlex.split(line)[1:])
    assert "semi-factual" in Path("report.html").read_text()
    assert len(pd.read_parquet("audit/audit.parquet")) == 280
    assert "Even if income" in Path("answers.csv").read_text()


@pytest.mark.parametrize(
    ("page", "number", "printed"),
    [
        ("README.md", 0, "If income were 22,000 instead of 1,000, it would be approved."),
        ("README.md", 1, "nun_distance"),
        ("docs/usage.md", 0, "[[["),
    ],
)
def test_a_script(page, number, printed):
    save_loans()
    Path("example.py").write_text(blocks(page, "python")[number])
    assert printed in subprocess.check_output([sys.executable, "example.py"], text=True)


def test_the_example_for_xpliques_users():
    import keras

    digits = np.load(ROOT / "tests/golden/latent/expected.npz")
    names = {"cases": "cases", "targets": "case_targets", "samples": "queries"}
    given = {
        name: digits[key] for name, key in (names | {"sample_targets": "query_targets"}).items()
    }
    given["model"] = keras.saving.load_model(ROOT / "tests/golden/latent/model.keras")
    Path("example.py").write_text(*blocks("docs/xplique.md", "python"))
    out = runpy.run_path("example.py", given)["out"]
    nun_rows = digits["latent_last_conv__global_sim__euclidean__nun_rows"]
    assert np.array_equal(out["nuns"], digits["cases"][nun_rows])


def public_functions():
    for name in kd.__all__:
        if inspect.isfunction(value := getattr(kd, name)) or value is kd.Files:
            yield value
    for holder in (
        kd.Index,
        kd.Explanation,
        kd.Audit,
        kd.QueryAudit,
        kd.Difference,
        kd.Projection,
        kd.KLEORGlobalSim,
    ):
        for name, function in inspect.getmembers(holder, inspect.isfunction):
            if not (name.startswith("_") or "this package's own use" in (function.__doc__ or "")):
                yield function


@pytest.mark.parametrize("function", list(public_functions()), ids=lambda each: each.__qualname__)
def test_the_example_in_a_docstring(function):
    loans = pd.DataFrame(
        {
            "id": ["a", "b", "c", "d"],
            "income": [20, 40, 50, 90],
            "region": ["north", "north", "east", "south"],
            "decision": ["declined", "declined", "approved", "approved"],
            "label": ["defaulted", None, "repaid", "repaid"],
        }
    )
    index = kd.build_index(loans, "loans.zarr", targets="decision", metadata=["region"])
    names = {"kd": kd, "np": np, "pd": pd, "Path": Path, "loans": loans, "index": index}
    test = doctest.DocTestParser().get_doctest(function.__doc__, names, function.__name__, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert outcome.attempted > outcome.failed == 0
    if inspect.isfunction(function) and inspect.signature(function).return_annotation is not None:
        assert "Returns:" in function.__doc__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
