"""One question on a card. A sweep is a fixed series of launches, and waits for the card once."""

import numpy as np

from kleor_dist.kernels import bounds, sweeps
from kleor_dist.kernels.cuda import program
from kleor_dist.kernels.cuda.card import Card
from kleor_dist.kernels.cuda.partition_cache import CardPartition
from kleor_dist.kernels.cuda.pool import Pool, candidate_list
from kleor_dist.kernels.cuda.program import BLOCK_THREADS, CELL_RUN, GROUP, WARP, Arguments
from kleor_dist.kernels.device import QuestionTooLarge
from kleor_dist.kernels.embedding import embed, embedded_width
from kleor_dist.kernels.permits import Permits
from kleor_dist.kernels.ranking import Ranking

MOST_CANDIDATES = 2**23  # of one sweep
_CODED_BYTES = 2**27


class Sweeper:
    def __init__(self, card: Card, ranking: Ranking) -> None:
        self._card, self._ranking = card, ranking
        metric, question, sides = ranking.metric, ranking.question, ranking.limited_sides
        (count, width), self._dtype = question.anchors.shape, question.anchors.dtype
        limits, anchors = card.empty(count, np.uint64), card.upload(ranking.sides[0])
        self._arguments = Arguments(
            power=metric.power,
            width=width,
            is_table=metric.is_table,
            categories=metric.categories,
            columns=card.upload(metric.columns) if metric.is_table else None,
            all_probes=count,
            probe_count=count,
            sides=sides,
            k=question.k,
            counting=question.counting,
            same_class=question.same_class,
            anchors=anchors,
            queries=card.upload(ranking.sides[1]) if sides > 1 or question.counting else anchors,
            probe_norms=card.upload(np.stack(ranking.norms)),
            radii=None if question.radii is None else card.upload(question.radii),
            table_points=card.upload(_table_points(ranking)) if metric.is_table else None,
            excluded=card.upload(question.excluded.astype(np.int64)),
            limits=limits,
            bounds=card.empty((count, question.k), np.uint64),
        )
        card.launch("clear_limits", (self._dtype,) * 2, count * question.k, self._arguments)
        self.pool = Pool(card, ranking, limits)

    def start(
        self,
        partition: CardPartition,
        first_rows: np.ndarray,
        span: slice,
        classes: np.ndarray,
        permits: Permits,
    ) -> None:
        card, metric, count = self._card, self._ranking.metric, len(classes)
        self._partition, self._count = partition, count
        cells, (rows, width) = partition.cell_count, partition.cases.shape
        self._box_threads = -(-count // WARP) * WARP * -(-cells // CELL_RUN)
        # One probe's candidates always fit, so the halving of a question comes to an end.
        self._found = candidate_list(card, min(count * rows, max(MOST_CANDIDATES, rows)))
        self._tally = card.cupy.zeros(program.KEPT + 1, np.uint64)
        self._counters = card.cupy.zeros((2, 2 + cells), np.int32)  # For each list of visits.
        numbers = card.upload(np.concatenate([classes, first_rows], dtype=np.int64))
        self._arguments.set(
            **partition.arguments,
            radius_scale=partition.scale * bounds.stretch(metric, width),
            scaling_slack=partition.scaling_slack if metric.is_table else 0.0,
            first_probe=span.start,
            probe_count=count,
            probe_classes=numbers,
            surplus_repeats=self._ranking.question.surplus_repeats(first_rows),
            first_rows=numbers[count:],
            nearest=card.empty(count, np.uint64),
            visitors=card.empty((cells, count), np.uint16),
            tasks=card.empty((cells * -(-count // GROUP), 2), np.int32),
            coded=card.empty((self._screening_threads() // WARP, self._coded_bytes()), np.uint8),
            found=self._found,
            capacity=len(self._found),
            tally=self._tally,
        )
        if len(permits.lows):
            self._constrain(permits)
        self._sketch()
        self._launch("find_nearest_cells", self._box_threads)

    def visit_nearest_cells(self) -> None:
        self._visit(0, "list_nearest_visits", self._count)

    def visit_other_cells(self) -> None:
        self._visit(1, "list_other_visits", self._box_threads)

    def finish(self) -> None:
        kept, tally = self.pool.sift(self._found, self._tally)
        if tally[program.FOUND] > len(self._found):
            raise QuestionTooLarge
        self._ranking.work[sweeps.SCREENED] += int(tally[program.SCREENED])
        self._ranking.work[sweeps.ESTIMATED] += int(tally[program.ESTIMATED])
        self.pool.add(kept, self._partition.cases)
        # Or a partition that was only streamed would stay beside the next two.
        self._arguments.forget(*self._partition.arguments, "found", "ranks")
        del self._partition, self._found

    def _constrain(self, permits: Permits) -> None:
        upload = self._card.upload
        self._arguments.set(
            rank_columns=len(permits.lows),
            ranks=upload(permits.listing.ranks),
            cell_ranks=upload(permits.listing.cell_ranks),
            rank_lows=upload(permits.lows),
            rank_highs=upload(permits.highs),
        )

    def _sketch(self) -> None:
        card, partition = self._card, self._partition
        rows = self._ranking.limited_sides * self._count
        centred = card.empty((rows, partition.axes.shape[1]), np.float64)
        self._arguments.set(centred=centred)
        self._launch("centre_probes", rows * WARP)
        coordinates = card.cupy.dot(centred, partition.axes.T) if len(partition.axes) else centred
        self._arguments.set(
            coordinates=coordinates,
            axis_count=coordinates.shape[1],
            points=card.empty((rows, partition.sketch_width), np.float32),
            slacks=card.empty(rows, np.float64),
        )
        self._launch("finish_sketches", rows * WARP)

    def _visit(self, turn: int, lister: str, threads: int) -> None:
        counters = self._counters[turn]
        self._arguments.set(task_counts=counters, visitor_counts=counters[2:])
        self._launch(lister, threads)
        self._launch("screen", self._screening_threads())

    def _coded_bytes(self) -> int:
        """Of one warp's visitors, in whole turns of 32 coordinates."""
        return GROUP * -(-self._partition.sketch_width // 32) * 32

    def _screening_threads(self) -> int:
        """Whole blocks: as many as run at once, unless their codes would take too much room."""
        fitting = _CODED_BYTES * WARP // (self._coded_bytes() * BLOCK_THREADS)
        return BLOCK_THREADS * min(fitting, self._card.multiprocessors * program.SCREEN_BLOCKS)

    def _launch(self, name: str, threads: int) -> None:
        self._card.launch(
            name, (self._partition.cases.dtype, self._dtype), threads, self._arguments
        )


def _table_points(ranking: Ranking) -> np.ndarray:
    """They are the same for every partition, so the host makes them once."""
    width = embedded_width(ranking.metric, ranking.sides[0].shape[1])
    sides = zip(ranking.sides[: ranking.limited_sides], ranking.norms, strict=False)
    return np.stack([embed(ranking.metric, side, norms, width) for side, norms in sides])
