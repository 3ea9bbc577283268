"""What we are timed against."""

from copy import copy
from functools import partial

import faiss
import numba
import numpy as np

from benchmarks.timing import seconds

_METRICS = {"manhattan": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}
_EUCLIDEAN = ("euclidean", "cosine")
_BREADTHS = 10, 15, 20, 30, 40, 50, 60, 80, 100, 130, 160, 200, 300, 500


class Faiss:
    """As an expert would use it: a flat index for each class. It gives Sim-Miss, in float32."""

    def __init__(self, cases, classes, distance="euclidean", levels=0):
        """With `levels`, use Panorama's pruning after a PCA rotation."""
        self._distance, self._rotation, self._levels = distance, None, levels
        self.name = f"FAISS Panorama {levels}" if levels else "FAISS flat"
        if levels:
            rotation = faiss.PCAMatrix(cases.shape[1], cases.shape[1])
            rotation.train(self._prepare(cases[:: max(1, len(cases) // 100_000)]))
            self._rotation = rotation
        self._cases, self._selectors = self._prepare(cases), {}
        self._members = {key: np.flatnonzero(classes == key) for key in np.unique(classes)}
        self._indexes = {key: self._index(self._cases[rows]) for key, rows in self._members.items()}

    def selecting(self, permitted):
        """The same indexes, searched only among the cases that are flagged."""
        narrowed = copy(self)
        narrowed._selectors = {
            key: faiss.SearchParameters(sel=faiss.IDSelectorBatch(np.flatnonzero(permitted[rows])))
            for key, rows in self._members.items()
        }
        return narrowed

    def nearest_unlike(self, queries, classes, k):
        queries = self._prepare(queries)
        best = faiss.ResultHeap(len(queries), k)
        for key in self._indexes:
            if len(unlike := np.flatnonzero(classes != key)):
                distances, found = self._search(key, queries[unlike], k)
                best.add_result_subset(unlike, distances, self._members[key][found])
        best.finalize()
        return best.I

    def explain(self, queries, classes, k, method="sim-miss"):
        if method in ("similar", "counterfactual"):
            return self.nearest_unlike(
                queries, classes * 0 - 1 if method == "similar" else classes, k
            )
        nuns, rows = self.nearest_unlike(queries, classes, 1)[:, 0], np.full((len(queries), k), -1)
        for key in np.intersect1d(classes, list(self._indexes)):
            like = classes == key
            rows[like] = self._members[key][self._search(key, self._cases[nuns[like]], k)[1]]
        return rows

    def _search(self, key, points, k):
        return self._indexes[key].search(points, k, params=self._selectors.get(key))

    def _index(self, cases):
        width = cases.shape[1]
        if self._levels:
            index = faiss.IndexFlatL2Panorama(width, self._levels)
        elif self._distance in _EUCLIDEAN:
            index = faiss.IndexFlatL2(width)
        else:
            index = faiss.IndexFlat(width, _METRICS.get(self._distance, faiss.METRIC_Lp))
            index.metric_arg = 0 if self._distance in _METRICS else self._distance
        index.add(cases)
        return index

    def _prepare(self, points):
        points = np.array(points, np.float32)
        if self._distance == "cosine":
            faiss.normalize_L2(points)
        return self._rotation.apply(points) if self._rotation else points


def fastest_faiss(cases, classes, distance, queries, targets, k, method="sim-miss"):
    """Flat, or Panorama with 8 or 16 levels: whichever answers these queries soonest."""
    if distance not in _EUCLIDEAN or not 16 <= cases.shape[1] <= 1024:  # Wider: a slow rotation.
        return Faiss(cases, classes, distance)
    best_time, best = np.inf, None
    for levels in (0, 8, 16):
        peer = Faiss(cases, classes, distance, levels)
        trial = partial(peer.explain, queries[:2000], targets[:2000], k, method)
        taken = seconds(trial)
        taken = min(taken, seconds(trial)) if taken < 0.5 else taken
        if taken < best_time:
            best_time, best = taken, peer
    return best


class KdTree(Faiss):
    """SciPy's, for few features: a tree for each class, on all cores."""

    def __init__(self, cases, classes):
        super().__init__(cases, classes)
        self.name = "`cKDTree`"

    def _index(self, cases):
        from scipy.spatial import cKDTree

        return cKDTree(cases)

    def _search(self, key, points, k):
        distances, found = self._indexes[key].query(points, [*range(1, k + 1)], workers=-1)
        return distances.astype(np.float32), found


class SymphonyQG(Faiss):
    """An approximate graph index for each class, searched no wider than 99% right answers need."""

    def __init__(self, cases, classes, queries, targets, k, right_rows):
        built = seconds(partial(super().__init__, cases, classes))
        for self._breadth in _BREADTHS:
            share = (self.explain(queries, targets, k) == right_rows).all(axis=1).mean()
            if share >= 0.99:
                break
        self.name = "SymphonyQG"
        self.note = f"{share:.1%} right at `ef_search` {self._breadth}; it builds for {built:.0f} s"

    def _index(self, cases):
        from rabitqlib import SymqgIndex

        index = SymqgIndex(cases.shape[1], seed=0)
        index.add(cases)
        return index

    def _search(self, key, points, k):
        found, distances = self._indexes[key].search(points, k, self._breadth, num_threads=0)
        return distances, found


class CompiledScan:
    """Attr-Sim has no peer. This takes its NUNs from FAISS, and counts on all cores."""

    name = "FAISS, then a compiled scan"

    def __init__(self, faiss_peer, cases, classes):
        self._faiss, self._cases = faiss_peer, cases
        self._by_class = {key: cases[classes == key] for key in np.unique(classes)}

    def explain(self, queries, classes, k, method):
        nuns = self._cases[self._faiss.nearest_unlike(queries, classes, 1)[:, 0]]
        return [
            _best_counts(cases, queries[classes == key], nuns[classes == key], k)
            for key, cases in self._by_class.items()
        ]


@numba.njit(parallel=True, fastmath=True)
def _best_counts(cases, queries, nuns, k):
    best = np.zeros((len(queries), k), np.int64)
    for q in numba.prange(len(queries)):
        query, gaps = queries[q], np.abs(nuns[q] - queries[q])
        counts = np.zeros(k, np.int32)
        for row in range(len(cases)):
            count = np.int32(0)
            for i in range(len(query)):
                count = np.int32(count + (abs(cases[row, i] - query[i]) < gaps[i]))
            worst = counts.argmin()
            if count > counts[worst]:
                counts[worst], best[q, worst] = count, row
    return best
