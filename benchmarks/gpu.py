"""Global-Sim, k = 5, on one card, beside a float32 matrix product: python -m benchmarks.gpu."""

import argparse
import tempfile
from functools import partial

import numpy as np

import kleor_dist as kd
from benchmarks import timing
from benchmarks.synthetic import synthetic
from kleor_dist.execution.devices import choose_device
from tests.oracle import assert_same

K, CHECKED = 5, 64
_TILE_VALUES = 2**28


class MatrixProduct:
    """Sim-Miss by tiles of one class, with a running top-k. CuPy's `argpartition` is a full sort,
    so the k best are taken by k passes of `argmin`."""

    def __init__(self, device, cases, classes):
        self._device = device
        self._classes = {key: device.upload(cases[classes == key]) for key in np.unique(classes)}

    def explain(self, queries, targets):
        device, xp = self._device, self._device.xp
        queries, nuns = device.upload(queries), xp.empty(queries.shape, np.float32)
        best = xp.full(len(queries), np.inf, np.float32)
        for key, cases in self._classes.items():
            unlike = device.upload(np.flatnonzero(targets != key))
            scores, rows = (each[:, 0] for each in self._top(queries[unlike], cases, 1))
            nearer = scores < best[unlike]
            best[unlike[nearer]], nuns[unlike[nearer]] = scores[nearer], cases[rows[nearer]]
        return [
            device.download(self._top(nuns[device.upload(targets == key)], cases, K)[1])
            for key, cases in self._classes.items()
        ]

    def _top(self, probes, cases, k):
        xp, scores, rows = self._device.xp, [], []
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


def measure(noise, options):
    device = choose_device(options.device)
    cases, classes, queries, targets = synthetic(
        options.rows, queries=options.queries, noise=noise, xp=device.xp
    )
    with tempfile.TemporaryDirectory() as store:
        on_cpu = kd.build_index(cases, store, targets=classes)
        ours = partial(kd.open_index(store, device=options.device).explain, queries, targets, k=K)
        first = timing.seconds(ours)
        expected = on_cpu.explain(queries[:CHECKED], targets[:CHECKED], k=K)
        assert_same(ours(), expected, slice(CHECKED))
        peer = partial(MatrixProduct(device, cases, classes).explain, queries, targets)
        our_time, peer_time = timing.take_turns(ours, peer, turns=3)
    figures = f"{our_time:.3f}", f"{peer_time:.3f}", f"{peer_time / our_time:.1f}", f"{first:.1f}"
    timing.print_row("noise" if noise else "embeddings", *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--queries", type=int, default=10_000)
    parser.add_argument("--device", default="cuda", help="cpu only tries this script")
    options = parser.parse_args()
    print(f"{options.rows:,} x 256, {options.queries:,} queries, on {options.device}\n")
    timing.print_header("Cases", "Ours, s", "Matrix product, s", "Ratio", "First call, s")
    for noise in (False, True):
        measure(noise, options)
