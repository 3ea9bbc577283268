"""How rows of a table differ, in the form that people are shown them."""

import numpy as np

from kleor_dist.schema.features import to_number
from kleor_dist.schema.records import Kind, Schema

_LEAST_GAP = 1e-300  # for a column that weighs nothing, or has no range


def as_numbers(table: Schema, rows: np.ndarray) -> np.ndarray:
    """With NaN for missing. The codes of categories hold only among these rows."""
    if not rows.dtype.hasobject:
        return rows.astype(float)
    numbers = np.empty(rows.shape)
    for position, column in enumerate(table.columns):
        values = rows[..., position]
        if column.kind is Kind.NUMBER:
            numbers[..., position] = values
            continue
        listed = values.ravel().tolist()
        known = {
            value: to_number(value) if column.is_ordered or value is None else float(code)
            for code, value in enumerate(dict.fromkeys(listed))
        }
        numbers[..., position] = np.reshape([*map(known.__getitem__, listed)], values.shape)
    return numbers


def gaps_between(table: Schema, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of `as_numbers`: as a share of each column's range, times its weight; 0 only if equal."""
    ranges = np.array([c.high - c.low or np.inf if c.is_ordered else np.nan for c in table.columns])
    shares = np.abs(first - second) / ranges
    gaps = np.where(np.isnan(shares), 1, shares) * [column.weight for column in table.columns]
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.maximum(gaps, _LEAST_GAP))
