"""A store of every format stays readable, by this package and by plain zarr."""

import json
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import VersionCollected
from kleor_dist.store.versions import FORMAT
from tests.oracle import assert_same, brute_force
from tests.store import specimen
from tests.store.world import QUERIES, World


@pytest.fixture(params=range(1, FORMAT + 1))
def old(request, tmp_path):
    world = specimen.fill(World(tmp_path))
    shutil.unpack_archive(specimen.FORMATS / f"{request.param}.zip", world.store)
    return world


def test_it_opens_whole(old):
    old.remove("part-2")
    kd.verify(old.store)
    old.check(index := old.open(source=old.source))
    rows, expected = np.arange(len(index)), old.snapshot()
    assert_array_equal(index.labels(rows), expected.column("labels"))
    assert_array_equal(index.cases(rows), expected.column("inputs"))
    with pytest.raises(VersionCollected):
        old.open(version=specimen.COLLECTED)


def test_its_model_still_projects_queries(old):
    cases, classes = (old.snapshot().column(name) for name in ("inputs", "targets"))
    queries, targets = QUERIES.values()
    features = cases @ specimen.WEIGHTS, classes, queries @ specimen.WEIGHTS, targets
    result = kd.open_index(old.store, version=specimen.MODELLED).explain(queries, targets, k=3)
    assert_same(result, brute_force(*features, k=3, distance="cosine"))


def test_it_is_updated_without_projecting_again(old):
    old.check(old.build())
    assert old.projected() == []


def test_plain_zarr_reads_the_arrays_that_a_manifest_lists(tmp_path):
    world = specimen.fill(World(tmp_path))
    world.build()
    manifest = json.loads((world.store / "manifests/00000001.json").read_text())["manifest"]
    root, expected = zarr.open_group(world.store, mode="r"), world.snapshot()

    def read(arrays):
        folders = (array["metadata"][0].removesuffix("/zarr.json") for array in arrays)
        return np.concatenate([root[folder][:] for folder in folders])

    shards = manifest["contents"]["shards"]
    features = read(shard["projected"]["features"] for shard in shards)
    assert_array_equal(features, world.projection.features(expected.column("inputs")))
    assert_array_equal(read(s["targets"]["keys"] for s in shards), expected.column("targets"))
    assert read(shard["ids"] for shard in shards).tolist() == expected.column("ids").tolist()
