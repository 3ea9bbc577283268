"""Building from each kind of source, beside reading it with its usual library, in one thread."""

import shutil
import tarfile
from functools import partial

import numpy as np
import pandas as pd
from PIL import Image

import kleor_dist as kd
from benchmarks import timing, workloads


def _compare(name, source, read, peer, **options):
    store = source.with_name("store")
    build = partial(kd.build_index, source, store, **options)
    clear = partial(shutil.rmtree, store, ignore_errors=True)
    timing.compare(
        f"Building from {name}", *timing.take_turns(build, read, turns=3, before=clear), peer
    )


def tables(folder, rows=500_000):
    import zarr

    cases, classes = (np.array(each[:rows]) for each in workloads.load("latent")[:2])
    np.savez(path := folder / "cases.npz", inputs=cases[:100_000], targets=classes[:100_000])
    _compare("subset as .npz", path, lambda: np.load(path)["inputs"], "`np.load`")
    zarr.save_group(
        path := folder / "cases.zarr", inputs=cases[:100_000], targets=classes[:100_000]
    )
    _compare("subset as zarr", path, lambda: zarr.open(path)["inputs"][:], "zarr")
    frame = pd.DataFrame({"embedding": list(cases[:100_000]), "targets": classes[:100_000]})
    frame.to_parquet(path := folder / "lists.parquet")
    _compare("subset as Parquet lists", path, partial(pd.read_parquet, path), "pandas")

    frame = workloads.mixed_table(cases, classes)
    for suffix, write, read in [
        ("csv", frame.to_csv, pd.read_csv),
        ("parquet", frame.to_parquet, pd.read_parquet),
    ]:
        write(path := folder / f"table.{suffix}", index=False)
        _compare(f"a mixed .{suffix}, {rows:,} x 20", path, partial(read, path), "pandas")


def images(folder, rows=20_000):
    import tensorflow as tf

    pixels, labels = (each[:rows] for each in workloads.fashion("train"))
    paths = [folder / "images" / str(label) / f"{row}.png" for row, label in enumerate(labels)]
    with (
        tarfile.open(folder / "images.tar", "w") as archive,
        tf.io.TFRecordWriter(str(folder / "images.tfrecord")) as records,
    ):
        for path, image, label in zip(paths, pixels, labels, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(image[..., 0] * 255)).save(path)
            archive.add(path, f"{label}/{path.name}")
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(path.read_bytes())
            example.features.feature["label"].int64_list.value.append(int(label))
            records.write(example.SerializeToString())

    def read():
        return [np.asarray(Image.open(path)) for path in paths]

    for name in ("images", "images.tar", "images.tfrecord"):
        kind = name.partition(".")[2] or "folders"
        _compare(f"{rows:,} PNGs in {kind}", folder / name, read, "Pillow", image_size=(28, 28, 1))
