"""The direct scan, for what sketches cannot screen: cells meet probes in the features' own type.

It serves Chebyshev distance and Attr-Sim, and stands in for `full_codes.py` until those pay.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import aligned_empty, read_only
from kleor_dist.kernels import bounds, top_k
from kleor_dist.kernels.compiling import called, inlined, kernel
from kleor_dist.kernels.cpu import sums
from kleor_dist.kernels.cpu.boxes import BLOCK
from kleor_dist.kernels.cpu.eligibility import Eligibility, is_eligible
from kleor_dist.kernels.cpu.prefetch_queue import PrefetchQueue, drain, push, stints_worked
from kleor_dist.kernels.cpu.slots import screening_side
from kleor_dist.kernels.cpu.sums import LANES, ROWS
from kleor_dist.kernels.cpu.vectors import lowest_bit
from kleor_dist.kernels.cpu.visits import Visits, count_visitors
from kleor_dist.kernels.distance_names import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN
from kleor_dist.kernels.distances import is_category, is_table, table_gap
from kleor_dist.kernels.metrics import RANGE, WEIGHT, Metric
from kleor_dist.kernels.references import by_reference
from kleor_dist.kernels.sweeps import SCREENED, Sweep

_BEYOND_ANY_VALUE = 1e300


class Lanes(NamedTuple):
    probes: np.ndarray
    sides: np.ndarray
    values: np.ndarray  # (features, slots, LANES) the probes, or Attr-Sim's intervals
    limits: np.ndarray
    units: np.ndarray  # (ROWS, features) cases as unit vectors
    sources: tuple[np.ndarray, np.ndarray]  # of `values`: by side, or the intervals' two ends


def new_lanes(sweep: Sweep) -> Lanes:
    nuns, queries = sweep.probes.features
    first, second = bounds.nearer_interval(queries, nuns) if sweep.counting else (nuns, queries)
    width, slots = nuns.shape[1], sums.TABLE_SLOTS if sweep.metric.is_table else sums.SLOTS
    lanes = Lanes(
        probes=np.zeros(LANES, np.int64),
        sides=np.zeros(LANES, np.int64),
        values=aligned_empty((width, slots, LANES), nuns.dtype),
        limits=np.empty(LANES, nuns.dtype),
        units=np.empty((ROWS, width), nuns.dtype),
        sources=(read_only(first), read_only(second)),
    )
    lanes.values[:] = 0
    return lanes


@kernel
def scan_cells(start: int, sweep: Sweep, visits: Visits, queue: PrefetchQueue, lanes: Lanes) -> int:
    """For a stint; gives the cell to go on from."""
    sweep, visits, queue, lanes = by_reference((sweep, visits, queue, lanes))
    cell, until = start, stints_worked(sweep) + 1
    while cell < len(sweep.cells.classes) and stints_worked(sweep) < until:
        visitors = visits.visitors[cell % BLOCK, : count_visitors(visits, cell, start)]
        count = top_k.keep_unsettled(sweep, cell, visitors)
        for first in range(0, count, LANES):
            lanes.limits[:] = -np.inf
            for lane in range(min(LANES, count - first)):
                _load(sweep, visitors[first + lane], lanes, lane)
            _scan_cell(sweep, visits.eligibility, cell, queue, lanes)
        sweep.work[SCREENED] += count * (sweep.cells.starts[cell + 1] - sweep.cells.starts[cell])
        cell += 1
    return cell


@inlined
def _load(sweep: Sweep, probe: int, lanes: Lanes, lane: int) -> None:
    side, sources = screening_side(sweep.probes, probe), lanes.sources
    lanes.probes[lane], lanes.sides[lane] = probe, side
    if sweep.counting:
        for i in range(len(lanes.values)):
            lanes.values[i, 0, lane] = sources[0][probe, i]
            lanes.values[i, 1, lane] = sources[1][probe, i]
    else:
        values, scale = sources[side][probe], 1 / (sweep.probes.norms[side][probe] or 1.0)
        for i in range(len(lanes.values)):
            lanes.values[i, 0, lane] = values[i] * scale
    if is_table(sweep.metric):
        nun, query = sweep.probes.features[0][probe], sweep.probes.features[1][probe]
        for i in range(len(lanes.values)):
            if sweep.counting:
                _fit_interval(sweep.metric, i, nun[i], query[i], lanes.values[i, :, lane])
            else:
                _fit_gap(sweep.metric, i, lanes.values[i, :, lane])
    _set_limit(sweep, lanes, lane)


@called
def _fit_gap(metric: Metric, column: int, slots: np.ndarray) -> None:
    """Beside the probe's value: a factor, a cap on the gap, and the gap to a missing value."""
    weight = metric.columns[WEIGHT, column]
    if math.isnan(slots[0]):
        slots[0], slots[1], slots[2], slots[3] = _BEYOND_ANY_VALUE, 1.0, weight, 0.0
    elif is_category(metric, column):  # Codes that differ do so by at least 1.
        slots[1], slots[2], slots[3] = weight, weight, weight
    else:
        slots[1], slots[2], slots[3] = weight / metric.columns[RANGE, column], math.inf, weight


