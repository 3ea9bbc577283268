"""One question on the processor. Each probe's visits are made by the cheapest pass that can."""

from collections.abc import Callable
from functools import partial

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels import bounds, top_k
from kleor_dist.kernels.basis import unsketched_columns
from kleor_dist.kernels.compiling import for_each
from kleor_dist.kernels.cpu import direct, full_codes, runs
from kleor_dist.kernels.cpu.boxes import BLOCK
from kleor_dist.kernels.cpu.eligibility import Eligibility
from kleor_dist.kernels.cpu.heads import NO_HEADS, Heads
from kleor_dist.kernels.cpu.lists import CaseList, measure_runs
from kleor_dist.kernels.cpu.open_partition import OpenPartition
from kleor_dist.kernels.cpu.prefetch_queue import new_queue
from kleor_dist.kernels.cpu.scan import new_workspace, screen_cells
from kleor_dist.kernels.cpu.sums import LANES
from kleor_dist.kernels.cpu.visits import Visits, find_nearest_cells, mark_visits
from kleor_dist.kernels.distance_names import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from kleor_dist.kernels.metrics import WEIGHT
from kleor_dist.kernels.partition import BOX_WIDTH, Basis
from kleor_dist.kernels.permits import Permits
from kleor_dist.kernels.ranking import Ranking
from kleor_dist.kernels.sketches import Sketches, empty_sketches, sketch
from kleor_dist.kernels.sweeps import Sweep
from kleor_dist.threads import stop_if_abandoned

_DIRECT_COST = 0.035  # Of scanning one case directly with every lane filled, in estimates.
_LONGEST_LIST = 2048  # Screening soon finds near cases of a commoner category.


