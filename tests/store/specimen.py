"""Save a tiny store in today's format: python -m tests.store.specimen.

Run it when the format's number rises. The specimen of a released format is never made again.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import kleor_dist as kd
from kleor_dist.store.versions import FORMAT
from tests.store.world import WIDTH, World

FORMATS = Path(__file__).parent / "formats"
WEIGHTS = (np.arange(WIDTH * 3).reshape(WIDTH, 3) % 7 - 3).astype(np.float32)
COLLECTED, MODELLED, CURRENT = 1, 2, 4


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


def save_specimen():
    with tempfile.TemporaryDirectory() as folder:
        world = fill(World(folder))
        world.build(projection=None, projection_version=None)
        world.build(projection=classifier(), projection_version=None, distance="cosine")
        kd.gc(world.store, keep_days=0)
        world.build()
        world.remove("part-2")  # It stays in the partition, masked.
        assert world.build().version == CURRENT
        return shutil.make_archive(str(FORMATS / str(FORMAT)), "zip", world.store)


if __name__ == "__main__":
    print(save_specimen())
