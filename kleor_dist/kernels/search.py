"""The one search: a question put to a partition, on any device."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels import bounds
from kleor_dist.kernels.candidates import Candidates, Question, Work
from kleor_dist.kernels.distances import norms_for, paired_distances
from kleor_dist.kernels.partition import Partition
from kleor_dist.kernels.seam import ANCHOR, Best, Device, Probes, Sweep, Visits
from kleor_dist.kernels.sketches import sketch


class Searchable(NamedTuple):
    """A partition as one version of an index sees it."""

    partition: Partition
    metric: int
    first_rows: np.ndarray
    before_reading: Callable[[np.ndarray], None]  # given the cells whose exact rows may be read


def search(
    device: Device, target: Searchable, question: Question, limits: np.ndarray
) -> Candidates:
    """Answer from one partition, leaving out cases further from their anchor than `limits`."""
    sweep = _start_sweep(target, question, limits)
    classes = _class_numbers(target.partition.class_keys, question.classes)
    floors = device.cell_floors(sweep, classes, question.same_class)
    cell_count, count = floors.shape
    flat_floors = floors.reshape(-1)

    def visit(pairs: np.ndarray) -> None:
        starts = np.searchsorted(pairs, np.arange(cell_count + 1) * count)
        target.before_reading(np.flatnonzero(np.diff(starts)))
        device.scan(sweep, Visits(starts, pairs, flat_floors))

    # Each probe's nearest cell first: what it finds there rules out most of the others.
    nearest = floors.argmin(axis=0) * count + np.arange(count)
    visit(np.sort(nearest[np.isfinite(flat_floors[nearest])]))
    flat_floors[nearest] = np.inf
    visit(np.flatnonzero(floors <= (sweep.probes.reaches[ANCHOR] ** 2).astype(np.float32)))
    return _finish(sweep, question)


def _class_numbers(class_keys: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each class's number in the partition, or -1 if it has no case there."""
    numbers = np.minimum(np.searchsorted(class_keys, classes), len(class_keys) - 1)
    return np.where(class_keys[numbers] == classes, numbers, -1)


def _start_sweep(target: Searchable, question: Question, limits: np.ndarray) -> Sweep:
    partition, metric = target.partition, target.metric
    sides, side_limits = [question.anchors], [limits]
    if question.queries is not None and question.radii is not None:
        sides.append(question.queries)
        side_limits.append(question.radii)
    dtype = np.result_type(partition.cases.features, *sides)
    sides = [read_only(side.astype(dtype, copy=False)) for side in sides]
    norms = np.stack([norms_for(metric, side) for side in sides])
    sketches = [sketch(partition.basis, metric, *side) for side in zip(sides, norms, strict=True)]
    points, slacks = (np.stack(field) for field in zip(*sketches, strict=True))
    scale, limits = float(partition.basis.scale), np.stack(side_limits)
    reaches = bounds.reach(metric, limits, scale, slacks)

    shape = len(question.anchors), question.k
    return Sweep(
        metric,
        scale,
        partition.cells,
        partition.codes,
        partition.cases,
        read_only(target.first_rows),
        read_only(question.excluded),
        Probes((sides[0], sides[-1]), norms, points, slacks, limits, reaches),
        Best(np.full(shape, np.inf), np.full(shape, -1), np.zeros(shape, np.int64)),
        np.zeros(len(Work._fields), np.int64),
    )


def _finish(sweep: Sweep, question: Question) -> Candidates:
    order = np.lexsort((sweep.best.rows, sweep.best.distances))
    distances, rows, positions = (np.take_along_axis(heap, order, 1) for heap in sweep.best)
    found = rows >= 0
    exact = sweep.cases.features
    width = exact.shape[1] if question.with_features else 0
    features = np.zeros((*rows.shape, width), exact.dtype)
    features[found] = exact[positions[found], :width]
    query_distances = distances.copy()
    if question.queries is not None:
        queries = question.queries[np.nonzero(found)[0]]
        query_distances[found] = paired_distances(sweep.metric, exact[positions[found]], queries)
    return Candidates(rows, distances, query_distances, features, Work(*sweep.work.tolist()))
