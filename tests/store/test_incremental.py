"""A build costs what changed, and never reuses a stale feature."""

import json
import os
import shutil
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import InvalidInput, NotFound, SourceChanged
from kleor_dist.sources import files
from kleor_dist.store.fs.disk import Disk
from tests.store.faults import interrupted
from tests.store.world import QUERIES, World, cases_of


def source_files_read(world, action):
    with patch.object(Disk, "open", autospec=True, side_effect=Disk.open) as spy:
        action()
    calls = (call.args for call in spy.call_args_list)
    return {path for disk, path in calls if disk.url == str(world.source)}


def test_only_new_and_changed_files_are_read_and_projected(built):
    built.put("part-001", seed=11)
    built.put("part-0015", seed=12)
    built.remove("part-000")
    assert source_files_read(built, built.build) == {"part-001.npz", "part-0015.npz"}
    assert len(built.projected()) == 2
    built.check()
    assert built.open().info()["shards_reused"] == 2


def test_nothing_changed_reads_nothing_and_makes_no_version(built):
    assert source_files_read(built, built.build) == set()
    assert (built.projected(), built.open().version) == ([], 1)


def test_a_touched_file_is_read_once_and_makes_no_version(built):
    for name in ("part-001", "part-002"):
        built.path(name).touch()
        assert source_files_read(built, built.build) == {f"{name}.npz"}
    kd.gc(built.store, keep_days=0)
    assert source_files_read(built, built.build) == set()
    assert (built.projected(), built.open().version) == ([], 1)


def test_a_renamed_or_copied_file_is_not_projected(built):
    built.put("copy", seed=1)
    built.put("renamed", seed=2)
    built.remove("part-002")
    built.check(built.build())
    assert built.projected() == []


def test_a_rewrite_that_keeps_size_inode_and_mtime_is_seen(built):
    path = built.path("part-001")
    before = path.stat()
    built.files["part-001"] = cases_of(seed=7)
    with path.open("r+b") as file:
        np.savez(file, **built.files["part-001"])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    after = path.stat()
    assert (after.st_size, after.st_ino) == (before.st_size, before.st_ino)
    built.check(built.build())
    assert len(built.projected()) == 1


def test_a_file_that_changes_during_a_build_is_not_committed(built):
    built.put("new", seed=5)
    with (
        interrupted("write", "features", lambda: built.put("new", seed=6)),
        pytest.raises(SourceChanged, match=r"new\.npz"),
    ):
        built.build()
    assert built.open().version == 1
    built.check(built.build())


def test_an_array_changed_in_place_projects_only_that_shard(built, tmp_path):
    inputs, targets = cases_of(seed=0, rows=60).values()
    options = {"projection": built.projection, "projection_version": "1", "shard_rows": 20}
    kd.build_index(inputs, tmp_path / "array", targets=targets, **options)
    inputs[25] += 1
    index = kd.build_index(inputs, tmp_path / "array", targets=targets, **options)
    assert (index.last_build.shards_projected, index.last_build.shards_reused) == (1, 2)
    assert_array_equal(index.features, built.projection.features(inputs))


def test_a_new_projection_version_projects_everything(built):
    built.retrain(3)
    built.check(built.build())
    assert len(built.projected()) == 4


def test_a_callable_without_a_version_is_never_trusted(world):
    for factor in (2, 2, 3):
        world.retrain(factor)
        world.check(world.build(projection_version=None))
        assert len(world.projected()) == 4


def test_a_changed_callable_under_its_old_version_is_refused(built):
    built.retrain(3)
    with pytest.raises(InvalidInput, match="projection_version"):
        built.build(projection_version="2")


def test_a_new_distance_projects_nothing(built):
    built.distance = "cosine"
    built.check(built.build())
    assert built.projected() == []


def test_new_labels_and_targets_project_nothing(built):
    built.put("part-001", seed=1, targets=np.zeros(12, int))
    built.check(built.build())
    for labels in (np.arange(48), np.arange(48)[::-1]):
        index = built.build(labels=labels)
        assert_array_equal(index.labels(np.arange(48)), labels)
        assert index.last_build.partitions_built == 0
    assert built.projected() == []


def test_a_file_that_leaves_can_return(tmp_path):
    world = World(tmp_path).fill(8)
    world.build()
    world.remove("part-002")
    world.check(world.build())
    world.put("part-002", seed=2)
    world.check(again := world.build())
    assert again.last_build.shards_projected == 0


def test_gc_keeps_what_was_projected_with_given_targets(built):
    def build():
        options = {"projection": lambda inputs, targets: inputs, "projection_version": "1"}
        return built.build(targets=np.arange(48) % 2, **options).last_build.shards_projected

    assert build() == 4
    kd.gc(built.store, keep_days=0)
    assert build() == 0


def test_a_worker_may_see_other_inodes_than_the_driver(world, monkeypatch):
    """As on a FUSE mount, or with a copy of the source on each node."""
    describe = files.describe_file
    monkeypatch.setattr(files, "describe_file", lambda *at: describe(*at)._replace(fingerprint="n"))
    world.check(world.build())


def test_a_file_that_changes_before_its_worker_looks_is_not_committed(built):
    built.put("new", seed=5)
    with (
        interrupted("settle", "new", lambda: built.put("new", seed=6)),
        pytest.raises(SourceChanged, match=r"new\.npz"),
    ):
        built.build()


@pytest.mark.parametrize("left", [1, 0])
def test_a_shrunken_source_is_refused_unless_allowed(built, left):
    before = built.snapshot()
    for name in list(built.files)[left:]:
        built.remove(name)
    with pytest.raises(SourceChanged, match=f"from 48 cases to {12 * left}.*allow_shrink"):
        built.build()
    before.check(built.open())
    assert len(built.build(allow_shrink=True)) == 12 * left


def test_an_emptied_index_refuses_questions_and_can_be_filled_again(built):
    shutil.rmtree(built.source)
    index = built.build(allow_shrink=True)
    assert (index.info()["rows"], built.build().version) == (0, 2)
    for ask in (lambda: index.explain(*QUERIES.values()), lambda: index.features):
        with pytest.raises(NotFound, match="has no cases"):
            ask()
    kd.gc(built.store, keep_days=0)
    assert not built.stored("features/*/*")
    built.source.mkdir()
    built.check(built.fill(4).build())


def test_one_empty_place_among_several_is_refused_whatever_is_allowed(tmp_path, store):
    places = [World(tmp_path / name).fill(1).source for name in "ab"]
    kd.build_index(places, store)
    shutil.rmtree(places[0])
    with pytest.raises(NotFound, match="mounted"):
        kd.build_index(places, store, allow_shrink=True)
    shutil.rmtree(places[1])
    assert len(kd.build_index(places, store, allow_shrink=True)) == 0


def test_a_mistyped_source_never_empties_the_index(built, tmp_path):
    built.source = tmp_path / "sorce"
    with pytest.raises(NotFound, match="sorce"):
        built.build(allow_shrink=True)


def test_info_counts_the_last_build_even_if_it_made_no_version(world, kleor):
    def counts():
        kleor("index", world.source, world.store)
        info = json.loads(kleor("info", world.store, "--json"))
        return info["version"], info["shards_projected"], info["shards_reused"]

    assert counts() == (1, 4, 0)
    assert counts() == (1, 0, 4)
    world.put("new", seed=9)
    assert counts() == (2, 1, 4)
