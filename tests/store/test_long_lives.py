"""A process that reads for months, forks, and pickles what it holds."""

import copy
import gc
import os
import pickle
import shutil
import signal
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

import kleor_dist as kd
from kleor_dist.errors import InvalidInput, NotFound, VersionCollected
from tests.oracle import assert_same
from tests.store.world import QUERIES, World


def held_in(folder):
    """The files there that this process has open or mapped, even if they are deleted."""
    descriptors = [each.resolve() for each in Path("/proc/self/fd").iterdir()]
    names = [*map(str, descriptors), *Path("/proc/self/maps").read_text().splitlines()]
    return [name for name in names if str(folder) in name]


def test_nothing_grows_over_200_versions(built, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    reader, held, memory = built.open(), [], []
    tracemalloc.start()
    for seed in range(200):
        built.put("part-000", seed + 10)
        built.build()
        kd.gc(built.store, keep_days=0)
        reader.refresh().explain(*QUERIES.values())
        if seed in (50, 199):
            gc.collect()
            held.append((len(held_in(built.store)), psutil.Process().num_fds()))
            memory.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert reader.version == 201
    assert held[0] == held[1]
    assert memory[1] - memory[0] < 300_000


def test_nothing_is_left_of_200_explainers(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for _ in range(200):
        explainer = kd.KLEORSimMiss(*QUERIES.values())
        explainer.explain(*QUERIES.values())
    assert held_in(tmp_path)
    del explainer
    assert (held_in(tmp_path), list(tmp_path.iterdir())) == ([], [])


def test_closing_frees_only_what_no_other_reader_has(built):
    with built.open() as first, built.open() as second:
        result = built.snapshot().explain(first)
        built.check(second)
        first.close()
        assert held_in(built.store)
    assert held_in(built.store) == []
    assert len(result.to_frame()) == result.rows.size
    with pytest.raises(InvalidInput, match="closed"):
        built.check(first)


def test_workers_let_go_too(built, client):
    with built.open(client=client) as reader:
        for seed in range(12):
            built.put("part-000", seed + 10)
            built.build()
            built.check(reader.refresh())
        assert 0 < max(map(len, client.run(held_in, built.store).values())) <= 4 * 4
    assert not any(client.run(held_in, built.store).values())


@pytest.mark.parametrize("by_link", [False, True])
def test_refresh_follows_the_path(built, tmp_path, by_link):
    (link := tmp_path / "current").symlink_to(built.store)
    reader, other = kd.open_index(link, projection=built.projection), World(tmp_path / "b").fill(3)
    built.check(reader)
    other.build()
    if by_link:
        link.unlink()
        link.symlink_to(other.store)
    else:
        shutil.rmtree(built.store)
        with pytest.raises(NotFound):
            reader.refresh()
        other.store.rename(built.store)
    with pytest.raises(VersionCollected, match=r"replaced; .* call refresh"):
        built.check(reader)
    other.check(reader.refresh())
    assert reader.version == 1


def in_fork(action):
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_queries(built):
    stop = threading.Event()

    def query():
        while not stop.is_set():
            built.open().explain(*QUERIES.values())

    built.check(index := built.open())
    (thread := threading.Thread(target=query)).start()
    try:
        for _ in range(60):
            in_fork(lambda: (built.check(index), built.check()))
    finally:
        stop.set()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_only_its_owner_deletes_an_explainers_store():
    explainers = [kd.KLEORSimMiss(*QUERIES.values())]
    in_fork(explainers.clear)
    expected = explainers[0](*QUERIES.values())["examples"]
    saved, twin = pickle.dumps(explainers[0]), copy.deepcopy(explainers.pop())
    for explainer in (twin, pickle.loads(saved)):
        assert np.array_equal(explainer(*QUERIES.values())["examples"], expected)


@pytest.mark.parametrize("projection", [None, np.negative])
def test_pickles_are_small_and_work(data, store, client, projection):
    options = {"projection": projection, "shard_rows": 10, "client": client}
    index = kd.build_index(data.cases[:300], store, targets=data.classes[:300], **options)
    result = index.explain(data.queries[:2], data.targets[:2])
    pickles = [pickle.dumps(each) for each in (index, result)]
    assert max(map(len, pickles)) < 4000
    index, copied = map(pickle.loads, pickles)
    assert_same(index.explain(data.queries[:2], data.targets[:2]), result)
    assert copied.to_frame().equals(result.to_frame())
    shutil.rmtree(store)
    assert_same(pickle.loads(pickles[1]), result)


def test_a_result_outlasts_its_query_buffer(built, tmp_path):
    queries, targets = (each.copy() for each in QUERIES.values())
    result = built.open().explain(queries, targets)
    result.save_report(before := tmp_path / "before.html")
    queries[:], targets[:] = 0, 0
    result.save_report(after := tmp_path / "after.html")
    assert before.read_text() == after.read_text()
