"""Any sequence of changes, crashes, builds, restores and collections, against the oracle."""

import tempfile
from functools import partial
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import kleor_dist as kd
from kleor_dist.errors import VersionCollected
from tests.store.faults import finishes_before
from tests.store.world import DAY, World, files_holding

seeds = st.integers(0, 9)  # Few, so that contents repeat and return.
sizes = st.sampled_from([5, 12, 40])
picks = st.integers(0, 100)


def pick(choices, number):
    return sorted(choices)[number % len(choices)]


class Store(RuleBasedStateMachine):
    def __init__(self, events):
        super().__init__()
        self.events, self.folder = events, tempfile.TemporaryDirectory()
        self.world = World(self.folder.name).fill(5)
        self.readers = [self.world.build()]
        self.versions = {1: self.world.snapshot()}
        self.collected = set()
        self.world.put("x", seed=5)
        self.versions[self.build().version] = self.world.snapshot()

    def teardown(self):
        self.folder.cleanup()

    def build(self):
        return self.world.build(allow_shrink=True)

    def open(self, version=None):
        projection = self.versions[version or max(self.versions)].projection
        return self.world.open(version=version, projection=projection)

    def note_any_commit(self):
        version = kd.open_index(self.world.store).version
        assert version - max(self.versions) in (0, 1)
        self.versions.setdefault(version, self.world.snapshot())

    @rule(name=st.sampled_from(["a", "part-0025", "x", "y", "z"]), seed=seeds, rows=sizes)
    def append(self, name, seed, rows):
        self.world.put(name, seed, rows)

    @rule(number=picks, seed=seeds, rows=sizes)
    def change(self, number, seed, rows):
        self.world.put(pick(self.world.files, number), seed, rows)

    @precondition(lambda self: len(self.world.files) > 1)
    @rule(number=picks)
    def remove(self, number):
        self.world.remove(pick(self.world.files, number))

    @rule(factor=st.sampled_from([2, 3]), distance=st.sampled_from(["euclidean", "cosine"]))
    def change_the_space(self, factor, distance):
        self.world.retrain(factor)
        self.world.distance = distance

    @rule(step=st.integers(1, 60), seed=seeds)
    def crash(self, step, seed):
        self.world.put("x", seed)
        if not finishes_before(step, partial(self.world.build, allow_shrink=True)):
            self.events.add("crash")
        self.note_any_commit()

    @rule()
    def resume(self):
        expected = self.world.plan(allow_shrink=True).shards_to_project
        self.world.projected()
        self.world.check(index := self.build())
        assert len(self.world.projected()) <= expected
        self.note_any_commit()
        assert self.build().version == index.version

    @rule(number=picks)
    def restore(self, number):
        old = pick(self.versions.keys() - self.collected, number)
        self.versions[kd.restore(self.world.store, old)] = self.versions[old]

    @rule(days=st.sampled_from([0, 1, 8]), keep_days=st.sampled_from([0, 7]))
    def gc(self, days, keep_days):
        self.world.pass_time(days * DAY)
        self.collected.update(kd.gc(self.world.store, keep_days=keep_days).versions)
        kd.verify(self.world.store)

    @rule()
    def erase(self):
        """Nothing of any case that has left is in any file, as an input or as features."""
        self.world.check(self.build())
        self.note_any_commit()
        self.world.expire_leases()
        self.collected.update(kd.gc(self.world.store, keep_days=0).versions)
        present = {row.tobytes() for row in self.world.snapshot().column("inputs")[:, 1:]}
        # The first feature is the only one that a projection changes.
        gone = {row.tobytes() for rows in self.world.ever_put for row in rows[:, 1:]} - present
        remaining = self.world.snapshot()
        features = remaining.projection.features(remaining.column("inputs"))
        gone = {row for row in gone if row not in features.tobytes()}
        assert files_holding(self.world.store, gone) == []
        self.events.update(["erased"] * bool(gone))

    @rule(number=picks)
    def open_a_version(self, number):
        version = pick(self.versions, number)
        if version in self.collected:
            with pytest.raises(VersionCollected):
                self.open(version)
        else:
            self.readers = [*self.readers[-2:], self.open(version)]

    @invariant()
    def every_reader_gets_its_versions_answers(self):
        for index in (self.open(), *self.readers):
            try:
                self.versions[index.version].check(index)
            except VersionCollected:
                assert index.version in self.collected
                self.events.add("collected under a reader")


def test_the_store_follows_the_model():
    events = set()
    small_partitions = patch("kleor_dist.build.pack.PARTITION_BYTES", 64 * 256)
    with small_partitions, patch("kleor_dist.build.pack._MOST_LOOSE_SHARDS", 1):
        run_state_machine_as_test(
            lambda: Store(events), settings=settings(max_examples=20, stateful_step_count=25)
        )
    assert events == {"crash", "erased", "collected under a reader"}
