"""Dry runs, and disks that are full or fill up."""

import errno
import itertools
import json
import os
import resource
import shutil
from functools import partial

import numpy as np
import pytest

import kleor_dist as kd
from kleor_dist.errors import StorageError
from kleor_dist.store.fs.disk import Disk
from tests.data import embeddings, save_shards
from tests.store.faults import before_each_step, in_child


def usage(store):
    paths = list(store.rglob("*"))
    return np.array([sum(path.stat().st_size for path in paths), len(paths)])


def test_a_dry_run_names_the_work_and_writes_nothing(world, kleor):
    def dry_run():
        return json.loads(kleor("index", world.source, world.store, "--dry-run", "--json"))

    assert dry_run()["shards_to_project"] == 4
    assert not world.store.exists()
    kleor("index", world.source, world.store)
    world.path("part-000").touch()
    assert (dry_run()["bytes_needed"], dry_run()["files_needed"]) == (0, 0)

    world.put("new", seed=9, rows=20)
    files, plan = world.stored(), dry_run()
    assert (plan["files_to_project"], plan["rows_to_project"]) == (["new.npz"], 20)
    assert (plan["shards_reused"], world.stored()) == (4, files)


@pytest.mark.usefixtures("always_packing")
def test_the_forecast_covers_a_build_a_compaction_and_a_new_distance(tmp_path, store):
    data = embeddings(rows=8000, width=128)
    source = save_shards(tmp_path / "source", data, 8)
    late = (source / "part-007.npz").rename(tmp_path / "late.npz")
    for step, distance in enumerate(("euclidean", "euclidean", "cosine")):
        if step == 1:
            late.rename(source / "part-007.npz")
        plan, before = kd.plan_index(source, store, distance=distance), usage(store)
        index = kd.build_index(source, store, distance=distance)
        size, files = usage(store) - before
        assert size <= plan.bytes_needed <= 1.4 * size
        assert files <= plan.files_needed
    data.check(index, "cosine")


@pytest.mark.parametrize(("measure", "unit"), [("free_bytes", "bytes"), ("free_files", "inodes")])
def test_a_build_that_cannot_fit_is_refused_at_the_start(built, monkeypatch, measure, unit):
    monkeypatch.setattr(Disk, measure, lambda self: 5)
    built.path("part-000").touch()
    assert built.build().version == 1
    built.put("new", seed=9)
    files = built.stored()
    with pytest.raises(StorageError, match=f"needs about .* {unit}, .* has 5 free"):
        built.build()
    assert (built.projected(), built.stored()) == ([], files)


def fill_disk_at(step, fired, number, call):
    if number >= step:
        fired.append(call)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_disk_that_fills_at_any_step_leaves_a_version_whole(built, tmp_path):
    snapshots = {1: built.snapshot()}
    built.put("new", seed=9)
    snapshots[2], errors = built.snapshot(), []
    shutil.copytree(built.store, tmp_path / "original")
    for step in itertools.count(1):
        fill_disk = partial(fill_disk_at, step, fired := [])
        with before_each_step(fill_disk, calls=["mkdir", "fsync", "replace", "link"]):
            try:
                assert built.build().version == 2
            except StorageError as error:
                errors.append(str(error))
        if not fired:
            break
        index = built.open()
        snapshots[index.version].check(index)
        assert not built.stored("**/.draft-*") + built.stored("leases/*")
        built.check(built.build())
        shutil.rmtree(built.store)
        shutil.copytree(tmp_path / "original", built.store)
    assert len(errors) > 20
    assert all("No space left" in error for error in errors)


def build_in_small_files(world):
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    with pytest.raises(StorageError, match=r"partitions/.*too large"):
        world.build()


def test_a_write_that_the_kernel_cuts_short_loses_no_projection(built):
    before = built.snapshot()
    built.put("new", seed=9)
    built.remove("part-000")  # So that a partition is written.
    assert in_child(build_in_small_files, built)
    before.check(built.open())
    built.check(built.build())
    assert len(built.projected()) == 1


def collect_without_writing_a_byte(store):
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    assert kd.gc(store, keep_days=0).versions == (1,)


def test_gc_works_on_a_full_disk(built):
    built.put("new", seed=9)
    built.build()
    assert in_child(collect_without_writing_a_byte, built.store)
    built.check()
