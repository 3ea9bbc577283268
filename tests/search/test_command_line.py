import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.data import save_shards
from tests.oracle import brute_force
from tests.search.strategies import METHODS


@pytest.fixture
def explain(kleor, tmp_path, store, data):
    """Index by Minkowski distance, and give the result table's columns for some options."""
    kleor("index", save_shards(tmp_path / "shards", data, 3), store, "--distance", "3")
    queries, out = tmp_path / "queries.npz", tmp_path / "out.parquet"
    np.savez(queries, inputs=data.queries, targets=data.targets, rival=(data.targets + 1) % 3)

    def explain(*options):
        kleor("explain", store, queries, "--out", out, *options)
        return pq.read_table(out).to_pydict()

    return explain


def assert_rows(table, expected):
    assert [-1 if row is None else row for row in table["row"]] == expected.rows[:, 0].tolist()
    assert [-1 if row is None else row for row in table["nun_row"]] == expected.nun_rows.tolist()


@pytest.mark.parametrize("method", METHODS)
def test_each_method(explain, data, method):
    assert_rows(explain("--method", method), brute_force(*data, method=method, distance=3))


def test_against_one_class_or_a_column(explain, data, tmp_path):
    rivals = (data.targets + 1) % 3
    assert_rows(
        explain("--against-column", "rival"), brute_force(*data, distance=3, against=rivals)
    )
    np.save(tmp_path / "zeros.npy", zeros := data.targets * 0)
    expected = brute_force(*data[:3], zeros, distance=3, against=2)
    assert_rows(explain("--against", "2", "--target", tmp_path / "zeros.npy"), expected)


def test_info_names_the_distance_and_the_device(explain, kleor, store):
    info = json.loads(kleor("info", store, "--json"))
    assert (info["distance"], info["projected_on"], info["rows"]) == ("minkowski-3", ["cpu"], 2000)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kleor_dist", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "explain" in run.stdout
    assert "numpy" not in run.stderr
