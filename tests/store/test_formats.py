"""A store of every format stays readable, by this package and by plain zarr."""

import json
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import VersionCollected
from kleor_dist.store.versions import FORMAT
from tests.oracle import assert_same, brute_force
from tests.sources.samples import NUMBERS, check_table, expected_for, patients, pictures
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


@pytest.fixture(params=range(1, FORMAT + 1))
def unpack(request, store):
    def unpack(name):
        shutil.unpack_archive(specimen.FORMATS / f"{request.param}-{name}.zip", store)
        kd.verify(store)

    return unpack


def test_a_table_answers_as_it_did(unpack, store, tmp_path):
    unpack("table")
    cases, queries, source = patients(), patients(15, seed=1), specimen.save_table(tmp_path)
    queries.loc[0, "income"] = np.nan
    index = kd.open_index(store)
    for method in ("global-sim", "attr-sim"):
        result, expected = (
            index.explain(queries, k=3, method=method),
            expected_for(cases, queries, k=3, method=method, distance="manhattan"),
        )
        assert_array_equal(result.nun_rows, expected.nun_rows)
        assert_allclose(result.nun_distances, expected.nun_distances, rtol=1e-14)
    assert_array_equal(
        index.explain(queries, k=3).rows,
        expected_for(cases, queries, k=3, distance="manhattan").rows,
    )
    assert index.cases([77]).tolist() == [cases.astype({"smoker": str}).iloc[77, 1:6].tolist()]
    assert (list(index.skipped), index.ids([7]), len(index.audit("label"))) == ([120], "007", 120)
    assert index.info()["classes"] == cases["predicted"].value_counts().to_dict()
    assert "instead of" in result.sentences()[1]

    check_table(kd.open_index(store, version=specimen.TABLE_UNSCALED), cases, scale=False)
    projected = kd.open_index(
        store, version=specimen.TABLE_PROJECTED, projection=np.negative, source=source
    )
    assert_array_equal(projected.explain(cases, method="similar").cases[:, 0], cases[NUMBERS])


def test_a_table_is_updated_with_its_settings(unpack, store, tmp_path):
    unpack("table")
    cases, queries, source = patients(), patients(15, seed=1), specimen.save_table(tmp_path)
    index = kd.build_index(source, store)
    assert index.last_build.changed_settings == ()
    assert_same(
        index.explain(queries, k=3), expected_for(cases, queries, k=3, distance="manhattan")
    )

    restored = kd.restore(store, specimen.TABLE_UNSCALED)
    check_table(kd.open_index(store, version=restored), cases, scale=False)
    kd.restore(store, specimen.TABLE_PROJECTED)
    with pytest.raises(kd.KleorError, match="Give projection again"):
        kd.build_index(source, store)
    again = kd.build_index(source, store, projection=np.negative, projection_version="1")
    assert again.last_build.shards_projected == 0


def test_images_with_a_model(unpack, store, tmp_path):
    unpack("images")
    source, queries = specimen.save_images(tmp_path), pictures(5, seed=1)
    logits = [
        each.reshape(len(each), -1) @ specimen.IMAGE_WEIGHTS for each in (pictures(), queries)
    ]
    expected = brute_force(logits[0], logits[0].argmax(1), logits[1], logits[1].argmax(1), k=2)
    index = kd.open_index(store, source=source)
    assert_same(index.explain(queries, k=2), expected)
    assert_array_equal(index.cases(range(12)), pictures())
    assert len(index.audit("label")) == 12

    updated = kd.build_index(source, store)
    assert (updated.last_build.shards_projected, updated.last_build.partitions_built) == (0, 0)
    assert updated.last_build.changed_settings == ()
    assert_same(updated.explain(queries, k=2), expected)


def test_plain_zarr_reads_the_arrays_that_a_manifest_lists(tmp_path):
    world = specimen.fill(World(tmp_path))
    world.build()
    manifest = json.loads((world.store / "manifests/00000001.json").read_text())["manifest"]
    root, expected = zarr.open_group(world.store, mode="r"), world.snapshot()

    def read(arrays):
        folders = (array["metadata"][0].removesuffix("/zarr.json") for array in arrays)
        return np.concatenate([root[folder][:] for folder in folders])

    lists = [json.loads((world.store / e["file"][0]).read_text()) for e in manifest["shard_lists"]]
    shards = [shard for each in lists for shard in each["shards"]]
    features = read(shard["projected"]["features"] for shard in shards)
    assert_array_equal(features, world.projection.features(expected.column("inputs")))
    assert_array_equal(read(s["targets"]["keys"] for s in shards), expected.column("targets"))
    assert read(shard["ids"] for shard in shards).tolist() == expected.column("ids").tolist()
