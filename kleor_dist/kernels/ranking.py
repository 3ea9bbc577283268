"""The best cases so far for each probe of a question. It decides every answer, on the host."""

from typing import Any

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels import top_k
from kleor_dist.kernels.candidates import Candidates, Question, Work
from kleor_dist.kernels.compiling import for_each
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import Cases
from kleor_dist.kernels.sketches import norms_for
from kleor_dist.kernels.sweeps import EXACT, Best, Probes, Sweep


class Ranking:
    def __init__(self, metric: Metric, question: Question) -> None:
        self.metric, self.question = metric._replace(columns=read_only(metric.columns)), question
        given = [question.anchors] + ([] if question.queries is None else [question.queries])
        self.sides = list(map(read_only, given))
        self.norms = [norms_for(self.metric, side) for side in self.sides]
        self.work = np.zeros(3, np.int64)

        (count, width), k = question.anchors.shape, question.k
        self._excluded = read_only(question.excluded)
        self._limits = [np.full(count, np.inf)]
        if question.radii is not None:
            self._limits.append(question.radii)
        empty_slot = -1, np.inf, 0, np.inf, -1
        self._best = Best._make(np.full((count, k), value) for value in empty_slot)
        shape = count, k, width * question.with_features
        self._features = np.zeros(shape, question.anchors.dtype)

    @property
    def limited_sides(self) -> int:
        """The anchor's, and the query's too if cases must lie within a ball around it."""
        return len(self._limits)

    def sweep(self, span: slice, points: np.ndarray, slacks: np.ndarray, **partition: Any) -> Sweep:
        """Of probes with these sketches. `partition` has the fields that come from one."""
        sides, norms = ([side[span] for side in each] for each in (self.sides, self.norms))
        limits = np.stack([limit[span] for limit in self._limits])
        return Sweep(
            metric=self.metric,
            counting=self.question.counting,
            excluded=self._excluded[span],
            probes=Probes(
                features=(sides[0], sides[-1]),
                norms=(norms[0], norms[-1]),
                points=points,
                slacks=slacks,
                limits=limits,
                known_gaps=np.zeros(limits.shape),
                reaches=np.empty(limits.shape),
                box_limits=np.empty(limits.shape, np.float32),
            ),
            best=Best._make(column[span] for column in self._best),
            work=self.work,
            **partition,
        )

    def settle(self, sweep: Sweep, span: slice) -> None:
        own_queries = self.question.queries is not None
        for_each(top_k.settle, sweep.best.rows.size, sweep, own_queries, self._features[span])

    def consider(
        self, probes: np.ndarray, rows: np.ndarray, features: np.ndarray, norms: np.ndarray
    ) -> None:
        """Measure and rank what another device left: cases, each for one of the probes."""
        places, everyone = np.arange(len(rows)), slice(None)
        sweep = self.sweep(
            everyone,
            points=np.empty((0, 0, 0), np.float32),
            slacks=np.zeros((self.limited_sides, len(self._excluded))),
            scale=1.0,
            cells=None,
            codes=None,
            # As if each were a shard of its own.
            cases=Cases(features, norms, shards=places, offsets=np.zeros_like(places)),
            first_rows=rows,
        )
        for_each(top_k.consider, len(rows), sweep, probes)
        self.work[EXACT] += len(rows)
        self.settle(sweep, everyone)

    def candidates(self) -> Candidates:
        screened, estimated, exact = self.work.tolist()
        columns = *self._best[:-1], self._features, Work(screened, estimated, exact)
        return Candidates._make(columns).best(self.question.k)
