"""A search that nobody waits for stops, in threads and on workers."""

import signal
import threading
import time

import numpy as np
import pytest

import kleor_dist as kd
from kleor_dist.kernels.cpu import sweeper


@pytest.fixture
def endless(store):
    """Noise under a fractional power, where nothing can be ruled out: many minutes of work."""
    points = np.random.default_rng(0).standard_normal((40_000, 64), np.float32)
    kd.build_index(points, store, targets=np.arange(len(points)) % 2, distance=1.1)

    def explain(count=None, **where):
        return kd.open_index(store, **where).explain(points[:count], method="similar", k=50)

    return explain


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_threads_stop_within_their_sweeps(endless, monkeypatch):
    stints, finished, check = [], [], sweeper.stop_if_abandoned

    def count_stints():
        stints.append(None)
        if len(stints) == 6:
            interrupt()
        check()

    monkeypatch.setattr(sweeper, "stop_if_abandoned", count_stints)
    monkeypatch.setattr(sweeper.Sweeper, "finish", finished.append)
    with pytest.raises(KeyboardInterrupt):
        endless()
    assert not finished


def test_workers_are_freed(endless, client):
    def running():
        return sum(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())

    def interrupt_once_running():
        while running() < 2 or time.sleep(0.5) or running() < 2:
            time.sleep(0.05)
        interrupt()

    endless(40, client=client)  # The kernels are then compiled.
    threading.Thread(target=interrupt_once_running, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        endless(client=client)
    deadline = time.monotonic() + 30
    while running() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert running() == 0
