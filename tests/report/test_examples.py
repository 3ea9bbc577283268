import runpy
import sys
from pathlib import Path

import pytest

from benchmarks.workloads import FASHION

EXAMPLES = Path(__file__).parents[2] / "examples"
needs_fashion = pytest.mark.skipif(not FASHION.exists(), reason="needs dataset-fashion-mnist")


@pytest.mark.parametrize(
    ("script", "queries", "printed"),
    [
        ("mixed_table.py", 40, "A similar case that is also"),
        pytest.param("fashion_folders.py", 100, "of 300 labels", marks=needs_fashion),
    ],
)
def test_an_example_runs(script, queries, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path), "--cases", "300"])
    runpy.run_path(str(EXAMPLES / script))
    assert printed in capsys.readouterr().out
    assert (tmp_path / "report.html").read_text().count("<article") == queries
    assert "<article" in (tmp_path / "audit.html").read_text()


def test_the_demo_ends_with_a_report(kleor, tmp_path):
    assert "report.html" in kleor("demo", "--out", tmp_path).splitlines()[-1]
    assert (tmp_path / "report.html").read_text().count("data:image/png") > 600


@pytest.mark.parametrize(
    ("script", "needs", "queries", "printed"),
    [
        ("scikit_learn.py", "sklearn", 20, "would still be"),
        pytest.param("torch_digits.py", "torchvision", 20, "0/0.png", marks=pytest.mark.dev_models),
        pytest.param("text.py", "transformers", 2, "POSITIVE", marks=pytest.mark.dev_models),
    ],
)
def test_an_example_of_a_model_runs(script, needs, queries, printed, tmp_path, monkeypatch, capsys):
    pytest.importorskip(needs)
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path)])
    runpy.run_path(str(EXAMPLES / script))
    assert printed in capsys.readouterr().out
    assert (tmp_path / "report.html").read_text().count("<article") == queries
