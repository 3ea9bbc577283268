"""Global-Sim, k = 5, on one card, beside a float32 matrix product: python -m benchmarks.gpu."""

import argparse
import tempfile
import time
from collections import Counter
from functools import partial
from unittest.mock import patch

import numpy as np

import kleor_dist as kd
from benchmarks import timing
from benchmarks.synthetic import synthetic
from kleor_dist.execution import host
from kleor_dist.execution.devices import choose_device
from tests.oracle import assert_same

K = 5
_TILE_VALUES = 2**28


class MatrixProduct:
    """Sim-Miss by tiles of one class, with a running top-k. CuPy's `argpartition` is a full sort,
    so the k best are taken by k passes of `argmin`."""

    def __init__(self, card, cases, classes):
        self._card = card
        self._classes = {key: card.upload(cases[classes == key]) for key in np.unique(classes)}

    def explain(self, queries, targets):
        card, xp = self._card, self._card.cupy
        queries, nuns = card.upload(queries), xp.empty(queries.shape, np.float32)
        best = xp.full(len(queries), np.inf, np.float32)
        for key, cases in self._classes.items():
            unlike = card.upload(np.flatnonzero(targets != key))
            scores, rows = (each[:, 0] for each in self._top(queries[unlike], cases, 1))
            nearer = scores < best[unlike]
            best[unlike[nearer]], nuns[unlike[nearer]] = scores[nearer], cases[rows[nearer]]
        return [
            card.download(self._top(nuns[card.upload(targets == key)], cases, K)[1])
            for key, cases in self._classes.items()
        ]

    def _top(self, probes, cases, k):
        xp, scores, rows = self._card.cupy, [], []
        each, step = xp.arange(len(probes)), _TILE_VALUES // max(1, len(probes))
        for start in range(0, len(cases), step):
            tile = cases[start : start + step]
            products = (-2 * probes) @ tile.T
            products += (tile * tile).sum(axis=1)
            for _ in range(k):
                lowest = products.argmin(axis=1)
                scores.append(products[each, lowest])
                rows.append(lowest + start)
                products[each, lowest] = np.inf
        scores, rows = xp.stack(scores, axis=1), xp.stack(rows, axis=1)
        order = each[:, None], scores.argsort(axis=1)[:, :k]
        return scores[order], rows[order]


def kernel_times(card, search):
    """Milliseconds in each kernel, by events. This waits after each launch, so it runs apart."""
    cuda, launch, times = card.cupy.cuda, card.launch, Counter()

    def timed(name, *arguments):
        start, stop = cuda.Event(), cuda.Event()
        start.record()
        launch(name, *arguments)
        stop.record()
        stop.synchronize()
        times[name] += cuda.get_elapsed_time(start, stop)

    with patch.object(card, "launch", timed):
        search()
    return ", ".join(f"{name} {each:.1f}" for name, each in times.most_common())


def measure(noise, options):
    """Each figure is printed at once, in case a later step fails."""
    card, name = choose_device("cuda").card, "Noise" if noise else "Embeddings"
    cases, classes, queries, targets = synthetic(
        options.rows, queries=options.queries, noise=noise, xp=card.cupy
    )
    with tempfile.TemporaryDirectory() as store:
        report(
            name, "build, s", timing.seconds(partial(kd.build_index, cases, store, targets=classes))
        )
        with kd.open_index(store, device="cuda") as index:
            ours = partial(index.explain, queries, targets, k=K)
            report(name, "first call, s", timing.seconds(ours))
            (seconds,) = timing.take_turns(ours, turns=3, warm=False)
            report(name, "**on the card, s**", seconds)
            timing.print_row(name, "kernels, ms", kernel_times(card, ours))
            result = ours()
            report(name, "survivors a query", result.work.estimated / len(queries))
        peer = partial(MatrixProduct(card, cases, classes).explain, queries, targets)
        (peer_seconds,) = timing.take_turns(peer, turns=1)
        report(name, "float32 product with top-k, s", peer_seconds)
        report(name, "**times as fast as that**", peer_seconds / seconds)
        with kd.open_index(store, device="cpu") as index:
            index.explain(queries[:64], targets[:64], k=K)  # Compiles, and opens the partitions.
            start = time.perf_counter()
            expected = index.explain(queries, targets, k=K)
            report(name, f"on {host.cores()} cores, s", time.perf_counter() - start)
            assert_same(result, expected)


def report(name, measure, value):
    timing.print_row(name, measure, f"{value:.4g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--queries", type=int, default=10_000)
    options = parser.parse_args()
    print(f"{options.rows:,} x 256, {options.queries:,} queries\n")
    timing.print_header("Cases", "Measure", "Value")
    for noise in (False, True):
        measure(noise, options)
