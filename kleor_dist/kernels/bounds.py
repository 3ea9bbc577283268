"""The margins that make discarding a row safe. The steps are those of docs/exactness.md."""

import math

import numpy as np

from kleor_dist.kernels.compiling import inlined
from kleor_dist.kernels.distance_names import COSINE, EUCLIDEAN
from kleor_dist.kernels.metrics import Metric

MAX_SKETCH_WIDTH = 8192

FLOAT64_MARGIN = 2.0**-30  # Relative; covers a sum of limits.MAX_WIDTH terms.
FLOAT32_MARGIN = 2.0**-13  # Relative; covers a sum of MAX_SKETCH_WIDTH terms in 16 lanes.
FLOAT32_ROUNDING = 2.0**-24
FLOAT64_UNDERFLOW = 2.0**-500
FLOAT32_UNDERFLOW = 2.0**-40
UNIT_VECTOR_ERROR = 2.0**-48
FARTHEST_SKETCH = 2.0**30  # Beyond this, squares could overflow float32.
LONGEST_REACH = 8 * FARTHEST_SKETCH
UNPLACED = 2 * FARTHEST_SKETCH  # The slack of a sketch that is put at the origin instead.
SCALING_ERROR = 2.0**-50  # Relative; covers putting a table's number in units of its range.


@inlined
def widened(metric: Metric, limit: float) -> float:
    """Step 1: the true radius that holds every case whose computed distance is within `limit`."""
    if metric.power == COSINE:
        return math.sqrt(2 * limit) * (1 + FLOAT64_MARGIN) + UNIT_VECTOR_ERROR
    return limit * (1 + FLOAT64_MARGIN) + FLOAT64_UNDERFLOW


def stretch(metric: Metric, width: int) -> float:
    """Step 1: the furthest apart that the points of two rows lie, if their distance is 1."""
    length = math.pow(width, 1 / 2 - 1 / metric.power) if metric.power > EUCLIDEAN else 1.0
    return length * metric.growth * (1 + FLOAT64_MARGIN)


def sketch_error(axes: np.ndarray) -> float:
    """Step 2: how far a computed sketch can lie from the ideal one, as a share of its length."""
    count, width = axes.shape
    skew = float(np.linalg.norm(axes @ axes.T - np.eye(count)))
    return 3 * math.sqrt(skew + (width + 8) * count * 2.0**-52) + 2.0**-22


@inlined
def reach(metric: Metric, limit: float, known_gap: float, scale: float, slack: float) -> float:
    """Steps 2 and 12: how far from a probe's sketch a case within `limit` can lie; -1 if none is.

    Every case that is still to be seen lies `known_gap` away, in columns that no sketch has.
    """
    radius = widened(metric, limit)
    if known_gap >= radius:
        return -1.0
    if known_gap and metric.power == EUCLIDEAN:
        radius = math.sqrt(radius - known_gap) * math.sqrt(radius + known_gap)
    else:
        radius -= known_gap
    return min(radius * scale + slack, LONGEST_REACH) * (1 + FLOAT32_MARGIN)


@inlined
def head_error(missed_square: float, step: float, code_error: float) -> float:
    """Step 14: how far a case's ideal head can lie from its grid point."""
    return ((math.sqrt(missed_square) + 2.0**-10) * step + code_error) * (1 + FLOAT32_MARGIN)


@inlined
def head_threshold(steps: float, probe_square: float, missed_square: float, finer: int) -> int:
    """Step 14: the lowest total of a case whose grid point is so many steps from the probe."""
    apart = min(steps + math.sqrt(missed_square) + 2.0**-10, 2.0**14)
    return math.floor((probe_square - apart * apart) * (finer / 2))


@inlined
def rounding_error(square: float, error_square: float) -> float:
    """Step 4: the most that int8 codes can miss a vector by, given their measured error."""
    measured = math.sqrt(error_square) * (1 + FLOAT32_MARGIN)
    return measured + 2.0**-20 * math.sqrt(square) + FLOAT32_UNDERFLOW


@inlined
def score_limit(
    radius: float, probe_square: float, probe_error: float, case_length: float, case_error: float
) -> float:
    """Step 5: the highest score of a case within `radius`. It grows with the case's terms."""
    allowed = (radius + case_error) ** 2 + 2 * probe_error * case_length
    return allowed * (1 + FLOAT32_MARGIN) - probe_square * (1 - FLOAT32_MARGIN)


@inlined
def manhattan_error(missed: float, step: float, width: int) -> float:
    """Step 13: as `rounding_error`, summed over the axes."""
    return missed * (1 + FLOAT32_MARGIN) + width * (step * FLOAT32_MARGIN + FLOAT32_UNDERFLOW)


@inlined
def manhattan_score_limit(radius: float, probe_sum: float, errors: float) -> float:
    """Step 13: as `score_limit`, for sums of gaps. The longest reach does not span all of those."""
    allowed = radius + errors if radius < LONGEST_REACH else math.inf
    return allowed * (1 + FLOAT32_MARGIN) - probe_sum * (1 - FLOAT32_MARGIN)


@inlined
def total_limit(metric: Metric, limit: float, width: int) -> float:
    """Step 7: the highest float32 sum of squares, sum of gaps or peak gap within `limit`."""
    radius = widened(metric, limit) + (4 * FLOAT32_ROUNDING if metric.power == COSINE else 0.0)
    total = radius * radius if metric.power in (EUCLIDEAN, COSINE) else radius
    total = total * (1 + 2 * (width + 4) * FLOAT32_ROUNDING) + 2.0**-120
    return total if total < 2.0**120 else math.inf


def nearer_interval(queries: np.ndarray, nuns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Step 8: open intervals that hold every value nearer the query than the NUN's is."""
    exact = queries.astype(np.float64)
    steps = exact - nuns
    with np.errstate(over="ignore"):
        mirrors = (exact + steps).astype(nuns.dtype)
        margins = (np.abs(exact) + np.abs(steps)) * 4 * FLOAT32_ROUNDING + 2.0**-140
        beyond = (exact + steps + np.copysign(margins, steps)).astype(nuns.dtype)
    mirrors = np.where(np.abs(mirrors - exact) < np.abs(steps), beyond, mirrors)
    return np.minimum(nuns, mirrors), np.maximum(nuns, mirrors)