class Sweeper:
    """Survivors go to the ranking as the sweep goes on, so its limits keep falling."""

    def __init__(self, ranking: Ranking) -> None:
        self._ranking, self._metric = ranking, ranking.metric
        self._screens = not (
            ranking.question.counting or ranking.metric.power in (MANHATTAN, CHEBYSHEV)
        )

    def start(
        self,
        partition: OpenPartition,
        first_rows: np.ndarray,
        span: slice,
        classes: np.ndarray,
        permits: Permits,
    ) -> None:
        ranking, question, count = self._ranking, self._ranking.question, len(classes)
        self._open, self._partition, self._span = partition, partition.arrays, span
        basis, cells, codes, cases, tags, *_ = self._partition
        stretch = bounds.stretch(self._metric, cases.features.shape[1])
        points, slacks = self._sketch(sketch, basis, slice(None))
        self._sweep = ranking.sweep(
            span,
            points,
            slacks,
            scale=float(basis.scale) * stretch,
            cells=cells,
            codes=codes,
            cases=cases,
            first_rows=read_only(first_rows),
        )
        surplus = question.surplus_repeats(first_rows)
        self._visits = Visits(
            tree=partition.tree,
            eligibility=Eligibility(
                tags, classes.astype(np.int32), question.same_class, surplus, permits
            ),
            leading=points[:, :, :BOX_WIDTH].copy(),
            box_limits=self._sweep.probes.box_limits,
            firsts=np.zeros(count, np.int32),
            stops=np.full(count, partition.cell_count, np.int32),
            skipped=np.full(count, -1, np.int32),
            blocks=np.empty(count, np.int64),
            visitors=np.empty((BLOCK, count), np.int32),
            counts=np.empty(BLOCK, np.int64),
        )
        self._queue = new_queue(count)
        for_each(top_k.set_limits, count, self._sweep)
        if question.same_class and len(tags.classes):
            self._look_up_pooled_classes()
        if not question.counting and (columns := unsketched_columns(self._metric, basis)):
            self._look_up_categories(columns)
        self._queue.misses[:] = 0
        self._nearest = np.full(count, -1, np.int32)
        find_nearest_cells(self._visits, self._nearest, np.empty(BLOCK, np.float32))

    def visit_nearest_cells(self) -> None:
        self._visit(self._visits._replace(firsts=self._nearest, stops=self._nearest + 1))

    def visit_other_cells(self) -> None:
        visits = self._visits._replace(skipped=self._nearest)
        if len(visits.eligibility.permits.lows):
            marks = self._checked_marks(visits, len(visits.stops))
            cost = runs.SCREEN_COST if self._screens else runs.DIRECT_COST
            arguments = self._sweep, visits, self._queue, marks, cost
            _in_stints(runs.scan_runs, len(visits.stops), *arguments)
        self._visit(visits)

    def finish(self) -> None:
        self._ranking.settle(self._sweep, self._span)
        # They would keep the partition mapped.
        del self._sweep, self._visits, self._open, self._partition

    def _sketch(
        self, make: Callable[..., Sketches], basis: Basis, probes: slice | np.ndarray
    ) -> Sketches:
        """For each side that has a limit."""
        ranking, span = self._ranking, self._span
        norms = [each[span][probes] for each in ranking.norms[: ranking.limited_sides]]
        made = empty_sketches(basis, len(norms), len(norms[0]))
        for side, own, *out in zip(ranking.sides, norms, *made, strict=False):
            make(basis, self._metric, read_only(side[span][probes]), own, Sketches(*out))
        return made

    def _look_up_pooled_classes(self) -> None:
        """No cell has such a class, so those probes then visit none."""
        partition = self._partition
        cases = self._open.pooled_classes()
        own = cases.runs_of(self._visits.eligibility.classes)
        if partition.unchecked.any():
            partition.check_cells(np.unique(partition.cells_at(cases.within(own))))
        self._measure(cases, own)

    def _look_up_categories(self, columns: list[int]) -> None:
        """Step 12: every other case then differs from the probe in that column."""
        probes, weights = self._sweep.probes, self._metric.columns[WEIGHT]
        add = np.hypot if self._metric.power == EUCLIDEAN else np.add
        known_gaps = np.zeros_like(probes.known_gaps)
        for column in columns:
            cases = self._open.categories(column)
            for side, gaps in enumerate(known_gaps):
                own = cases.runs_of(probes.features[side][:, column])
                is_rare = own[1] - own[0] <= _LONGEST_LIST
                self._measure(cases, own * is_rare)
                add(gaps, weights[column] * is_rare, out=gaps)
        probes.known_gaps[:] = known_gaps
        for_each(top_k.set_limits, known_gaps.shape[1], self._sweep)

    def _measure(self, cases: CaseList, own: np.ndarray) -> None:
        eligibility = self._visits.eligibility
        tags = eligibility.tags._replace(classes=read_only(cases.case_classes))
        arguments = self._sweep, eligibility._replace(tags=tags), self._queue, cases.positions, own
        _in_stints(measure_runs, own.shape[1], *arguments)

    def _checked_marks(self, visits: Visits, rows: int) -> np.ndarray:
        """See `mark_visits`. The cells that have a visitor pass their checksums."""
        marks = np.zeros((rows, self._partition.cell_count), bool)
        mark_visits(visits, marks)
        self._partition.check_cells(np.flatnonzero(marks.any(axis=0) & self._partition.unchecked))
        return marks

    def _visit(self, visits: Visits) -> None:
        partition, metric, sweep = self._partition, self._metric, self._sweep
        if partition.unchecked.any():
            self._checked_marks(visits, 1)
        direct_cost = np.inf
        if sweep.counting or direct.can_scan_directly(metric):
            direct_cost = _DIRECT_COST * max(1.0, LANES / len(visits.stops))
        can_recode = not sweep.counting and full_codes.can_help(metric, partition.basis)
        if self._screens:
            visits = self._screen(sweep, visits, self._open.heads(), direct_cost)
        if can_recode and (left := np.flatnonzero(visits.firsts < visits.stops)).size:
            scans = partial(self._whole_scans, visits)
            if coded := self._open.full_codes(metric, scans):
                self._queue.misses[:] = 0
                visits = self._screen(self._recoded(coded, left), visits, NO_HEADS, direct_cost)
        if (visits.firsts < visits.stops).any():
            arguments = sweep, visits, self._queue, direct.new_lanes(sweep)
            _in_stints(direct.scan_cells, partition.cell_count, *arguments)

    def _whole_scans(self, visits: Visits) -> float:
        cells = self._partition.cell_count
        return mark_visits(visits, np.zeros((1, cells), bool)) / cells

    def _screen(self, sweep: Sweep, visits: Visits, heads: Heads, next_cost: float) -> Visits:
        """Gives the visits that it left to the next pass."""
        made = visits._replace(stops=visits.stops.copy())
        sums_gaps = self._metric.power == MANHATTAN
        space = new_workspace(sweep, heads, next_cost, sums_gaps=sums_gaps)
        _in_stints(screen_cells, self._partition.cell_count, sweep, made, self._queue, space)
        return visits._replace(firsts=made.stops)

    def _recoded(self, coded: full_codes.FullCodes, chosen: np.ndarray) -> Sweep:
        """The sweep by full codes, for these probes. Their reaches then serve both sketches."""
        probes = self._sweep.probes
        own = self._sketch(full_codes.full_sketch, coded.basis, chosen)
        points = np.empty((*probes.slacks.shape, own.points.shape[2]), np.float32)
        points[:, chosen] = own.points
        probes.slacks[:, chosen] = np.maximum(probes.slacks[:, chosen], own.slacks)
        for_each(top_k.set_limits, probes.slacks.shape[1], self._sweep)
        return self._sweep._replace(
            cells=coded.cells, codes=coded.codes, probes=probes._replace(points=points)
        )


def _in_stints(work: Callable[..., int], count: int, *arguments: object) -> None:
    done = 0
    while done < count:
        stop_if_abandoned()
        done = work(done, *arguments)
