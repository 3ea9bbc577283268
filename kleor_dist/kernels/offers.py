"""What becomes of a case that survives the screen: exact distances, and a place among the best."""

from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import inlined
from kleor_dist.kernels.distances import distance
from kleor_dist.kernels.seam import ANCHOR, BALL, Best, Sweep


@inlined
def eligible_row(sweep: Sweep, probe: int, position: int) -> int:
    """The case's row, or -1 if its shard has left or the probe excludes it."""
    first_row = sweep.first_rows[sweep.cases.shards[position]]
    row = first_row + sweep.cases.offsets[position]
    return -1 if first_row < 0 or row == sweep.excluded[probe] else row


@inlined
def exact_distance(sweep: Sweep, side: int, probe: int, position: int) -> float:
    return distance(
        sweep.metric,
        sweep.cases.features[position],
        sweep.cases.norms[position],
        sweep.probes.features[side][probe],
        sweep.probes.norms[side, probe],
    )


@inlined
def in_ball(sweep: Sweep, probe: int, position: int) -> bool:
    limits = sweep.probes.limits
    return len(limits) == 1 or exact_distance(sweep, BALL, probe, position) < limits[BALL, probe]


@inlined
def improves(sweep: Sweep, probe: int, measured: float, row: int) -> bool:
    return measured <= sweep.probes.limits[ANCHOR, probe] and _precedes(
        measured, row, sweep.best.distances[probe, 0], sweep.best.rows[probe, 0]
    )


@inlined
def admit(sweep: Sweep, probe: int, measured: float, row: int, position: int) -> None:
    """Put a case in place of the probe's worst, and tighten the probe's limit."""
    _replace_worst(sweep.best, probe, measured, row, position)
    probes, worst = sweep.probes, sweep.best.distances[probe, 0]
    if worst < probes.limits[ANCHOR, probe]:
        slack = probes.slacks[ANCHOR, probe]
        probes.limits[ANCHOR, probe] = worst
        probes.reaches[ANCHOR, probe] = bounds.reach(sweep.metric, worst, sweep.scale, slack)


@inlined
def _precedes(measured: float, row: int, other_measured: float, other_row: int) -> bool:
    return measured < other_measured or (measured == other_measured and row < other_row)


@inlined
def _replace_worst(best: Best, probe: int, measured: float, row: int, position: int) -> None:
    distances, rows, positions = best.distances[probe], best.rows[probe], best.positions[probe]
    hole, child = 0, 1
    while child < len(rows):
        sibling = min(child + 1, len(rows) - 1)
        if _precedes(distances[child], rows[child], distances[sibling], rows[sibling]):
            child = sibling
        if not _precedes(measured, row, distances[child], rows[child]):
            break
        distances[hole], rows[hole], positions[hole] = (
            distances[child],
            rows[child],
            positions[child],
        )
        hole, child = child, 2 * child + 1
    distances[hole], rows[hole], positions[hole] = measured, row, position
