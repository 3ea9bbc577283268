"""How the work scales with workers, cases and queries."""

import os
from contextlib import contextmanager
from functools import partial
from itertools import count

import dask.array
import numpy as np
import psutil
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from pyarrow import parquet

import kleor_dist as kd
from benchmarks import timing, workloads
from kleor_dist.jobs.batch import explain_files
from kleor_dist.store.fs.disk import Disk
from tests.cluster.tools import pauses
from tests.oracle import assert_same, brute_force

QUERIES, K, CHECKED = 2000, 5, 3
BLOCK_ROWS = 25_000


@contextmanager
def one_core_workers(number, **options):
    """A user's own cluster, each worker pinned to a core."""
    options |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=number, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for pid, core in zip(client.run(os.getpid).values(), os.sched_getaffinity(0), strict=False):
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, [core])
        yield client


def mixed_cases(span):
    """Cases of `latent`, each moved up to a third of the way to another of its class."""
    cases, classes = workloads.load("latent")[:2]
    rows, random = np.arange(*span) % len(cases), np.random.default_rng(span[0])
    by_class = np.argsort(classes, kind="stable")
    starts = np.searchsorted(classes[by_class], np.arange(classes.max() + 2))
    partners = by_class[random.integers(starts[classes[rows]], starts[classes[rows] + 1])]
    own = cases[rows]
    return own + random.random((len(rows), 1), np.float32) / 3 * (cases[partners] - own)


def build_mixed(store, rows, client=None):
    """From a lazy array, so that only the store takes room."""
    cases, classes = workloads.load("latent")[:2]
    spans = [(start, min(start + BLOCK_ROWS, rows)) for start in range(0, rows, BLOCK_ROWS)]
    graph = {("mixed", n, 0): (partial(mixed_cases, span),) for n, span in enumerate(spans)}
    chunks = tuple(stop - start for start, stop in spans), cases.shape[1:]
    source = dask.array.Array(graph, "mixed", chunks, cases.dtype)
    targets = np.resize(classes, rows)
    return kd.build_index(source, store, targets=targets, shard_rows=BLOCK_ROWS, client=client)


def ask(index):
    queries, targets = (np.array(each[:QUERIES]) for each in workloads.load("latent")[2:])
    return partial(index.explain, queries, targets, k=K)


def check(index, result):
    """Brute force, over the cases that float32 puts anywhere near as close as the claimed NUN."""
    queries, targets = (np.array(each[:CHECKED]) for each in workloads.load("latent")[2:])
    rows, cases, first = [], [], 0
    for block in index.features.blocks:
        features = block.compute(scheduler="synchronous")
        squares = np.einsum("ij,ij->i", features, features)[:, None] + (queries**2).sum(axis=1)
        near = 0.999 * squares - 2 * features @ queries.T <= result.nun_distances[:CHECKED] ** 2
        rows.append(first + np.flatnonzero(near.any(axis=1)))
        cases.append(features[near.any(axis=1)])
        first += len(features)
    rows = np.concatenate(rows)
    expected = brute_force(np.concatenate(cases), index.targets(rows), queries, targets, K)
    rows = np.append(rows, -1)
    expected = expected._replace(rows=rows[expected.rows], nun_rows=rows[expected.nun_rows])
    assert_same(result, expected, slice(CHECKED))


def two_projecting(folder, rows=500_000):
    """A whole build through the model, large enough for a partition on each worker."""
    (source := folder / "images").mkdir()
    images = np.concatenate(list(workloads.shifted_fashion(rows)))
    for number, block in enumerate(np.array_split(images, 48)):
        np.save(source / f"{number:02d}.npy", block)
    model, numbers = kd.LatentSpaceProjection(workloads.fashion_model(), "embedding"), count()

    def build(client, source=source):
        kd.build_index(source, folder / f"{next(numbers)}.zarr", projection=model, client=client)

    with one_core_workers(1) as one, one_core_workers(2) as two:
        for client in (one, two):  # Loads the model on every worker.
            build(client, source / "0[0-7].npy")
        slow, fast = timing.take_turns(
            partial(build, one), partial(build, two), turns=2, warm=False
        )
    timing.compare(f"Building from {rows:,} images, two workers", fast, slow, "one worker")


