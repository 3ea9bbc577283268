"""Searching by a user's own distance. Nothing bounds it, so every eligible case is measured."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kleor_dist.arrays import read_only, spans
from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.candidates import Candidates, Question, Work, join, merge
from kleor_dist.kernels.compiling import for_each, inlined
from kleor_dist.kernels.device import PartitionRef
from kleor_dist.kernels.distances import nearer_features
from kleor_dist.kernels.metrics import Metric
from kleor_dist.threads import stop_if_abandoned

_BLOCK_VALUES = 2**22


class CustomDistance:
    """Calls `function(a, b)` or `function(a, b, mask)`: a is (1, features), b is (m, features)."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._takes_mask = any(p.name == "mask" for p in parameters) or (
            sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters) > 2
        )

    def __call__(self, point: np.ndarray, cases: np.ndarray) -> np.ndarray:
        # Only eligible cases are passed, so a function that ignores its mask does no harm.
        mask = [np.ones(len(cases), bool)] if self._takes_mask else []
        distances = np.asarray(self._function(point.copy(), cases, *mask), np.float64)
        if distances.size != len(cases) or np.isnan(distances).any():
            raise InvalidInput(
                f"The distance function must give one number, not NaN, for each of "
                f"{len(cases)} cases; it gave an array of shape {distances.shape}."
            )
        return distances.reshape(-1)


def search_by(
    measure: CustomDistance, metric: Metric, refs: Sequence[PartitionRef], question: Question
) -> Candidates:
    metric = metric._replace(columns=read_only(metric.columns))
    found: list[Candidates] = []
    for ref in refs:
        partition = ref.open()
        partition.check_all()
        cases, classes = partition.cases, partition.case_classes()
        first_rows = ref.first_rows[cases.shards]
        rows = np.where(first_rows < 0, -1, first_rows + cases.offsets)
        wanted = question.class_numbers(partition.class_keys)
        permits = question.permits(ref)
        for block in spans(len(rows), max(1, _BLOCK_VALUES // cases.features.shape[1])):
            bests = []
            for probe, (number, excluded) in enumerate(zip(wanted, question.excluded, strict=True)):
                stop_if_abandoned()
                eligible = (classes[block] == number) == question.same_class
                eligible &= (rows[block] >= 0) & (rows[block] != excluded)
                for column, (lows, highs) in enumerate(
                    zip(permits.lows, permits.highs, strict=True)
                ):
                    ranks = permits.listing.ranks[block, column]
                    eligible &= (lows[probe] <= ranks) & (ranks <= highs[probe])
                one = question.about(slice(probe, probe + 1))
                features = cases.features[block][eligible].astype(one.anchors.dtype, copy=False)
                bests.append(_best_of(measure, metric, one, rows[block][eligible], features))
            found = [merge([*found, join(bests)])]
    return found[0]


def _best_of(
    measure: CustomDistance, metric: Metric, one: Question, rows: np.ndarray, cases: np.ndarray
) -> Candidates:
    cases = read_only(cases)
    scaled = read_only(metric.scaled(cases))  # Read-only, as the function is given them twice.
    counts, distances = np.ones(len(rows), np.int64), np.full((2, len(rows)), np.inf)
    if len(rows):
        distances[:] = measure(metric.scaled(one.anchors), scaled)
        if one.queries is not None:
            distances[1] = measure(metric.scaled(one.queries), scaled)
            if one.counting:
                probe = read_only(one.queries[0]), read_only(one.anchors[0])
                for_each(_store_count, len(rows), metric, cases, *probe, counts)
    radius = np.inf if one.radii is None else one.radii[0]
    kept = np.flatnonzero((counts > 0) & (distances[0] < np.inf) & (distances[1] < radius))
    kept = kept[np.lexsort((rows[kept], distances[0, kept], -counts[kept]))[: one.k]]

    def padded(values: np.ndarray, empty: float) -> np.ndarray:
        slots = np.full((1, one.k, *values.shape[1:]), empty, values.dtype)
        slots[0, : len(kept)] = values[kept]
        return slots

    return Candidates(
        padded(rows, -1),
        padded(distances[0], np.inf),
        padded(counts, 0),
        padded(distances[1], np.inf),
        padded(cases[:, : cases.shape[1] * one.with_features], 0),
        Work(exact=len(rows)),
    )


@inlined
def _store_count(
    i: int, metric: Metric, cases: np.ndarray, query: np.ndarray, nun: np.ndarray, out: np.ndarray
) -> None:
    out[i] = nearer_features(metric, cases[i], query, nun)
