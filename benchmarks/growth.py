"""Work around the search that must grow no faster than its input: two sizes, ten times apart."""

import io
import shutil
import tarfile
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from PIL import Image

import kleor_dist as kd
from benchmarks import timing, workloads


def _table(rows):
    cases, classes = (np.array(each[:rows]) for each in workloads.load("latent")[:2])
    return workloads.mixed_table(cases, classes)


def _beside_a_tenth(name, count, seconds_for):
    """A ratio of 0.1 is linear."""
    seconds_for(count // 100)  # Imports and kernels.
    timing.compare(
        name.format(f"{count:,}"), seconds_for(count), seconds_for(count // 10), "a tenth"
    )


def _build_seconds(source, **options):
    store = source.with_name("store")
    shutil.rmtree(store, ignore_errors=True)
    return timing.seconds(partial(kd.build_index, source, store, **options))


def tiny_files(folder, count=20_000):
    lines = _table(5 * count).to_csv(index=False).splitlines(keepends=True)

    def seconds_for(count):
        (source := folder / str(count)).mkdir()
        for n in range(count):
            (source / f"{n}.csv").write_text("".join([lines[0], *lines[1 + 5 * n : 6 + 5 * n]]))
        return _build_seconds(source)

    _beside_a_tenth("Building from {} CSV files of 5 rows", count, seconds_for)


def zarr_chunks(folder, count=10_000):
    import zarr

    cases, classes = (np.array(each[: 32 * count]) for each in workloads.load("latent")[:2])

    def seconds_for(count):
        group, rows = zarr.open_group(source := folder / f"{count}.zarr"), slice(32 * count)
        group.create_array("inputs", data=cases[rows], chunks=(32, 256), compressors=None)
        group.create_array("targets", data=classes[rows])
        return _build_seconds(source, shard_rows=1024)

    _beside_a_tenth("Building from a zarr array of {} chunks", count, seconds_for)


def _report_seconds(source, queries, **options):
    shutil.rmtree(store := source.with_name("store"), ignore_errors=True)
    kd.build_index(source, store, projection_version="1", **options)
    result = kd.open_index(store, projection=options["projection"]).explain(*queries, k=5)
    return timing.seconds(partial(result.save_report, source.with_name("report.html")))


def report_from_csv(folder, rows=200_000):
    table = _table(rows).drop(columns=["a", "b"])

    def seconds_for(rows):
        table[:rows].to_csv(source := folder / "table.csv", index=False)
        return _report_seconds(source, [table[:50]], projection=np.negative, shard_rows=2048)

    _beside_a_tenth("A report of 50 queries on a projected CSV of {} rows", rows, seconds_for)


def report_from_tar(folder, rows=50_000):
    pixels, labels = (each[:rows] for each in workloads.fashion("train"))
    pixels = np.uint8(pixels * 255)

    def seconds_for(rows):
        with tarfile.open(source := folder / "images.tar.gz", "w:gz", compresslevel=1) as archive:
            for row in range(rows):
                Image.fromarray(pixels[row, ..., 0]).save(content := io.BytesIO(), "PNG")
                member = tarfile.TarInfo(f"{labels[row]}/{row}.png")
                member.size = content.tell()
                archive.addfile(member, io.BytesIO(content.getvalue()))
        options = {"projection": np.sqrt, "image_size": (28, 28, 1), "shard_rows": 1024}
        return _report_seconds(source, [pixels[:50], labels[:50].astype(str)], **options)

    _beside_a_tenth("A report of 50 queries on a projected tar.gz of {} images", rows, seconds_for)


def long_id(folder, rows=100_000):
    table = pd.DataFrame({"x": np.arange(rows) % 997, "targets": np.arange(rows) % 2})

    def measure(first_id):
        ids = [first_id, *(f"c{row}" for row in range(1, rows))]
        table.assign(ids=ids).to_csv(source := folder / "table.csv", index=False)
        shutil.rmtree(store := folder / "store", ignore_errors=True)
        tracemalloc.start()
        seconds = timing.seconds(lambda: kd.build_index(source, store).audit().to_frame())
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        return seconds, f"{peak:,.0f}"

    times, peaks = zip(*map(measure, ("c0", "c" * 2000, "c0")), strict=True)
    name = f"Building and auditing {rows:,} rows, one with an id of 2,000 characters"
    timing.compare(name, *times[1:], "a short id", f"{peaks[1]} and {peaks[2]} MiB")


def results(folder, rows=500_000):
    table = _table(rows + 2000).assign(ids=lambda table: "case " + table.index.astype(str))
    index, queries = kd.build_index(table[:rows], folder / "store"), table[rows:]
    explain = partial(index.explain, queries, k=5)
    for name in ("to_frame", "sentences"):
        times = timing.take_turns(getattr(explain(), name), explain)
        timing.compare(f"`{name}()` of 2,000 queries on a table", *times, "their search")

    one = queries[:1].to_dict("records")[0]
    (seconds,) = timing.take_turns(lambda: index.explain(one, k=5).to_frame(), turns=15)
    timing.report(f"One query with text ids, to a frame; {rows:,} x 20", seconds)
    wide = pd.DataFrame(np.random.default_rng(0).random((2001, 2000))).add_prefix("x")
    wide = wide.assign(targets=wide.index % 2, ids="case " + wide.index.astype(str))
    index = kd.build_index(wide[1:], folder / "wide")
    (seconds,) = timing.take_turns(lambda: index.explain(wide[:1], k=5).to_frame(), turns=15)
    timing.report("The same on 2,000 x 2,000", seconds)
