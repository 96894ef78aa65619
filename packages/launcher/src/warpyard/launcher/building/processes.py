"""Child processes that wait for work: compilers, LLVM, the tuner's bench.

They start afresh rather than by forking, so the user's main module needs no import guard and CUDA works in them.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name
from typing import Any

IDLE_SECONDS = 20.0
"""A child outlives its work by this long, since programs build and tune in bursts, and a start is slow."""


class Child:
    """A process that runs `server`, a `module:function` that takes its end of the connection."""

    def __init__(self, server: str, quiet: bool) -> None:
        self._connection, theirs = Pipe()
        self._errors = tempfile.TemporaryFile()
        start = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*sys.argv[1:3])"
        output = self._errors if quiet else 2
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", start, server, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # The next `receive` finds out.
            self._connection.send(message)

    def receive(self, seconds: float | None = None) -> Any:
        """Raises `TimeoutError`, or `EOFError` if the process has ended."""
        if not self._connection.poll(seconds):
            raise TimeoutError
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)  # So that `end` reports its own status, and not that of our kill.
            raise EOFError from None

    def end(self) -> str:
        """Kills it, and gives its exit status and last words."""
        self.process.kill()
        self.process.communicate()
        self._connection.close()
        with self._errors:
            self._errors.seek(0)
            last = self._errors.read()[-2000:].decode(errors="replace").strip()
        return f"status {self.process.returncode}" + f": {last}" * bool(last)


class Pool:
    """The idle children of one server. What a `quiet` one prints is kept for its last words, and not shown."""

    def __init__(self, server: str, quiet: bool = True) -> None:
        self._server, self._quiet = server, quiet
        self._forget()
        os.register_at_fork(after_in_child=self._forget)  # Two processes must not talk down one pipe.
        atexit.register(self.dismiss_all)

    def _forget(self) -> None:
        self._idle: dict[Child, threading.Timer] = {}
        self._lock = threading.Lock()

    def take(self) -> Child:
        """A child that is the caller's until it calls `rest`, or the child's `end`."""
        with self._lock:
            while self._idle:
                child, timer = self._idle.popitem()
                timer.cancel()
                if child.process.poll() is None:
                    return child
                child.end()
        return Child(self._server, self._quiet)

    def rest(self, child: Child) -> None:
        with self._lock:
            timer = self._idle[child] = threading.Timer(IDLE_SECONDS, self._dismiss, [child])
            timer.daemon = True
            timer.start()

    def ask(self, message: Any) -> Any:
        """One child's answer. If it dies instead, the `EOFError` has its status and last words."""
        child = self.take()
        try:
            child.send(message)
            answer = child.receive()
        except EOFError:
            raise EOFError(child.end()) from None
        except BaseException:
            child.end()
            raise
        self.rest(child)
        return answer

    def _dismiss(self, child: Child) -> None:
        with self._lock:
            if self._idle.pop(child, None) is not None:
                child.end()

    def dismiss_all(self) -> None:
        for child in list(self._idle):
            self._dismiss(child)


def serve(server: str, descriptor: str) -> None:
    """The child's side."""
    with Connection(int(descriptor)) as connection, contextlib.suppress(EOFError, ConnectionError):
        resolve_name(server)(connection)
