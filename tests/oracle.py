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


class Table(NamedTuple):
    """Of each column. A table's features are its raw values, with NaN for a missing one."""

    lows: np.ndarray
    ranges: np.ndarray  # infinite for a constant column
    weights: np.ndarray
    is_category: np.ndarray

    def scaled(self, rows):
        return np.where(self.is_category, rows, (rows - self.lows) / self.ranges * self.weights)

    def axes(self, rows):
        """For cosine: each column's number, and then whether it is missing."""
        missing = np.isnan(rows)
        pairs = np.stack([np.where(missing, 0, self.scaled(rows)), missing * self.weights], axis=-1)
        return pairs.reshape(*rows.shape[:-1], -1)


def gaps(cases, point, table=None):
    if table is None:
        return np.abs(cases - point)
    apart = np.where(table.is_category, cases != point, np.abs(cases - point) / table.ranges)
    either, both = np.isnan(cases) | np.isnan(point), np.isnan(cases) & np.isnan(point)
    return np.where(either, ~both, apart) * table.weights


def measure(cases, point, distance, table=None):
    if callable(distance):
        cases, point = (cases, point) if table is None else map(table.scaled, (cases, point))
        return distance(point[None], cases)
    if distance == "cosine":
        cases, point = (cases, point) if table is None else map(table.axes, (cases, point))
        lengths = np.sqrt(left_to_right_sum(cases**2))
        length = np.sqrt(left_to_right_sum(point**2))
        with np.errstate(invalid="ignore"):
            halves = left_to_right_sum((cases / lengths[:, None] - point / length) ** 2) / 2
        return np.where((lengths == 0) | (length == 0), 1.0, halves)
    apart = gaps(cases, point, table)
    if distance == "euclidean":
        return np.sqrt(left_to_right_sum(apart**2))
    if distance == "manhattan":
        return left_to_right_sum(apart)
    return apart.max(axis=1) if distance == "chebyshev" else minkowski(apart, distance)


def minkowski(apart, power):
    def norms(values):  # `float_power` is the C library's `pow`; `**` may be a vectorised one.
        sums = left_to_right_sum(np.float_power(values, power))
        return sums, np.float_power(sums, 1 / power)

    peaks = apart.max(axis=1)
    with np.errstate(over="ignore"):
        sums, lengths = norms(apart)
    unsafe = (peaks > 0) & ~((sums >= 2.0**-900) & (sums < np.inf))
    lengths[unsafe] = peaks[unsafe] * norms(apart[unsafe] / peaks[unsafe, None])[1]
    return lengths


def ranked(distances, eligible):
    rows = np.flatnonzero(eligible)
    return rows[np.argsort(distances[rows], kind="stable")]


def brute_force(
    cases,
    classes,
    queries,
    targets,
    k=1,
    method="global-sim",
    distance="euclidean",
    exclude=None,
    against=None,
    table=None,
    permitted=None,
):
    """`permitted` has a flag for each query and case."""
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
        allowed &= True if permitted is None else permitted[i]
        like = allowed & (classes == targets[i])
        unlike = ~like if against is None else classes == np.broadcast_to(against, count)[i]
        to_query = measure(cases, query, distance, table)
        rows = ranked(to_query, allowed if method == "similar" else allowed & unlike)[:k]
        if method != "similar" and len(rows):
            out.nun_rows[i], out.nun_distances[i] = rows[0], to_query[rows[0]]
        if method not in ("similar", "counterfactual") and len(rows):
            nun = cases[rows[0]]
            to_nun = measure(cases, nun, distance, table)
            if method == "global-sim":
                like &= to_query < to_query[rows[0]]
            rows = ranked(to_nun, like)
            if method == "attr-sim":
                nearer = gaps(cases[rows], query, table) < gaps(nun, query, table)
                counts = nearer.sum(axis=1)
                rows = rows[ranked(-counts, counts >= 1)]
            rows = rows[:k]
            out.dist_to_nuns[i, : len(rows)] = to_nun[rows]
        out.rows[i, : len(rows)] = rows
        out.distances[i, : len(rows)] = to_query[rows]
    return out


def assert_same(result, expected, queries=slice(None)):
    """Rows and distances must be equal to the last bit."""
    for field in ("nun_rows", "nun_distances", "rows", "distances", "dist_to_nuns"):
        assert_array_equal(getattr(result, field)[queries], getattr(expected, field), err_msg=field)


def assert_exact(audit, cases, classes, distance="euclidean", table=None):
    """Of an audit's NUNs and hits."""
    cases, classes = cases.astype(float), np.asarray(classes)
    apart = np.array([measure(cases, case, distance, table) for case in cases])
    np.fill_diagonal(apart, np.inf)
    alike = classes[:, None] == classes
    for name, eligible in (("nun", ~alike), ("hit", alike)):
        distances = np.where(eligible, apart, np.inf)
        assert_array_equal(getattr(audit, f"{name}_rows"), distances.argmin(axis=1))
        assert_array_equal(getattr(audit, f"{name}_distances"), distances.min(axis=1))
