"""Two builders and `gc`, each in its own process, with a reader querying throughout."""

import time
from contextlib import suppress

import kleor_dist as kd
from kleor_dist.errors import VersionCollected
from kleor_dist.store.fs.disk import Disk
from tests.store.faults import PROCESSES, interrupted
from tests.store.world import Snapshot, cases_of


def run_contest(world, appends, storage=Disk):
    start, done = PROCESSES.Barrier(2), PROCESSES.Event()
    builders = [
        PROCESSES.Process(target=_append, args=(world, team, appends, start, storage))
        for team in (100, 200)
    ]
    collector = PROCESSES.Process(target=_collect, args=(world.store, done))
    index, versions = world.open(), set()
    try:
        for process in (*builders, collector):
            process.start()
        while True:
            finished = not any(builder.is_alive() for builder in builders)
            with suppress(VersionCollected):
                _snapshot_of(world, index).check(index)
                versions.add(index.version)
            if finished:
                break
            index.refresh()
        done.set()
        collector.join()
    finally:
        for process in (*builders, collector):
            process.kill()
    assert [process.exitcode for process in (*builders, collector)] == [0, 0, 0]
    assert len(versions) > 1

    for seed in (team + turn for team in (100, 200) for turn in range(appends)):
        world.files[f"part-{seed}"] = cases_of(seed)
    world.check()
    assert index.refresh().info()["kept_versions"] == [index.version]
    kd.verify(world.store)


def _append(world, team, appends, start, storage):
    for seed in range(team, team + appends):
        world.put(f"part-{seed}", seed)
        if seed == team:  # The first commits are made to collide; the rest may.
            start.wait(timeout=120)
            with interrupted("create", "manifests", lambda: start.wait(timeout=120), storage):
                index = world.build()
        else:
            index = world.build()
        assert f"part-{seed}.npz:0" in index.ids(range(len(index)))


def _collect(store, done):
    while not done.is_set():
        kd.gc(store, keep_days=0)
        time.sleep(0.02)
    kd.gc(store, keep_days=0)


def _snapshot_of(world, index):
    """A file's name gives its seed, and so the ids in a version say what it should answer."""
    names = {key.partition(".")[0] for key in index.ids(range(len(index))).tolist()}
    files = {name: cases_of(int(name.removeprefix("part-"))) for name in names}
    return Snapshot(files, world.projection, world.distance)
