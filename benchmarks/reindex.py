"""What reindexing costs: python -m benchmarks.reindex [no-op] [append] [appends] [scale].

A name may carry a size, as in `append:100000`.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import kleor_dist as kd
from benchmarks import timing, workloads
from tests.oracle import assert_same

QUERIES, K = 2000, 5
FILE_ROWS = 10_000


def save_small_files(source, numbers, rows):
    for number in numbers:
        inputs = np.random.default_rng(number).standard_normal((rows, 32), np.float32)
        np.savez(source / f"{number:06d}.npz", inputs=inputs, targets=np.arange(rows) % 3)


def no_op(source, store, shards=1000):
    save_small_files(source, range(shards), rows=100)
    build = partial(kd.build_index, source, store)
    build()
    (seconds,) = timing.take_turns(build)
    assert build().version == 1
    timing.print_row(f"Nothing changed, {shards:,} shards", f"{seconds:.2f} s")


def append(source, store, rows=1_000_000):
    """Through the model. Both builds find it loaded, which favours neither."""
    added, files = rows // 100, []
    for block in workloads.shifted_fashion(rows + added):
        for start in range(0, len(block), added):
            files.append(source / f"{len(files):04d}.npy")
            np.save(files[-1], block[start : start + added])
    late = files[-1].rename(source.parent / files[-1].name)
    projection = kd.LatentSpaceProjection(workloads.fashion_model(), "embedding")
    kd.build_index(late, source.parent / "warm.zarr", projection=projection)
    build = partial(kd.build_index, source, store, projection=projection)
    full = timing.seconds(build)
    late.rename(files[-1])
    update = timing.seconds(build)
    assert len(kd.open_index(store)) == rows + added
    timing.print_row(f"Full build of {rows:,} images through the model", f"{full:.1f} s")
    timing.print_row("Appending 1%", f"{update:.2f} s, {update / full:.1%} of that")


def appends(source, store, count=200, rows=1000):
    """The last cases of `latent` arrive a few at a time."""
    cases, classes, queries, targets = workloads.load("latent")
    first = len(cases) - count * rows

    def save(start, stop):
        np.savez(source / f"{start:07d}.npz", inputs=cases[start:stop], targets=classes[start:stop])

    for start in range(0, first, FILE_ROWS):
        save(start, min(first, start + FILE_ROWS))
    kd.build_index(source, store)
    times = []
    for start in range(first, len(cases), rows):
        save(start, start + rows)
        times.append(timing.seconds(partial(kd.build_index, source, store)))
        kd.gc(store, keep_days=0)
    indexes = kd.open_index(store), kd.build_index(source, source.parent / "fresh.zarr")
    searches = [partial(i.explain, queries[:QUERIES], targets[:QUERIES], k=K) for i in indexes]
    assert_same(*(search() for search in searches))
    updated, fresh = timing.take_turns(*searches)
    partitions = " and ".join(str(index.info()["partitions"]) for index in indexes)
    timing.print_row(
        f"Appending {rows:,} cases", f"{np.median(times):.2f} s, at worst {max(times):.2f} s"
    )
    timing.print_row(
        f"Search after {count} such appends",
        f"{updated:.3f} s, {updated / fresh:.2f} times a fresh index's ({partitions} partitions)",
    )


def scale(source, store, shards=100_000):
    save_small_files(source, range(shards), rows=10)
    build = partial(kd.build_index, source, store)
    query = np.ones((1, 32), np.float32)
    kd.build_index(source / "000000.npz", source.parent / "warm.zarr").explain(query, [0])
    steps = {
        "First dry run": partial(kd.plan_index, source, store),
        "First build": build,
        "Nothing changed": build,
        "Opening": partial(kd.open_index, store),
        "Opening, and one query": lambda: kd.open_index(store).explain(query, [0]),
        "Appending one shard": lambda: (save_small_files(source, [shards], rows=10), build()),
        "gc": partial(kd.gc, store, keep_days=0),
    }
    for name, step in steps.items():
        timing.print_row(f"{name}, {shards:,} shards", f"{timing.seconds(step):.2f} s")
    size = max(path.stat().st_size for path in store.glob("manifests/*"))
    timing.print_row(f"A manifest, {shards:,} shards", f"{size / 2**20:.0f} MiB")


RUNS = {"no-op": no_op, "append": append, "appends": appends, "scale": scale}

if __name__ == "__main__":
    print(timing.describe_machine(), end="\n\n")
    timing.print_header("Reindexing", "Cost")
    workloads.CACHE.mkdir(parents=True, exist_ok=True)
    for name, *size in (run.split(":") for run in sys.argv[1:] or RUNS):
        with tempfile.TemporaryDirectory(dir=workloads.CACHE) as scratch:
            (folder := Path(scratch, "source")).mkdir()
            RUNS[name](folder, Path(scratch, "cases.zarr"), *map(int, size))
