"""What becomes of a case that survives the screen: exact distances, and a place in the best k."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels import bounds, estimates
from kleor_dist.kernels.compiling import called, inlined
from kleor_dist.kernels.distance_names import EUCLIDEAN
from kleor_dist.kernels.distances import (
    distance,
    is_table,
    nearer_features,
    two_euclidean_distances,
)
from kleor_dist.kernels.sweeps import ANCHOR, QUERY, Best, Sweep


class Offer(NamedTuple):
    counted: int  # 0 for a case that has no place among the best
    distance: float
    row: int
    query_distance: float  # -1 until it is measured


@inlined
def may_improve(sweep: Sweep, probe: int, position: int) -> bool:
    """The last cheap test, on the exact rows."""
    if sweep.counting:
        return _count(sweep, probe, position) >= max(1, int(sweep.best.counts[probe, 0]))
    cases, probes = sweep.cases, sweep.probes
    if _can_only_tie(sweep, ANCHOR, probe) and _row(sweep, position) > sweep.best.rows[probe, 0]:
        return False
    for side in range(len(probes.limits) - 1, -1, -1):
        if estimates.beyond(
            sweep.metric,
            cases.features[position],
            cases.norms[position],
            probes.features[side][probe],
            probes.norms[side][probe],
            probes.limits[side, probe],
        ):
            return False
    return True


@inlined
def keep_unsettled(sweep: Sweep, cell: int, probes: np.ndarray) -> int:
    """Step 11: drop each probe that needs a lower row than any of the cell's; count the rest."""
    count, lowest = 0, -2
    for probe in probes:
        probes[count], is_settled = probe, False
        if _can_only_tie(sweep, ANCHOR, probe):
            if lowest == -2:
                lowest = 2**62
                for position in range(sweep.cells.starts[cell], sweep.cells.starts[cell + 1]):
                    lowest = min(lowest, _row(sweep, position))
            is_settled = lowest > sweep.best.rows[probe, 0]
        count += not is_settled
    return count


@inlined
def appraise(sweep: Sweep, probe: int, position: int) -> Offer:
    row = _row(sweep, position)
    if row < 0 or row == sweep.excluded[probe]:
        return Offer(0, 0.0, row, -1.0)
    count = _count(sweep, probe, position) if sweep.counting else 1
    limits = sweep.probes.limits
    if len(limits) == 1:
        return Offer(count, _distance(sweep, ANCHOR, probe, position), row, -1.0)
    to_anchor, to_query = _both_distances(sweep, probe, position)
    return Offer(count * (to_query < limits[QUERY, probe]), to_anchor, row, to_query)


@inlined
def admit(sweep: Sweep, probe: int, offer: Offer, position: int) -> None:
    """Put a case in place of the probe's worst if it is better, and tighten the probe's limit."""
    best, k = sweep.best, sweep.best.rows.shape[1]
    if offer.counted == 0 or not _precedes(offer, _offer_at(best, probe, 0)):
        return
    is_there = False  # A list may have offered it before its cell's turn came.
    for rank in range(k):
        is_there |= best.rows[probe, rank] == offer.row
    if is_there:
        return
    hole, child = 0, 1
    while child < k:
        sibling = min(child + 1, k - 1)
        if _precedes(_offer_at(best, probe, child), _offer_at(best, probe, sibling)):
            child = sibling
        worse = _offer_at(best, probe, child)
        if not _precedes(offer, worse):
            break
        _put(best, probe, hole, worse, best.positions[probe, child])
        hole, child = child, 2 * child + 1
    _put(best, probe, hole, offer, position)
    set_limits(probe, sweep)


@inlined
def consider(position: int, sweep: Sweep, probes: np.ndarray) -> None:
    admit(sweep, probes[position], appraise(sweep, probes[position], position), position)


@inlined
def set_limits(probe: int, sweep: Sweep) -> None:
    probes = sweep.probes
    if not sweep.counting:  # A case with a higher count wins at any distance.
        probes.limits[ANCHOR, probe] = sweep.best.distances[probe, 0]
    for side in range(len(probes.limits)):
        limit, slack = probes.limits[side, probe], probes.slacks[side, probe]
        reach = bounds.reach(
            sweep.metric, limit, probes.known_gaps[side, probe], sweep.scale, slack
        )
        if side == QUERY and _can_only_tie(sweep, side, probe):  # Its ball is open, so empty.
            reach = -1.0
        probes.reaches[side, probe], probes.box_limits[side, probe] = reach, reach * abs(reach)


@inlined
def settle(slot: int, sweep: Sweep, own_queries: bool, features: np.ndarray) -> None:
    """Take what else is wanted of a case among the best, before its partition goes."""
    best = sweep.best
    probe, rank = slot // best.rows.shape[1], slot % best.rows.shape[1]
    position = best.positions[probe, rank]
    if position >= 0:
        best.positions[probe, rank] = -1
        if not own_queries:
            best.query_distances[probe, rank] = best.distances[probe, rank]
        elif best.query_distances[probe, rank] < 0:
            best.query_distances[probe, rank] = _distance(sweep, QUERY, probe, position)
        for i in range(features.shape[2]):
            features[probe, rank, i] = sweep.cases.features[position, i]


@inlined
def _can_only_tie(sweep: Sweep, side: int, probe: int) -> bool:
    """No case is nearer than the limit. Under cosine, every one lies at 1 from a zero vector."""
    return bool(sweep.probes.limits[side, probe] <= (sweep.probes.norms[side][probe] == 0))


@inlined
def _row(sweep: Sweep, position: int) -> int:
    """-1 if its shard has left."""
    first_row = sweep.first_rows[sweep.cases.shards[position]]
    return -1 if first_row < 0 else int(first_row + sweep.cases.offsets[position])


@inlined
def _count(sweep: Sweep, probe: int, position: int) -> int:
    nuns, queries = sweep.probes.features
    return nearer_features(
        sweep.metric, sweep.cases.features[position], queries[probe], nuns[probe]
    )


@called
def _distance(sweep: Sweep, side: int, probe: int, position: int) -> float:
    return distance(
        sweep.metric,
        sweep.cases.features[position],
        sweep.cases.norms[position],
        sweep.probes.features[side][probe],
        sweep.probes.norms[side][probe],
    )


@inlined
def _both_distances(sweep: Sweep, probe: int, position: int) -> tuple[float, float]:
    if sweep.metric.power == EUCLIDEAN and not is_table(sweep.metric):
        anchors, queries = sweep.probes.features
        return two_euclidean_distances(
            sweep.cases.features[position], anchors[probe], queries[probe]
        )
    return _distance(sweep, ANCHOR, probe, position), _distance(sweep, QUERY, probe, position)


@inlined
def _precedes(a: Offer, b: Offer) -> bool:
    if a.counted != b.counted:
        return a.counted > b.counted
    return a.distance < b.distance or (a.distance == b.distance and a.row < b.row)


@inlined
def _offer_at(best: Best, probe: int, rank: int) -> Offer:
    at = probe, rank
    return Offer(best.counts[at], best.distances[at], best.rows[at], best.query_distances[at])


@inlined
def _put(best: Best, probe: int, rank: int, offer: Offer, position: int) -> None:
    at = probe, rank
    best.counts[at], best.distances[at], best.rows[at], best.query_distances[at] = offer
    best.positions[at] = position
