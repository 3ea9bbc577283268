"""What reindexing costs."""

from functools import partial

import numpy as np
import pandas as pd

import kleor_dist as kd
from benchmarks import timing, workloads
from tests.oracle import assert_same

QUERIES, K = 2000, 5
FILE_ROWS = 10_000


def places(folder):
    (folder / "source").mkdir()
    return folder / "source", folder / "cases.zarr"


def save_small_files(source, numbers, rows):
    for number in numbers:
        inputs = np.random.default_rng(number).standard_normal((rows, 32), np.float32)
        np.savez(source / f"{number:06d}.npz", inputs=inputs, targets=np.arange(rows) % 3)


def no_op(folder, shards=1000):
    source, store = places(folder)
    save_small_files(source, range(shards), rows=100)
    build = partial(kd.build_index, source, store)
    build()
    (seconds,) = timing.take_turns(build)
    assert build().version == 1
    timing.report(f"Nothing changed, {shards:,} shards", seconds)


def append(folder, rows=1_000_000):
    """Through the model. Both builds find it loaded, which favours neither."""
    source, store = places(folder)
    added, files = rows // 100, []
    for block in workloads.shifted_fashion(rows + added):
        for start in range(0, len(block), added):
            files.append(source / f"{len(files):04d}.npy")
            np.save(files[-1], block[start : start + added])
    late = files[-1].rename(folder / files[-1].name)
    projection = kd.LatentSpaceProjection(workloads.fashion_model(), "embedding")
    kd.build_index(late, folder / "warm.zarr", projection=projection)
    build = partial(kd.build_index, source, store, projection=projection)
    full = timing.seconds(build)
    late.rename(files[-1])
    update = timing.seconds(build)
    assert len(kd.open_index(store)) == rows + added
    name = f"Appending 1% to {rows:,} images, through the model"
    timing.compare(name, update, full, "the full build")


def appends(folder, count=200, rows=1000):
    """The last cases of `latent` arrive a few at a time."""
    source, store = places(folder)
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
    indexes = kd.open_index(store), kd.build_index(source, folder / "fresh.zarr")
    searches = [partial(i.explain, queries[:QUERIES], targets[:QUERIES], k=K) for i in indexes]
    assert_same(*(search() for search in searches))
    updated, fresh = timing.take_turns(*searches)
    partitions = " and ".join(str(index.info()["partitions"]) for index in indexes)
    timing.report(f"Appending {rows:,} cases", np.median(times), f"at worst {max(times):.2f} s")
    name = f"Search after {count} such appends"
    timing.compare(name, updated, fresh, "a fresh index", f"{partitions} partitions")


def shards(folder, count=100_000):
    source, store = places(folder)
    save_small_files(source, range(count), rows=10)
    build = partial(kd.build_index, source, store)
    query = np.ones((1, 32), np.float32)
    kd.build_index(source / "000000.npz", folder / "warm.zarr").explain(query, [0])
    steps = {
        "First dry run": partial(kd.plan_index, source, store),
        "First build": build,
        "Nothing changed": build,
        "Opening": partial(kd.open_index, store),
        "Opening, and one query": lambda: kd.open_index(store).explain(query, [0]),
        "Appending one shard": lambda: (save_small_files(source, [count], rows=10), build()),
        "gc": partial(kd.gc, store, keep_days=0),
    }
    times = {name: timing.seconds(step) for name, step in steps.items()}
    for name, seconds in times.items():
        timing.report(f"{name}, {count:,} shards", seconds)


def small_appends(folder, kind="embeddings", count=500):
    """An 8 MB source arrives a file at a time, and every version is kept."""
    source, store = places(folder)
    cases, classes, queries, targets = workloads.load("latent")
    queries, targets, rows = np.array(queries[:QUERIES]), targets[:QUERIES], 16
    if kind == "table":  # With a date that grows, and categories that go on arriving.
        rows, columns = 100, np.argsort(cases[:10_000].var(axis=0))[-18:]
        shops = np.random.default_rng(0).zipf(1.5, count * rows).clip(0, 500)
        table = pd.DataFrame(cases[: count * rows, columns]).add_prefix("x")
        table = table.assign(day=table.index // rows, shop=[f"shop{each}" for each in shops])
        queries = pd.DataFrame(queries[:, columns]).add_prefix("x").assign(day=count, shop="shop1")
    for number in range(count):
        span = slice(number * rows, (number + 1) * rows)
        if kind == "table":
            table[span].assign(targets=classes[span]).to_csv(
                source / f"{number:03d}.csv", index=False
            )
        else:
            np.savez(source / f"{number:03d}.npz", inputs=cases[span], targets=classes[span])
        updated = kd.build_index(source, store)
    indexes = updated, kd.build_index(source, folder / "fresh.zarr")
    searches = [partial(index.explain, queries, targets, k=K) for index in indexes]
    assert_same(*(search() for search in searches))
    held, given = (
        sum(p.stat().st_size for p in d.rglob("*") if p.is_file()) for d in (store, source)
    )
    note = f"all versions take {held / given:.1f} times the source's {given / 1e6:.0f} MB"
    name = f"Search after {count} small appends, {kind}"
    timing.compare(name, *timing.take_turns(*searches), "a fresh index", note)


small_table_appends = partial(small_appends, kind="table")