@called
def _fit_interval(metric: Metric, column: int, nun: float, query: float, slots: np.ndarray) -> None:
    """Mend an interval that was made for two numbers, and add whether a missing value counts."""
    to_beat = table_gap(metric, nun, query, column)
    slots[2] = 1.0 if table_gap(metric, math.nan, query, column) < to_beat else 0.0
    if to_beat == 0 or math.isnan(query):
        slots[0], slots[1] = 0.0, 0.0
    elif is_category(metric, column):
        slots[0], slots[1] = query - 0.5, query + 0.5
    elif math.isnan(nun):
        slots[0], slots[1] = -math.inf, math.inf


@inlined
def _set_limit(sweep: Sweep, lanes: Lanes, lane: int) -> None:
    probe = lanes.probes[lane]
    if sweep.counting:
        lanes.limits[lane] = -max(1, sweep.best.counts[probe, 0])
    else:
        limit = sweep.probes.limits[lanes.sides[lane], probe]
        lanes.limits[lane] = bounds.total_limit(sweep.metric, limit, len(lanes.values))


@inlined
def _scan_cell(
    sweep: Sweep, eligibility: Eligibility, cell: int, queue: PrefetchQueue, lanes: Lanes
) -> None:
    stop = sweep.cells.starts[cell + 1]
    for first in range(sweep.cells.starts[cell], stop, ROWS):
        masks, measured = _block(sweep, first, stop, lanes), np.uint64(0)
        for row in range(min(ROWS, stop - first)):
            mask, measured = masks[row], measured | masks[row]
            while mask:
                probe, mask = lanes.probes[lowest_bit(mask)], mask & mask - np.uint64(1)
                if is_eligible(eligibility, probe, first + row):
                    push(sweep, queue, probe, first + row)
        if queue.length[0]:
            drain(sweep, queue)
            while measured:
                _set_limit(sweep, lanes, lowest_bit(measured))
                measured &= measured - np.uint64(1)


@inlined
def _block(sweep: Sweep, first: int, stop: int, lanes: Lanes) -> Any:
    features, power = sweep.cases.features, sweep.metric.power
    if is_table(sweep.metric):
        return _table_block(sweep, first, stop, lanes)
    if sweep.counting:
        return sums.minus_hits(features, first, stop, lanes.values, lanes.limits)
    if power == MANHATTAN:
        return sums.sum_gaps(features, first, stop, lanes.values, lanes.limits)
    if power == CHEBYSHEV:
        return sums.peak_gaps(features, first, stop, lanes.values, lanes.limits)
    if power == COSINE:
        count = min(ROWS, stop - first)
        for row in range(count):
            case, unit = features[first + row], lanes.units[row]
            scale = 1 / (sweep.cases.norms[first + row] or 1.0)
            for i in range(len(unit)):
                unit[i] = case[i] * scale
        return sums.sum_squares(lanes.units, 0, count, lanes.values, lanes.limits)
    return sums.sum_squares(features, first, stop, lanes.values, lanes.limits)


@inlined
def _table_block(sweep: Sweep, first: int, stop: int, lanes: Lanes) -> Any:
    """Never under cosine, unless counting: see `can_scan_directly`."""
    features, power = sweep.cases.features, sweep.metric.power
    if sweep.counting:
        return sums.table_minus_hits(features, first, stop, lanes.values, lanes.limits)
    if power == MANHATTAN:
        return sums.table_sum_gaps(features, first, stop, lanes.values, lanes.limits)
    if power == CHEBYSHEV:
        return sums.table_peak_gaps(features, first, stop, lanes.values, lanes.limits)
    return sums.table_sum_squares(features, first, stop, lanes.values, lanes.limits)


@inlined
def can_scan_directly(metric: Metric) -> bool:
    """Whether the direct scan has a sum for this distance."""
    if metric.power == COSINE:
        return not is_table(metric)
    return metric.power in (MANHATTAN, EUCLIDEAN, CHEBYSHEV)
