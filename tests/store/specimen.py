"""Save tiny stores in today's format: python -m tests.store.specimen.

Run it when the format's number rises. The specimens of a released format are never made again:
those of format 1 were written by commit 272b4f2.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import kleor_dist as kd
from kleor_dist.store.versions import FORMAT
from tests.sources.samples import NUMBERS, ROLES, patients, pictures, save_pictures
from tests.store.world import WIDTH, World

FORMATS = Path(__file__).parent / "formats"
WEIGHTS = (np.arange(WIDTH * 3).reshape(WIDTH, 3) % 7 - 3).astype(np.float32)
IMAGE_WEIGHTS = (np.arange(240 * 3).reshape(240, 3) % 5 - 2).astype(np.float32)
COLLECTED, MODELLED, CURRENT = 1, 2, 4
TABLE_PROJECTED, TABLE_UNSCALED = 1, 2


def fill(world):
    for seed in range(5):
        ids = [f"part-{seed}.npz:{offset}" for offset in range(12)]
        world.put(f"part-{seed}", seed, labels=np.arange(12) + seed, ids=ids)
    return world


def classifier():
    import keras

    layers = [keras.layers.Dense(3, use_bias=False, name="head"), keras.layers.Softmax()]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    model.set_weights([WEIGHTS])
    return kd.LatentSpaceProjection(model, "logits")


def save_table(folder):
    """In two files, the second with its columns in another order. One row has to be skipped."""
    (source := Path(folder, "table")).mkdir()
    cases = patients()
    cases[:70].to_csv(source / "a.csv", index=False)
    last = cases[70:].astype({"glucose": object})
    pd.concat([last, last[:1].assign(glucose="high")]).iloc[:, ::-1].to_csv(
        source / "b.csv", index=False
    )
    return source


def save_images(folder):
    save_pictures(source := Path(folder, "pets"), pictures())
    return source


def image_classifier():
    import keras

    model = keras.Sequential(
        [keras.Input((8, 10, 3)), keras.layers.Flatten(), keras.layers.Dense(3, use_bias=False)]
    )
    model.set_weights([IMAGE_WEIGHTS])
    return kd.LatentSpaceProjection(model, "logits")


def build_arrays(folder):
    world = fill(World(folder))
    world.build(projection=None, projection_version=None)
    world.build(projection=classifier(), projection_version=None, distance="cosine")
    kd.gc(world.store, keep_days=0)
    world.build()
    world.remove("part-2")  # In format 1 it stays in the partition, masked.
    assert world.build().version == CURRENT
    return world.store


def build_table(folder):
    source, store = save_table(folder), Path(folder, "store")
    options = {"on_error": "skip", "shard_rows": 50, "categorical": ["city"], **ROLES}
    kd.build_index(
        source, store, features=NUMBERS, projection=np.negative, projection_version="1", **options
    )
    options |= {"features": None, "projection": None}
    kd.build_index(source, store, scale=False, **options)
    kd.build_index(source, store, scale=True, distance="manhattan", **options)
    return store


def build_images(folder):
    options = {"projection": image_classifier(), "preprocess": "none", "shard_rows": 5}
    kd.build_index(save_images(folder), store := Path(folder, "store"), **options)
    kd.gc(store, keep_days=0)
    return store


BUILDERS = {"": build_arrays, "-table": build_table, "-images": build_images}

if __name__ == "__main__":
    for suffix, build in BUILDERS.items():
        if not (FORMATS / f"{FORMAT}{suffix}.zip").exists():
            with tempfile.TemporaryDirectory() as folder:
                print(shutil.make_archive(str(FORMATS / f"{FORMAT}{suffix}"), "zip", build(folder)))
