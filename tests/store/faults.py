"""Faults at chosen moments, put in from outside the product."""

import multiprocessing
import os
import signal
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from kleor_dist.store.fs.disk import Disk

# Children are forked from a server that has loaded the kernels, and so start in milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "tests.store.faults", "tests.store.warm"])

_DURABLE_CALLS = ("mkdir", "fsync", "replace", "link", "unlink", "rmdir")


@contextmanager
def before_each_step(hook, calls=_DURABLE_CALLS):
    """Call `hook(number, name)` before each system call that changes the file system."""
    lock, count = threading.Lock(), 0

    def watched(name, call):
        def step(*arguments, **options):
            nonlocal count
            with lock:
                count += 1
                hook(count, name)
            return call(*arguments, **options)

        return step

    with ExitStack() as stack:
        for name in calls:
            stack.enter_context(patch.object(os, name, watched(name, getattr(os, name))))
        yield


@contextmanager
def interrupted(method, folder, interruption, storage=Disk):
    """Run `interruption` just before the first use of a storage method on a path in `folder`."""
    original, lock, fired = getattr(storage, method), threading.Lock(), []

    def intercept(self, *arguments):
        path = "".join(arguments[0]) if arguments else ""
        if path.startswith(folder) and lock.acquire(blocking=False):
            fired.append(interruption())
        return original(self, *arguments)

    with patch.object(storage, method, intercept):
        yield fired
    assert fired, f"nothing called {method} on {folder!r}"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def in_child(action, *arguments):
    """Run the action in a process of its own. False if that was killed, True if it finished."""
    child = PROCESSES.Process(target=action, args=arguments)
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode == 0


def finishes_before(step, action):
    """Run the action in a process that gets SIGKILL at this step, if it has so many."""
    return in_child(_die_at, step, action)


def _die_at(step, action):
    with before_each_step(lambda number, _: number == step and die()):
        action()


def count_receipts(store):
    return sum(not path.name.startswith(".") for path in Path(store).glob("receipts/*"))
