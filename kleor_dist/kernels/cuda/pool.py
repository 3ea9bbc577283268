"""Candidates on the card, from the screen until the host ranks them."""

from typing import Any

import numpy as np

from kleor_dist.kernels.cuda.card import Card
from kleor_dist.kernels.cuda.program import CANDIDATE, FOUND, KEPT, WARP, Arguments
from kleor_dist.kernels.ranking import Ranking

POOL_BYTES = 2**29
_SIFTING_THREADS = 2**16


def candidate_list(card: Card, count: int) -> Any:
    """As plain words, since CuPy has little support for arrays of records."""
    return card.empty((count, CANDIDATE.itemsize // 8), np.int64)


class Pool:
    """It has each candidate's features, so partitions may leave the card, and the host needs none.

    Later partitions rule out most of what earlier ones left, so the host is asked last.
    """

    def __init__(self, card: Card, ranking: Ranking, limits: Any) -> None:
        (count, width), k = ranking.sides[0].shape, ranking.question.k
        self._card, self._ranking, self._limits, self._count = card, ranking, limits, 0
        self._dtype = ranking.sides[0].dtype
        fitting = POOL_BYTES // (width * self._dtype.itemsize + CANDIDATE.itemsize)
        self._capacity = max(1, min(fitting, 8 * count * k + 2**12))
        self._candidates = candidate_list(card, self._capacity)
        self._features = card.empty((self._capacity, width), self._dtype)

    def sift(self, found: Any, tally: Any) -> tuple[Any, np.ndarray]:
        """Those still within their limits, and the tally that counts them. Waits for the card."""
        kept = candidate_list(self._card, len(found))
        arguments = Arguments(
            found=found, capacity=len(found), kept=kept, tally=tally, limits=self._limits
        )
        self._card.launch("sift", (self._dtype,) * 2, min(len(found), _SIFTING_THREADS), arguments)
        counts = self._card.download(tally)
        return kept[: int(counts[KEPT])], counts

    def add(self, kept: Any, cases: Any) -> None:
        """Candidates, each with its position among these cases."""
        while len(kept):
            if self._count == self._capacity:
                self.drain()
            count = min(len(kept), self._capacity - self._count)
            self._gather(kept[:count], cases, self._candidates, self._features, self._count)
            kept, self._count = kept[count:], self._count + count

    def drain(self) -> None:
        if not self._count:
            return
        card, tally = self._card, np.zeros(KEPT + 1, np.uint64)
        tally[FOUND], self._count = self._count, 0
        kept, _ = self.sift(self._candidates, card.upload(tally))
        if len(kept):
            features = card.empty((len(kept), self._features.shape[1]), self._dtype)
            self._gather(
                kept, self._features, candidates := candidate_list(card, len(kept)), features, 0
            )
            found = card.download(candidates).view(CANDIDATE)[:, 0]
            probes, rows, norms = (found[name].copy() for name in ("probe", "row", "norm"))
            self._ranking.consider(probes, rows, card.download(features), norms)

    def _gather(self, kept: Any, cases: Any, pool: Any, features: Any, start: int) -> None:
        arguments = Arguments(
            kept=kept,
            kept_count=len(kept),
            cases=cases,
            width=cases.shape[1],
            pool=pool,
            pool_features=features,
            pool_count=start,
        )
        self._card.launch("gather", (cases.dtype, self._dtype), len(kept) * WARP, arguments)
