"""State that threads share, made safe to fork; and telling threads to stop.

A child has only the thread that forked, so a lock that another thread held is never released there.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any


class Lock:
    """One that a child finds free. The thread that holds it may take it again."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _renewed_in_a_child.add(self)

    def renew(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class SharedSetting:
    """A change to the whole process, which holds for as long as any thread needs it."""

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change, self._undo, self._lock, self._users = change, ExitStack(), Lock(), 0
        _renewed_in_a_child.add(self)

    def renew(self) -> None:
        self._users = 0  # The change is undone when the child's own last user leaves.

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._undo.enter_context(self._change())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._undo.close()


def watch_with(check: Callable[[], None]) -> None:
    """`check` raises once nobody waits for this thread's work. Ctrl-C reaches only the main one."""
    _own.check = check


def stop_if_abandoned() -> None:
    """Long work calls this several times a second."""
    if check := getattr(_own, "check", None):
        check()


_own = threading.local()
_renewed_in_a_child: weakref.WeakSet[Lock | SharedSetting] = weakref.WeakSet()
os.register_at_fork(after_in_child=lambda: [each.renew() for each in _renewed_in_a_child])
