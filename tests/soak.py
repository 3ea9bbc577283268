"""Kill nightly jobs at random moments, under a reader: python -m tests.soak [KILLS] [SEED]."""

import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import kleor_dist as kd
from kleor_dist.errors import VersionCollected
from tests.store.faults import PROCESSES
from tests.store.world import World

FILES, ROWS = 24, 400


def nightly_job(world, started):
    started.send(None)
    world.build()
    kd.gc(world.store, keep_days=0)


def run_job(world, seconds=None):
    """How long the job took, or None if SIGKILL ended it after so many seconds."""
    waiting, started = PROCESSES.Pipe(duplex=False)
    job = PROCESSES.Process(target=nightly_job, args=(world, started))
    job.start()
    started.close()
    waiting.recv()
    start = time.monotonic()
    job.join(seconds)
    job.kill()
    job.join()
    assert job.exitcode <= 0, "the job failed"
    return None if job.exitcode else time.monotonic() - start


def change_source(world, chance):
    for name in chance.sample(sorted(world.files), 2):
        world.remove(name)
    world.put(chance.choice(sorted(world.files)), chance.randrange(10**6), ROWS)
    while len(world.files) < FILES:
        seed = chance.randrange(10**6)
        world.put(f"part-{seed:06d}", seed, ROWS)


def keep_reading(world, snapshots, done):
    index, answers = world.open(), 0
    while not done.is_set():
        with suppress(VersionCollected):
            snapshots[index.refresh().version].explain(index)
            answers += 1
    return answers


def kill_one_job(world, snapshots, chance):
    """Change the source, kill the job that indexes it, resume; say what the kill interrupted."""
    old = max(snapshots)
    change_source(world, chance)
    snapshots[old + 1] = world.snapshot()
    seconds = run_job(world)  # The next job is like this one, so it shows when to strike.

    change_source(world, chance)
    snapshots[old + 2] = world.snapshot()
    world.projected()
    if run_job(world, chance.uniform(0, seconds)):
        return None
    index, begun = world.open(), world.projected()
    snapshots[index.version].check(index)
    kd.verify(world.store)
    world.expire_leases()
    unfinished = world.plan().shards_to_project
    world.check(resumed := world.build())
    assert (resumed.version, len(world.projected())) == (old + 2, unfinished)
    if index.version == resumed.version:
        return "after the commit"
    if not unfinished:
        return "laying out or committing"
    return "projecting" if begun else "planning"


def soak(kills=50, seed=0):
    chance, moments, done = random.Random(seed), Counter(), threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        world = World(folder).fill(FILES)
        snapshots = {world.build().version: world.snapshot()}
        reader = pool.submit(keep_reading, world, snapshots, done)
        try:
            while moments.total() < kills and not reader.done():
                if moment := kill_one_job(world, snapshots, chance):
                    moments[moment] += 1
        finally:
            done.set()
        print(f"{reader.result():,} searches, each as the oracle's, over {len(snapshots)} versions")
    print(f"{moments.total()} kills:", ", ".join(f"{n} {when}" for when, n in moments.items()))


if __name__ == "__main__":
    soak(*map(int, sys.argv[1:]))
