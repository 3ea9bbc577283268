"""A plain float64 brute force. It shares no code with the product."""

from typing import NamedTuple

import numpy as np
from numpy.testing import assert_array_equal


class Expected(NamedTuple):
    rows: np.ndarray
    distances: np.ndarray
    dist_to_nuns: np.ndarray
    nun_rows: np.ndarray
    nun_distances: np.ndarray


def left_to_right_sum(terms):
    return np.cumsum(terms, axis=-1)[..., -1]


def measure(cases, point, distance):
    if distance == "euclidean":
        return np.sqrt(left_to_right_sum((cases - point) ** 2))
    assert distance == "cosine"
    lengths = np.sqrt(left_to_right_sum(cases**2))
    length = np.sqrt(left_to_right_sum(point**2))
    with np.errstate(invalid="ignore"):
        halves = left_to_right_sum((cases / lengths[:, None] - point / length) ** 2) / 2
    return np.where((lengths == 0) | (length == 0), 1.0, halves)


def ranked(distances, eligible):
    rows = np.flatnonzero(eligible)
    return rows[np.argsort(distances[rows], kind="stable")]


def brute_force(
    cases, classes, queries, targets, k=1, method="global-sim", distance="euclidean", exclude=None
):
    cases = np.asarray(cases, np.float64).reshape(len(cases), -1)
    queries = np.asarray(queries, np.float64).reshape(len(queries), -1)
    classes, count = np.asarray(classes), len(queries)
    out = Expected(
        np.full((count, k), -1),
        np.full((count, k), np.inf),
        np.full((count, k), np.inf),
        np.full(count, -1),
        np.full(count, np.inf),
    )
    for i, query in enumerate(queries):
        allowed = np.arange(len(cases)) != (-1 if exclude is None else exclude[i])
        like = allowed & (classes == targets[i])
        to_query = measure(cases, query, distance)
        nun = ranked(to_query, allowed & ~like)[0]
        to_nun = measure(cases, cases[nun], distance)
        if method == "global-sim":
            like &= to_query < to_query[nun]
        rows = ranked(to_nun, like)[:k]
        out.nun_rows[i], out.nun_distances[i] = nun, to_query[nun]
        out.rows[i, : len(rows)] = rows
        out.distances[i, : len(rows)] = to_query[rows]
        out.dist_to_nuns[i, : len(rows)] = to_nun[rows]
    return out


def assert_same(result, expected, queries=slice(None)):
    """Rows and distances must be equal to the last bit."""
    for field in ("nun_rows", "nun_distances", "rows", "distances", "dist_to_nuns"):
        assert_array_equal(getattr(result, field)[queries], getattr(expected, field), err_msg=field)
