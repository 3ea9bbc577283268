"""The one search: a question put to partitions, on any device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kleor_dist.arrays import even_spans, spans
from kleor_dist.kernels import bounds, top_k
from kleor_dist.kernels.candidates import Candidates, Question, Work, join
from kleor_dist.kernels.device import (
    ANCHOR,
    Best,
    BoxFilter,
    Device,
    PartitionRef,
    Probes,
    Sweep,
    Visits,
)
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import BOX_WIDTH, Partition
from kleor_dist.kernels.sketches import norms_for, sketch


def search(
    device: Device, metric: Metric, refs: Sequence[PartitionRef], question: Question
) -> Candidates:
    """The question's features must be of a type that holds the cases' too."""
    count = len(question.anchors)
    # Side by side, the probes of a class are ruled in or out together.
    order = np.arange(count) if question.classes is None else np.argsort(question.classes)
    while True:
        try:
            found = _Search(device, metric, question.about(order)).through(refs)
            return found.about(np.argsort(order))
        except MemoryError:
            if not (retry := device.make_room()) and count == 1:
                raise
        if not retry:
            halves = [question.about(half) for half in even_spans(count, 2)]
            return join([search(device, metric, refs, half) for half in halves])


class _Search:
    """A question on a device. What one partition finds limits the search of the next."""

    def __init__(self, device: Device, metric: Metric, question: Question) -> None:
        metric = metric._replace(columns=device.upload(metric.columns))
        self._device, self._metric, self._question = device, metric, question
        given = [question.anchors] + ([] if question.queries is None else [question.queries])
        self._sides = [device.upload(side) for side in given]
        self._norms = [norms_for(device, metric, side) for side in self._sides]
        self._excluded = device.upload(question.excluded)

        xp, (count, width), k = device.xp, question.anchors.shape, question.k
        self._limits = [xp.full(count, np.inf)]
        if question.radii is not None:
            self._limits.append(device.upload(question.radii))
        empty_slot = -1, np.inf, 0, np.inf, -1
        self._best = Best._make(xp.full((count, k), value) for value in empty_slot)
        shape = count, k, width * question.with_features
        self._features = xp.zeros(shape, question.anchors.dtype)
        self._work = xp.zeros(3, np.int64)

    def through(self, refs: Sequence[PartitionRef]) -> Candidates:
        device, question = self._device, self._question
        for ref, partition in device.load(refs):
            first_rows = device.upload(ref.first_rows)
            classes = device.upload(question.class_numbers(partition.class_keys))
            fitting = max(1, device.sweep_floors // len(partition.cells.classes))
            for span in spans(len(classes), min(device.sweep_probes, fitting)):
                sweep = self._start_sweep(partition, first_rows, span)
                self._visit_cells(partition, sweep, classes[span])
                finish = sweep, question.queries is not None, self._features[span]
                device.for_each(top_k.settle, sweep.best.rows.size, *finish)
        work = Work(*device.download(self._work).tolist())
        columns = map(device.download, (*self._best[:-1], self._features))
        return Candidates._make([*columns, work]).best(question.k)

    def _start_sweep(self, partition: Partition, first_rows: np.ndarray, span: slice) -> Sweep:
        device, metric = self._device, self._metric
        sides, norms = ([side[span] for side in each] for each in (self._sides, self._norms))
        limits = device.xp.stack([limit[span] for limit in self._limits])
        sketches = [
            sketch(device, partition.basis, metric, sides[side], norms[side])
            for side in range(len(limits))
        ]
        points, slacks = (device.xp.stack(field) for field in zip(*sketches, strict=True))
        reaches = device.xp.empty(limits.shape, np.float64)
        sweep = Sweep(
            metric=metric,
            scale=float(partition.basis.scale) * bounds.stretch(metric, sides[0].shape[1]),
            counting=self._question.counting,
            cells=partition.cells,
            codes=partition.codes,
            cases=partition.cases,
            first_rows=first_rows,
            excluded=self._excluded[span],
            probes=Probes(
                features=(sides[0], sides[-1]),
                norms=(norms[0], norms[-1]),
                points=points,
                slacks=slacks,
                limits=limits,
                reaches=reaches,
            ),
            best=Best._make(column[span] for column in self._best),
            work=self._work,
        )
        device.for_each(top_k.set_limits, len(sweep.excluded), sweep)
        return sweep

    def _visit_cells(self, partition: Partition, sweep: Sweep, classes: np.ndarray) -> None:
        device, xp = self._device, self._device.xp
        cell_count, count = len(sweep.cells.classes), len(classes)
        floors = xp.empty((cell_count, count), np.float32)
        flat_floors = floors.reshape(-1)

        def limits() -> Any:
            return (sweep.probes.reaches**2).astype(np.float32)

        def visit(pairs: np.ndarray) -> None:
            starts = xp.searchsorted(pairs, xp.arange(cell_count + 1) * count)
            if partition.check_cells:
                partition.check_cells(np.flatnonzero(np.diff(starts)))
            device.scan(sweep, Visits(starts, pairs, flat_floors))

        leading = xp.ascontiguousarray(sweep.probes.points[:, :, :BOX_WIDTH].transpose(0, 2, 1))
        same_class = self._question.same_class
        box_filter = BoxFilter(sweep.cells, leading, limits(), classes, same_class)
        # Each probe's nearest cell first: what it finds there rules out most of the others.
        nearest = device.fill_floors(box_filter, floors) * count + xp.arange(count)
        visit(xp.sort(nearest[flat_floors[nearest] < np.inf]))
        flat_floors[nearest] = np.inf
        visit(xp.flatnonzero(floors <= limits()[ANCHOR]))
