"""Reindexing through a Keras model."""

import subprocess
import sys

import numpy as np
import pytest

import kleor_dist as kd
from kleor_dist.errors import DamagedStore
from tests.oracle import assert_same, brute_force
from tests.store.world import QUERIES, WIDTH, World, flip_bit


def save_model(path, seed):
    """Returns its layers as NumPy functions, which small whole weights make exact."""
    import keras

    random = np.random.default_rng(seed)
    first, second = (random.integers(-2, 3, (WIDTH, WIDTH)).astype(np.float32) for _ in range(2))
    layers = [keras.layers.Dense(WIDTH, use_bias=False, name=name) for name in ("one", "two")]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    model.set_weights([first, second])
    model.save(path)
    return {"one": lambda inputs: inputs @ first, "two": lambda inputs: inputs @ first @ second}


def build(world, layer):
    projection = kd.LatentSpaceProjection(world.folder / "model.keras", layer)
    return kd.build_index(world.source, world.store, projection=projection)


def check(world, index, layer):
    cases, classes = (world.snapshot().column(name) for name in ("inputs", "targets"))
    queries, targets = QUERIES.values()
    expected = brute_force(layer(cases), classes, layer(queries), targets, k=3)
    assert_same(index.explain(queries, targets, k=3), expected)


@pytest.fixture
def modelled(tmp_path):
    world = World(tmp_path).fill(3)
    world.layers = save_model(tmp_path / "model.keras", seed=0)
    build(world, "one")
    return world


def test_other_weights_or_another_layer_project_everything(modelled):
    import keras

    old, path = modelled.layers, modelled.folder / "model.keras"
    keras.saving.load_model(path).save(path)
    assert build(modelled, "one").version == 1

    new = save_model(path, seed=1)
    for layer in ("one", "two"):
        index = build(modelled, layer)
        assert index.last_build.shards_projected == 3
        check(modelled, index, new[layer])
    check(modelled, kd.open_index(modelled.store, version=1), old["one"])


def test_nothing_changed_loads_no_model(modelled):
    modelled.path("part-000").touch()
    script = (
        "import sys; from kleor_dist.cli import main; assert main(sys.argv[1:]) == 0;"
        "assert not {'keras', 'tensorflow'} & set(sys.modules)"
    )
    model = "--model", modelled.folder / "model.keras", "--layer", "one"
    command = [sys.executable, "-c", script, "index", modelled.source, modelled.store, *model]
    subprocess.run(command, check=True)
    assert kd.open_index(modelled.store).version == 1


def test_a_damaged_model_is_named_and_repaired(modelled):
    (stored,) = modelled.stored("models/*")
    flip_bit(stored)
    with pytest.raises(DamagedStore, match=stored.name):
        kd.open_index(modelled.store).explain(*QUERIES.values())
    index = build(modelled, "one")
    assert index.last_build.shards_projected == 0
    check(modelled, index, modelled.layers["one"])
    kd.verify(modelled.store)
