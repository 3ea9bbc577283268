"""Global-Sim, k = 5, 2,000 queries, beside the fastest FAISS: python -m benchmarks.headline."""

import sys
import tempfile
from functools import partial

import numpy as np

import kleor_dist as kd
from benchmarks import timing, workloads
from benchmarks.peers import fastest_faiss
from tests.oracle import assert_same, brute_force

QUERIES, K, CHECKED = 2000, 5, 4
RUNS = ["latent", "pixels", "text", "text:cosine", "noise"]


def measure(name, distance="euclidean"):
    cases, classes, queries, targets = map(np.array, workloads.load(name))
    queries, targets = queries[:QUERIES], targets[:QUERIES]
    with tempfile.TemporaryDirectory(dir=workloads.CACHE) as store:
        build = timing.seconds(
            partial(kd.build_index, cases, store, targets=classes, distance=distance)
        )
        ours = partial(kd.open_index(store).explain, queries, targets, k=K)
        with timing.added_memory() as peak:
            first = timing.seconds(ours)
        expected = brute_force(
            cases, classes, queries[:CHECKED], targets[:CHECKED], K, distance=distance
        )
        assert_same(ours(), expected, slice(CHECKED))
        peer = fastest_faiss(cases, classes, distance, queries, targets, K)
        our_time, peer_time = timing.take_turns(ours, partial(peer.explain, queries, targets, K))
    timing.print_row(
        f"{name}, {distance}",
        f"{our_time:.3f}",
        f"{peer_time:.2f} ({peer.name})",
        f"**{peer_time / our_time:.1f}**",
        f"{build:.1f}",
        f"{first:.2f}",
        f"{peak[0] / 2**20:,.0f}",
    )


if __name__ == "__main__":
    print(timing.describe_machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:  # Loads the compiled kernels.
        points = np.eye(4, dtype=np.float32)
        kd.build_index(points, scratch, targets=[0, 0, 1, 1], distance="cosine").explain(
            points, [0] * 4
        )
    timing.print_header(
        "Workload", "Ours, s", "FAISS, s", "Ratio", "Build, s", "First call, s", "Peak, MiB"
    )
    for run in sys.argv[1:] or RUNS:
        measure(*run.split(":"))
