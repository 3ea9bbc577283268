"""`Index.explain` beside its peer: Global-Sim, k = 5 and 2,000 queries, unless a line says more."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import kleor_dist as kd
from benchmarks import timing, workloads
from benchmarks.peers import CompiledScan, KdTree, SymphonyQG, fastest_faiss
from benchmarks.synthetic import synthetic
from tests.oracle import assert_same, brute_force

CHECKED = 3


class Line(NamedTuple):
    name: str
    workload: Callable
    queries: int = 2000
    k: int = 5
    method: str = "global-sim"
    distance: str | float = "euclidean"
    peer: type | None = None  # by default, FAISS


def first(name, rows=None):
    def load():
        cases, classes, *queries = workloads.load(name)
        return workloads.Workload(*map(np.array, (cases[:rows], classes[:rows], *queries)))

    return load


def skewed():
    data = SUBSET()
    # The 1% are the cases of one class that lie furthest along one feature.
    threshold = np.quantile(data.cases[data.classes == 0, data.cases.var(axis=0).argmax()], 0.9)
    cases, queries = (
        (classes == 0) & (points[:, data.cases.var(axis=0).argmax()] > threshold)
        for points, classes in (data[:2], data[2:])
    )
    return data._replace(classes=cases.astype(int), query_classes=queries.astype(int))


def far(rows):
    data = first("latent", rows)()
    shifts = np.random.default_rng(0).standard_normal(data.queries.shape, np.float32)
    return data._replace(queries=data.queries + 30 * data.cases.std() * shifts)


def duplicated(distinct):
    data = SUBSET()
    copied = np.random.default_rng(0).integers(distinct, size=50_000)
    data.cases[50_000:], data.classes[50_000:] = data.cases[copied], data.classes[copied]
    return data


LATENT, SUBSET, NOISE = first("latent"), first("latent", 100_000), first("noise")
MADE = partial(partial, synthetic)
HEADLINES = [
    Line("latent", LATENT),
    Line("pixels", first("pixels")),
    Line("text", first("text")),
    Line("text, cosine", first("text"), distance="cosine"),
    Line("noise", NOISE),
    Line("resnet", first("resnet")),
]
SHAPES = [
    Line("latent, 1 query", LATENT, 1),
    Line("latent, 32 queries", LATENT, 32),
    Line("subset", SUBSET),
    Line("subset, 32 queries", SUBSET, 32),
    Line("noise, 32 queries", NOISE, 32),
    Line("subset, 100,000 queries", SUBSET, 100_000),
    Line("subset, k = 1", SUBSET, k=1),
    Line("subset, k = 100", SUBSET, k=100),
    Line("text, Sim-Miss, k = 100", first("text"), k=100, method="sim-miss"),
    Line("subset, one class has 99%", skewed),
    Line("subset, far queries", partial(far, 100_000)),
    Line("latent, far queries", partial(far, 1_000_000)),
    Line("subset, half are copies", partial(duplicated, 50_000)),
    Line("subset, half are copies of 10 cases", partial(duplicated, 10)),
    Line("latent, 1,000 rows", first("latent", 1000)),
    Line("synthetic, 2 classes", MADE(200_000, classes=2)),
    Line("synthetic, 1,000 classes", MADE(200_000, classes=1000)),
    Line("synthetic, 8 features", MADE(200_000, 8)),
    Line("synthetic, 8 features, 32 queries", MADE(100_000, 8), 32),
    Line("noise, 1,024 features", MADE(100_000, 1024, 2, noise=True)),
    Line("noise, 4,096 features, 500 queries", MADE(50_000, 4096, 2, noise=True), 500),
    Line("noise, 16 features", MADE(200_000, 16, 2, noise=True)),
    Line("synthetic, 4,096 features, 500 queries", MADE(100_000, 4096), 500),
]
OTHER_PEERS = [
    Line("latent", LATENT, peer=SymphonyQG),
    Line("pixels", first("pixels"), peer=SymphonyQG),
    Line("noise, 3 features", MADE(1_000_000, 3, 2, noise=True), peer=KdTree),
    Line("synthetic, 3 features", MADE(1_000_000, 3), peer=KdTree),
    Line("synthetic, 8 features", MADE(200_000, 8), peer=KdTree),
]
METHODS = [
    *(
        Line(f"subset, {method}", SUBSET, method=method)
        for method in ("sim-miss", "counterfactual", "similar", "attr-sim")
    ),
    Line("noise, attr-sim, 500 queries", NOISE, 500, method="attr-sim"),
    *(
        Line(f"{name}, {label}, {count} queries", load, count, distance=distance)
        for name, load in (("subset", SUBSET), ("noise", NOISE))
        for label, distance, count in [
            ("Manhattan", "manhattan", 200),
            ("Chebyshev", "chebyshev", 200),
            ("p = 3", 3, 32),
            ("p = 1.5", 1.5, 32),
        ]
    ),
]


def measure(line):
    cases, classes, queries, targets = line.workload()
    chosen = np.arange(line.queries) % len(queries)
    queries, targets, distance = queries[chosen], targets[chosen], line.distance
    options = {"k": line.k, "method": line.method}
    with tempfile.TemporaryDirectory(dir=workloads.CACHE) as store:
        build = partial(kd.build_index, cases, store, targets=classes, distance=distance)
        build_time = timing.seconds(build)
        ours = partial(kd.open_index(store).explain, queries, targets, **options)
        with timing.added_memory() as peak:
            first_time = timing.seconds(ours)
        sample = queries[:CHECKED], targets[:CHECKED]
        expected = brute_force(cases, classes, *sample, distance=distance, **options)
        assert_same(ours(), expected, slice(CHECKED))
        if line.peer is SymphonyQG:
            right_rows = ours(method="sim-miss").rows
            peer = SymphonyQG(cases, classes, queries, targets, line.k, right_rows)
        elif line.peer:
            peer = line.peer(cases, classes)
        else:
            peer = fastest_faiss(cases, classes, distance, queries, targets, **options)
        if line.method == "attr-sim":
            peer = CompiledScan(peer, cases, classes)
        theirs = partial(peer.explain, queries, targets, **options)
        times = timing.take_turns(ours, theirs, turns=1 if line.queries > 10_000 else 5)
    note = f"build {build_time:.1f} s, first call {first_time:.2f} s, {peak[0] / 2**20:,.0f} MiB"
    timing.compare(
        line.name, *times, peer.name, note if line in HEADLINES else getattr(peer, "note", "")
    )


def measure_all(lines, folder, part=""):
    points = np.eye(4, dtype=np.float32)  # Loads the kernels, which a first call should not count.
    index = kd.build_index(points, folder / "warm", targets=[0, 0, 1, 1], distance="cosine")
    for method in ("global-sim", "attr-sim"):
        index.explain(points, [0] * 4, method=method)
    for line in lines:
        if str(part) in line.name:
            measure(line)


headlines, other_peers, shapes, methods = (
    partial(measure_all, each) for each in (HEADLINES, OTHER_PEERS, SHAPES, METHODS)
)
