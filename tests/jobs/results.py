"""Job and query files in, and result files checked against the oracle."""

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from tests.data import save_shards
from tests.oracle import brute_force


def save_queries(folder, data, count):
    folder.mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(data.queries)), count)):
        np.savez(folder / f"q{number}.npz", inputs=data.queries[rows], targets=data.targets[rows])
    return folder


def read_results(path):
    if path.suffix == ".csv":
        return pd.read_csv(path, engine="pyarrow")
    if path.suffix == ".jsonl":
        return pd.read_json(path, lines=True, precise_float=True)
    return pd.read_parquet(path)


def assert_results(path, data, **options):
    """The file has the oracle's answers to the last bit, and a line for every query."""
    table, expected = read_results(path), brute_force(*data, **options)
    found = expected.rows >= 0
    lines = found.copy()
    lines[:, 0] = True
    queries = np.nonzero(lines)[0]
    assert_array_equal(table["query"], queries)
    assert_array_equal(table["row"].fillna(-1), expected.rows[lines])
    assert_array_equal(table["distance"].fillna(np.inf), expected.distances[lines])
    assert_array_equal(table["dist_to_nun"].fillna(np.inf), expected.dist_to_nuns[lines])
    assert_array_equal(table["nun_row"], expected.nun_rows[queries])
    assert_array_equal(table["nun_distance"], expected.nun_distances[queries])
    return table


BOTH_STEPS = """
store = "cases.zarr"
[index]
source = "cases"
[explain]
queries = "queries"
out = "out.parquet"
k = 3
"""


def write_job(folder, data, text=BOTH_STEPS):
    """A job file, beside the cases and queries that `BOTH_STEPS` names."""
    folder.mkdir(exist_ok=True)
    save_shards(folder / "cases", data, 4)
    save_queries(folder / "queries", data, 2)
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"
