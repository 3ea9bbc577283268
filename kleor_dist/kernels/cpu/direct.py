"""The direct scan, for what sketches cannot screen: cells meet probes in the features' own type.

It serves Manhattan and Chebyshev distance, Attr-Sim, and queries far from all cases.
"""

from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import aligned_empty, read_only
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.cpu import sums
from kleor_dist.kernels.cpu.prefetch_queue import measure
from kleor_dist.kernels.cpu.slots import screening_side
from kleor_dist.kernels.cpu.sums import LANES, ROWS
from kleor_dist.kernels.cpu.vectors import lowest_bit
from kleor_dist.kernels.device import ANCHOR, SCREENED, Sweep, Visits
from kleor_dist.kernels.metrics import CHEBYSHEV, COSINE, MANHATTAN


class _Lanes(NamedTuple):
    probes: np.ndarray
    sides: np.ndarray
    values: np.ndarray  # (numeric features, 2, LANES) the probes, or Attr-Sim's intervals
    limits: np.ndarray
    units: np.ndarray  # (ROWS, features) cases as unit vectors


def scan_directly(sweep: Sweep, visits: Visits) -> None:
    nuns, queries = sweep.probes.features
    sources = bounds.nearer_interval(queries, nuns) if sweep.counting else (nuns, queries)
    width = nuns.shape[1] - sweep.metric.categories
    lanes = _Lanes(
        np.zeros(LANES, np.int64),
        np.zeros(LANES, np.int64),
        aligned_empty((nuns.shape[1] if sweep.counting else width, 2, LANES), nuns.dtype),
        np.empty(LANES, nuns.dtype),
        np.empty((ROWS, width), nuns.dtype),
    )
    lanes.values[:] = 0
    _scan_cells(sweep, visits, (read_only(sources[0]), read_only(sources[1])), lanes)


@kernel
def _scan_cells(
    sweep: Sweep, visits: Visits, sources: tuple[np.ndarray, np.ndarray], lanes: _Lanes
) -> None:
    reaches = sweep.probes.reaches
    for cell in range(len(sweep.cells.classes)):
        visit, stop = visits.starts[cell], visits.starts[cell + 1]
        while visit < stop:
            filled = 0
            while filled < LANES and visit < stop:
                pair = visits.pairs[visit]
                probe = pair - cell * reaches.shape[1]
                visit += 1
                if visits.floors[pair] <= reaches[ANCHOR, probe] ** 2:
                    _load(sweep, sources, probe, lanes, filled)
                    filled += 1
            if filled:
                lanes.limits[filled:] = -np.inf
                _scan_cell(sweep, cell, lanes)
                rows = sweep.cells.starts[cell + 1] - sweep.cells.starts[cell]
                sweep.work[SCREENED] += filled * rows


@inlined
def _load(
    sweep: Sweep, sources: tuple[np.ndarray, np.ndarray], probe: int, lanes: _Lanes, lane: int
) -> None:
    side = screening_side(sweep, probe)
    lanes.probes[lane], lanes.sides[lane] = probe, side
    if sweep.counting:
        for i in range(len(lanes.values)):
            lanes.values[i, 0, lane] = sources[0][probe, i]
            lanes.values[i, 1, lane] = sources[1][probe, i]
    else:
        values, scale = sources[side][probe], 1 / (sweep.probes.norms[side][probe] or 1.0)
        for i in range(len(lanes.values)):
            lanes.values[i, 0, lane] = values[i] * scale
    _set_limit(sweep, lanes, lane)


@inlined
def _set_limit(sweep: Sweep, lanes: _Lanes, lane: int) -> None:
    probe = lanes.probes[lane]
    if sweep.counting:
        lanes.limits[lane] = -max(1, sweep.best.counts[probe, 0])
    else:
        limit = sweep.probes.limits[lanes.sides[lane], probe]
        lanes.limits[lane] = bounds.total_limit(sweep.metric, limit, len(lanes.values))


@inlined
def _scan_cell(sweep: Sweep, cell: int, lanes: _Lanes) -> None:
    stop = sweep.cells.starts[cell + 1]
    for first in range(sweep.cells.starts[cell], stop, ROWS):
        masks = _block(sweep, first, stop, lanes)
        for row in range(min(ROWS, stop - first)):
            mask = masks[row]
            while mask:
                lane = lowest_bit(mask)
                mask &= mask - np.uint64(1)
                measure(sweep, lanes.probes[lane], first + row)
                _set_limit(sweep, lanes, lane)


@inlined
def _block(sweep: Sweep, first: int, stop: int, lanes: _Lanes) -> Any:
    features, power = sweep.cases.features, sweep.metric.power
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
