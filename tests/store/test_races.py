"""Builders, `gc` and readers at once: at the worst moments, and then at whichever they meet."""

import threading
import time
from types import SimpleNamespace

import pytest

import kleor_dist as kd
from kleor_dist.errors import StorageError
from tests.store.contest import run_contest
from tests.store.faults import interrupted


def rival_build(world, *, collect=False):
    world.put("part-000", seed=20)
    world.put("rival", seed=21)
    world.build()
    return collect and kd.gc(world.store, keep_days=0)


def test_the_loser_of_a_commit_lists_the_source_again(built):
    built.put("mine", seed=9)

    def rival():
        rival_build(built)
        built.put("latest", seed=22)

    with interrupted("create", "manifests", rival):
        index = built.build()
    assert (index.version, index.last_build.shards_projected) == (3, 2)
    built.check(index)
    projected = built.projected()
    assert len(projected) == len(set(projected)) == 4


def test_two_first_builds_make_one_version(world):
    with interrupted("create", "manifests", world.build):
        index = world.build()
    assert index.version == 1
    world.check(index)


def test_a_build_with_nothing_to_do_does_not_return_a_superseded_version(built):
    with interrupted("write", "leases", lambda: rival_build(built)):
        built.check(built.build())


@pytest.mark.parametrize(
    ("method", "folder"), [("open", "manifests"), ("open", "probes"), ("write", "leases")]
)
def test_a_builder_whose_base_is_collected_starts_again(built, method, folder):
    built.put("mine", seed=9)
    with interrupted(method, folder, lambda: rival_build(built, collect=True)) as fired:
        index = built.build()
    assert fired[0].versions == (1,)
    built.check(index)
    kd.verify(built.store)


def test_a_collected_number_is_not_used_again(built):
    built.remove("part-003")

    def rivals():
        rival_build(built)
        built.put("later", seed=22)
        built.build()
        assert kd.gc(built.store, keep_days=0).versions == (1, 2)

    with interrupted("write", "leases", rivals):
        index = built.build()
    assert index.version == 3
    built.check(index)


@pytest.mark.parametrize("restoring", [False, True])
def test_gc_touches_nothing_under_a_writer(built, restoring):
    before = built.snapshot()
    rival_build(built)
    built.put("mine", seed=9)
    with interrupted("create", "manifests", lambda: kd.gc(built.store, keep_days=0)) as fired:
        kd.restore(built.store, 1) if restoring else built.build()
    assert fired[0].postponed
    (before if restoring else built).check(built.open())


def test_a_builder_waits_for_gc_and_does_not_reuse_what_that_frees(built, caplog):
    rival_build(built)
    built.put("part-000", seed=0)  # As in version 1, whose features gc is about to delete.
    builder = threading.Thread(target=built.build)

    def start_builder():
        builder.start()
        while "Waiting for gc" not in caplog.text and builder.is_alive():
            time.sleep(0.01)
        return builder.is_alive()

    built.projected()
    with interrupted("delete", "manifests", start_builder) as fired:
        kd.gc(built.store, keep_days=0)
    builder.join()
    assert (fired, len(built.projected())) == ([True], 1)
    built.check()
    kd.verify(built.store)


@pytest.fixture
def suspend(built, monkeypatch):
    """Make it as if all holders of leases had been stopped for an hour."""

    def suspend():
        built.expire_leases()
        later = SimpleNamespace(time=lambda: time.time() + 3600, sleep=time.sleep)
        monkeypatch.setattr("kleor_dist.store.leases.time", later)

    return suspend


@pytest.mark.usefixtures("always_packing")
def test_a_builder_that_overslept_its_lease_does_not_commit_what_gc_freed(built, suspend):
    built.put("mine", seed=9)

    def collect_meanwhile():
        suspend()
        return kd.gc(built.store, keep_days=0)

    with interrupted("write", "partitions", collect_meanwhile) as fired:
        index = built.build()
    assert fired[0].files > 0
    built.check(index)
    kd.verify(built.store)


def test_gc_that_overslept_its_lease_stops(built, suspend):
    before = built.snapshot()
    rival_build(built)

    def restore_meanwhile():
        suspend()
        kd.restore(built.store, 1)

    with (
        interrupted("delete", "manifests", restore_meanwhile),
        pytest.raises(StorageError, match="lost its lease"),
    ):
        kd.gc(built.store, keep_days=0)
    before.check(built.open())
    kd.verify(built.store)


@pytest.mark.usefixtures("always_packing")
def test_a_long_build_keeps_renewing_its_lease(built, monkeypatch):
    monkeypatch.setattr("kleor_dist.store.leases.LEASE_SECONDS", 4.0)
    built.put("mine", seed=9)

    def await_renewal():
        built.expire_leases()
        (lease,) = built.stored("leases/write-*")
        while lease.stat().st_mtime < time.time() - 60:
            time.sleep(0.01)
        return kd.gc(built.store, keep_days=0)

    with interrupted("write", "partitions", await_renewal) as fired:
        built.check(built.build())
    assert fired[0].postponed


def test_opening_follows_a_version_that_is_collected_meanwhile(built):
    with interrupted("open", "manifests", lambda: rival_build(built, collect=True)):
        built.check(built.open())


@pytest.mark.parametrize("folder", ["manifests", "features"])
def test_verify_does_not_take_what_gc_frees_for_damage(built, folder):
    rival_build(built)
    with interrupted("open", folder, lambda: kd.gc(built.store, keep_days=0)) as fired:
        kd.verify(built.store)
    assert fired[0].versions == (1,)


def test_racing_processes_lose_no_update_and_mislead_no_reader(built):
    run_contest(built, appends=6)
