"""FAISS, used as an expert would: a flat index for each class. It gives Sim-Miss, in float32."""

from functools import partial

import faiss
import numpy as np

from benchmarks.timing import take_turns


class Faiss:
    def __init__(self, cases, classes, distance="euclidean", levels=0):
        """With `levels`, use Panorama's pruning after a PCA rotation."""
        self._cosine, self._rotation = distance == "cosine", None
        self.name = f"Panorama {levels}" if levels else "flat"
        width = cases.shape[1]
        if levels:
            rotation = faiss.PCAMatrix(width, width)
            rotation.train(self._prepare(cases[:: max(1, len(cases) // 100_000)]))
            self._rotation = rotation
        self._cases = self._prepare(cases)
        self._members = {key: np.flatnonzero(classes == key) for key in np.unique(classes)}
        self._indexes = {}
        for key, members in self._members.items():
            index = faiss.IndexFlatL2Panorama(width, levels) if levels else faiss.IndexFlatL2(width)
            index.add(self._cases[members])
            self._indexes[key] = index

    def explain(self, queries, classes, k):
        queries = self._prepare(queries)
        radii, nuns = np.full(len(queries), np.inf), np.zeros(len(queries), np.int64)
        for key, index in self._indexes.items():
            unlike = np.flatnonzero(classes != key)
            distances, found = (each[:, 0] for each in index.search(queries[unlike], 1))
            nearer = distances < radii[unlike]
            radii[unlike[nearer]] = distances[nearer]
            nuns[unlike[nearer]] = self._members[key][found[nearer]]
        rows = np.full((len(queries), k), -1)
        for key, index in self._indexes.items():
            if (like := classes == key).any():
                rows[like] = self._members[key][index.search(self._cases[nuns[like]], k)[1]]
        return nuns, rows

    def _prepare(self, points):
        points = np.array(points, np.float32)
        if self._cosine:
            faiss.normalize_L2(points)
        return self._rotation.apply(points) if self._rotation else points


def fastest_faiss(cases, classes, distance, queries, targets, k):
    """Flat, or Panorama with 8 or 16 levels: whichever answers these queries soonest."""
    best_time, best = np.inf, None
    for levels in (0, 8, 16):
        peer = Faiss(cases, classes, distance, levels)
        (taken,) = take_turns(partial(peer.explain, queries, targets, k), turns=1)
        if taken < best_time:
            best_time, best = taken, peer
    return best