def count_files_opened():
    """On a worker: the number since the last call."""
    if not hasattr(Disk, "opened"):
        Disk.opened, plain_open = [], Disk.open
        Disk.open = lambda disk, path: Disk.opened.append(path) or plain_open(disk, path)
    number, Disk.opened = len(Disk.opened), []
    return number


def two_searching(folder, rows=1_000_000):
    cases, classes = (each[:rows] for each in workloads.load("latent")[:2])
    index = kd.build_index(cases, store := folder / "cases.zarr", targets=classes)
    check(index, expected := ask(index)())
    with one_core_workers(1) as one, one_core_workers(2) as two:
        searches = [ask(kd.open_index(store, client=client)) for client in (None, one, two)]
        two.run(count_files_opened)
        opened = []
        for _ in range(2):
            assert_same(searches[2](), expected)
            opened.append(sum(two.run(count_files_opened).values()))
        here, slow, fast = timing.take_turns(*searches, turns=9)
    note = "files opened: {} at first, then {}".format(*opened)
    timing.compare("Search, two workers", fast, slow, "one worker", note)
    timing.compare("Search, two workers", fast, here, "in process")


def ten_million(folder, rows=10_000_000):
    times = []
    for each in (rows // 10, rows):
        build = timing.seconds(partial(build_mixed, store := folder / f"{each}.zarr", each))
        index = kd.open_index(store)
        first = timing.seconds(ask(index))
        times += timing.take_turns(ask(index), turns=3, warm=False)
        check(index, ask(index)())
    name = f"Search, {rows:,} x 256, {index.info()['bytes'] / 1e9:.0f} GB"
    note = f"build {build:.0f} s, first call {first:.1f} s"
    timing.compare(name, times[1], times[0], "a tenth of the cases", note)


def out_of_core(folder, worker_megabytes=750):
    """Dask's default memory settings. The source is files, as the workers' memory is the point."""
    memory = 2 * worker_megabytes * 10**6
    (source := folder / "cases").mkdir()
    classes, rows = workloads.load("latent").classes, 4 * memory // 2100
    for start in range(0, rows, BLOCK_ROWS):
        inputs = mixed_cases((start, start + BLOCK_ROWS))
        targets = classes[np.arange(start, start + BLOCK_ROWS) % len(classes)]
        np.savez(source / f"{start:09d}.npz", inputs=inputs, targets=targets)
    store = folder / "cases.zarr"
    with one_core_workers(2, memory_limit=memory // 2) as client:
        processes = client.run(os.getpid)
        with timing.added_memory() as peak:
            build = timing.seconds(partial(kd.build_index, source, store, client=client))
            index = kd.open_index(store, client=client)
            (seconds,) = timing.take_turns(ask(index), turns=2)
        check(index, ask(index)())
        restarts = len({*client.run(os.getpid).values()} - {*processes.values()})
        timing.report(
            f"Search, a store {index.info()['bytes'] / memory:.1f} times two workers' memory",
            seconds,
            f"{memory / 1e9} GB in all; build {build:.0f} s; {pauses(client)} pauses, "
            f"{restarts} restarts; the client grew by {peak[0] / 2**20:.0f} MiB",
        )


def million_queries(folder, number=1_000_000):
    """From files to Parquet, against 100,000 cases."""
    cases, classes, inputs, targets = workloads.load("latent")
    index = kd.build_index(cases[:100_000], folder / "cases.zarr", targets=classes[:100_000])
    check(index, expected := ask(index)())
    (source := folder / "queries").mkdir()
    for file in range(number // len(inputs)):
        np.savez(source / f"{file:04d}.npz", inputs=inputs, targets=targets)
    out = folder / "out.parquet"
    with timing.added_memory() as peak:
        seconds = timing.seconds(partial(explain_files, index, [source], out, k=K))
    last = parquet.read_table(out, filters=[("query", ">=", number - len(inputs))]).to_pandas()
    assert_array_equal(last.groupby("query")["nun_row"].first()[:QUERIES], expected.nun_rows)
    note = f"the process grew by {peak[0] / 2**20:.0f} MiB"
    timing.report(f"{number:,} queries from files to Parquet, subset", seconds, note)
