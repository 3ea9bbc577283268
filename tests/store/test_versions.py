"""Opening, restoring and collecting versions."""

import json
import os
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import (
    InvalidInput,
    NotFound,
    SourceChanged,
    StorageError,
    UnsupportedStore,
    VersionCollected,
)
from tests.store.world import DAY, QUERIES


@pytest.fixture
def first(built):
    """What version 1 answers, now that version 2 has replaced one file."""
    snapshot = built.snapshot()
    built.put("part-000", seed=10)
    built.put("part-001", seed=11)
    built.build()
    return snapshot


def test_an_index_keeps_its_version_until_refreshed(built):
    index, before = built.open(), built.snapshot()
    built.put("a-first", seed=9)
    built.build()
    before.check(index)
    result = before.explain(index)
    built.check(index.refresh())
    assert (result.version, index.version) == (1, 2)
    assert_array_equal(result.ids, before.explain(built.open(version=1)).ids)


def test_an_old_version_opens_by_number_and_can_be_made_current(built, first, kleor):
    first.check(built.open(version=1))
    assert "as version 3" in kleor("restore", built.store, 1)
    kd.gc(built.store, keep_days=0)
    first.check(built.open())
    built.check(built.build())


@pytest.mark.parametrize("version", [0, 3, -1, "1"])
def test_an_unknown_version_is_refused(built, first, version):
    for action in (kd.open_index, kd.restore, kd.verify):
        with pytest.raises(NotFound, match=r"it keeps \[1, 2\]"):
            action(built.store, version=version)


def test_cases_come_as_indexed_or_not_at_all(built, first):
    index = built.open(version=1)
    built.remove("part-002")
    assert_array_equal(index.cases([40]), first.column("inputs")[[40]])
    for row, name in ((0, "part-000"), (30, "part-002")):
        with pytest.raises(SourceChanged, match=name):
            index.cases([row])


def test_gc_keeps_a_version_for_seven_days_after_it_was_superseded(built, kleor):
    before = built.snapshot()
    built.pass_time(30 * DAY)
    built.put("part-000", seed=10)
    built.build()
    built.pass_time(6.9 * DAY)
    assert kd.gc(built.store).files == 0
    before.check(built.open(version=1))

    built.pass_time(0.2 * DAY)
    size = sum(path.stat().st_size for path in built.stored())
    collected = json.loads(kleor("gc", built.store, "--json"))
    assert collected["versions"] == [1]
    assert collected["bytes"] == size - sum(path.stat().st_size for path in built.stored())
    built.check()


def test_gc_leaves_what_a_fresh_build_would_write(built, first, tmp_path):
    def data_files():
        return len(built.stored()) - len(built.stored("manifests/*"))

    kd.gc(built.store, keep_days=0)
    left = data_files()
    built.store = tmp_path / "fresh"
    built.build()
    assert left == data_files()


def test_a_reader_of_a_collected_version_is_told_to_refresh(built, first):
    index = built.open(version=1)
    first.check(index)
    kd.gc(built.store, keep_days=0)
    for ask in (
        lambda: index.explain(*QUERIES.values()),
        lambda: index.features.compute(scheduler="sync"),
        lambda: built.open(version=1),
        lambda: kd.restore(built.store, 1),
        lambda: kd.verify(built.store, version=1),
    ):
        with pytest.raises(VersionCollected, match="refresh"):
            ask()
    built.check(index.refresh())


def test_gc_spares_files_that_are_not_the_stores(built, first):
    notes = built.store / "notes" / "why.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    built.pass_time(30 * DAY)
    assert kd.gc(built.store).versions == (1,)
    assert notes.read_text() == "mine"


def test_gc_deletes_nothing_if_it_cannot_list_the_versions(built, first):
    files, listdir, calls = built.stored(), os.listdir, []

    def failing(path):
        calls.append(path)
        if "manifests" in path and sum("manifests" in call for call in calls) > 1:
            raise OSError(5, "Input/output error")
        return listdir(path)

    with patch.object(os, "listdir", failing), pytest.raises(StorageError, match="Input/output"):
        kd.gc(built.store, keep_days=0)
    assert built.stored() == files


@pytest.mark.parametrize("keep_days", [-1, np.nan, "7"])
def test_a_bad_retention_is_refused(built, keep_days):
    with pytest.raises(InvalidInput, match="keep_days"):
        kd.gc(built.store, keep_days=keep_days)


def test_a_folder_of_other_things_is_left_alone(world):
    (world.store / "features").mkdir(parents=True)
    (world.store / "features" / "thesis.tex").write_text("years of work")
    for action in (world.build, world.open, lambda: kd.gc(world.store, keep_days=0)):
        with pytest.raises(UnsupportedStore, match="something other"):
            action()
    assert [path.name for path in world.store.rglob("*")] == ["features", "thesis.tex"]
