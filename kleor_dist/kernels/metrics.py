"""What a search measures by: a distance, and for a table the scale of each column."""

from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import read_only

# The rows of `Metric.columns`. They share one array, as each array adds to every kernel call.
LOW, RANGE, WEIGHT, HAS_MISSING, SKETCH_LOW, SKETCH_RANGE = range(6)


class Metric(NamedTuple):
    """A table's features are its raw values, with NaN for a missing one, and numbers first."""

    power: float  # see `distance_names.py`
    columns: np.ndarray = read_only(np.empty((6, 0)))  # (6, features) for a table
    categories: int = 0  # The last features are codes, which match or differ.
    in_range: bool = False  # Every case's numbers lie from LOW to LOW + RANGE.
    growth: float = (
        1.0  # The most times that RANGE exceeds SKETCH_RANGE, as it may after an append.
    )

    @property
    def is_table(self) -> bool:
        return self.columns.size > 0

    def scaled(self, features: np.ndarray) -> np.ndarray:
        """With a table's numbers in units of their range, times their weight."""
        if not self.is_table:
            return features
        count = features.shape[1] - self.categories
        lows, ranges, weights = self.columns[[LOW, RANGE, WEIGHT], :count]
        return np.hstack([(features[:, :count] - lows) / ranges * weights, features[:, count:]])

    def unscaled(self, scaled: np.ndarray) -> np.ndarray:
        """The inverse, to within rounding. A column that counts for nothing comes back as LOW."""
        count = scaled.shape[1] - self.categories
        lows, ranges, weights = self.columns[[LOW, RANGE, WEIGHT], :count]
        counts = np.isfinite(ranges) & (weights > 0)
        factors = np.divide(ranges, weights, out=np.zeros(count), where=counts)
        return np.hstack([scaled[:, :count] * factors + lows, scaled[:, count:]])
