"""SIGKILL of real processes, before each system call that changes a store."""

import itertools
import os
import shutil
from functools import partial

import kleor_dist as kd
from kleor_dist.errors import NotFound, VersionCollected
from kleor_dist.jobs.clusters import connect
from tests.store.faults import before_each_step, count_receipts, die, finishes_before, in_child
from tests.store.world import DAY, Stretch, World


def after_each_kill(world, action):
    """Leave the store as a kill at each step of the action would, one step after another."""
    original = world.folder / "original"
    world.store.mkdir(exist_ok=True)
    shutil.copytree(world.store, original)
    for step in itertools.count(1):
        world.projected()
        if finishes_before(step, action):
            assert step > 10
            return
        yield step
        shutil.rmtree(world.store)
        shutil.copytree(original, world.store)


def test_a_first_build_killed_at_any_step_is_whole_or_absent(tmp_path):
    world, outcomes = World(tmp_path).fill(1), set()
    for _ in after_each_kill(world, world.build):
        try:
            world.check()
            outcomes.add("whole")
        except NotFound:
            outcomes.add("absent")
        world.check(index := world.build())
        assert index.version == 1
    assert outcomes == {"whole", "absent"}


def test_an_update_killed_at_any_step_leaves_a_version_whole_and_resumes(built):
    snapshots, receipts = {1: built.snapshot()}, count_receipts(built.store)
    built.put("part-000", seed=10)
    built.put("part-004", seed=14)
    snapshots[2], seen = built.snapshot(), set()
    for _ in after_each_kill(built, built.build):
        index = built.open()
        snapshots[index.version].check(index)
        kd.verify(built.store)
        finished = min(2, count_receipts(built.store) - receipts)
        seen.add((index.version, finished))

        built.projected()
        built.check(resumed := built.build())
        assert (resumed.version, len(built.projected())) == (2, 2 - finished)
    assert {(1, 0), (1, 2), (2, 2)} <= seen


def test_gc_killed_at_any_step_leaves_versions_whole_or_collected(built):
    before, outcomes = built.snapshot(), set()
    built.put("part-000", seed=10)
    built.put("part-001", seed=11)
    built.build()
    for _ in after_each_kill(built, partial(kd.gc, built.store, keep_days=0)):
        built.check()
        kd.verify(built.store)
        try:
            before.check(built.open(version=1))
            outcomes.add("whole")
        except VersionCollected:
            outcomes.add("collected")
        built.expire_leases()
        kd.gc(built.store, keep_days=0)
        assert len(built.stored("partitions/*")) == 2
    assert outcomes == {"whole", "collected"}


def test_all_data_is_synced_before_the_manifest_appears(world, monkeypatch):
    """What a power cut would test, and a kill cannot."""
    synced, unsynced, fsync = set(), [], os.fsync

    def record(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def at_commit(*_):
        paths = [world.store, *world.store.rglob("*")]
        unsynced.append({path.name for path in paths if path.stat().st_ino not in synced})

    monkeypatch.setattr(os, "fsync", record)
    with before_each_step(at_commit, calls=["link"]):
        world.build()
    assert unsynced[-1] == {"manifests"}  # That folder is synced after the link.


def build_until_commit(world):
    with before_each_step(lambda *_: die(), calls=["link"]):
        world.build()


def test_a_dead_builders_work_outlives_its_lease_until_the_retention_ends(built):
    built.put("new", seed=9)
    assert not in_child(build_until_commit, built)
    assert kd.gc(built.store, keep_days=0).postponed
    built.pass_time(DAY)
    assert not kd.gc(built.store).postponed
    assert not built.stored("leases/*") + built.stored("**/.draft-*")
    assert built.plan().shards_to_project == 0
    built.pass_time(7 * DAY)
    kd.gc(built.store)
    assert built.plan().shards_to_project == 1


class KillsItsWorker(Stretch):
    """Once, at the third shard of a file whose first two are finished."""

    def __call__(self, inputs):
        verdict = self.log.with_name("killed")
        if self.log.exists() and len(self.log.read_text().split()) == 2 and not verdict.exists():
            verdict.touch()
            die()
        return super().__call__(inputs)


def test_a_killed_worker_costs_no_finished_shard(tmp_path):
    world = World(tmp_path)
    world.put("long", seed=0, rows=60)
    world.projection = KillsItsWorker(world.projection.log, factor=2)
    with connect(workers=2) as client:
        index = world.build(client=client, shard_rows=12)
        assert (tmp_path / "killed").exists()
        world.check(index)
    projected = world.projected()
    assert len(projected) == len(set(projected)) == 5
