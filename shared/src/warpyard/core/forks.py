"""Makes `os.fork` safe while other threads use Warpyard.

A child has only the thread that forked. Whatever another thread held at that moment stays held there for ever: our
locks, a compiler's own, and those of a module that was being imported. So a fork first lets the other threads finish
what they are doing, and the child then frees any lock of ours that is still held.
"""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  # It and `logging` lock themselves for a fork, which must come after us.
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

PATIENCE_SECONDS = 10.0

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


class Gate:
    """A fork waits for the threads that are inside, and keeps others out until it is done."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        """Seconds after which a thread that is inside is no longer waited for."""
        self._changed = threading.Condition()
        self._entered: dict[int, float] = {}
        self._forks = 0

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        thread = threading.get_ident()
        if thread in self._entered:
            yield
            return
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._forks)
                self._entered[thread] = time.monotonic()
            yield
        finally:
            with self._changed:
                self._entered.pop(thread, None)
                self._changed.notify_all()

    def close(self) -> None:
        def others() -> list[float]:
            return [since for thread, since in self._entered.items() if thread != threading.get_ident()]

        with self._changed:
            self._forks += 1
            while (times := others()) and (left := self.patience - (time.monotonic() - max(times))) > 0:
                self._changed.wait(left)

    def open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def open_in_child(self) -> None:
        self._changed, self._forks = threading.Condition(), 0
        self._entered = {thread: since for thread, since in self._entered.items() if thread == threading.get_ident()}


_native, _python = Gate(threading.TIMEOUT_MAX), Gate(PATIENCE_SECONDS)

compiling = _native.inside
"""Goes around a call into a native compiler, whose locks a child cannot free. A fork always waits for it."""

working = _python.inside
"""Goes around work that may be long or may wait for the user's code. A fork waits for its first few seconds."""


def lock() -> threading.RLock:
    """A re-entrant lock that is free in a child if another thread held it at the fork."""
    _locks.add(made := threading.RLock())
    return made


def _free_locks() -> None:
    for each in _locks:
        if each.acquire(blocking=False):
            each.release()
        else:
            each._at_fork_reinit()


os.register_at_fork(after_in_child=_free_locks)
for _gate in _native, _python:  # They close in the reverse order, so that work in progress can still compile.
    os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.open_in_child)
