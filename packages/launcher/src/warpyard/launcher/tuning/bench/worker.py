"""A bench in a process of its own. After a fault CUDA is lost to a process, and only killing it ends a hang."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection, Pipe
from typing import Any

from warpyard.core import TuningError, WarpyardError

from ... import settings
from .protocol import Measurement, Request, Setup
from .snapshot import Snapshot, opened

IDLE_SECONDS = 20.0
"""A worker outlives a run by this long, since programs tune in bursts and a CUDA context is slow to make."""

_START_SECONDS = 300.0
_PATIENCE = {False: (5.0, 20.0), True: (20.0, 600.0)}
"""By whether the device is the emulator: the least and the most seconds that a step may take."""
_SLOWDOWN = 50
"""Within those bounds, a candidate may take this many times as long as the slowest that has worked."""


class _Process:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        self._errors = tempfile.TemporaryFile()
        start = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-c", start, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
            )

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # The next `receive` finds out.
            self.connection.send(message)

    def receive(self, seconds: float) -> Any:
        """Raises `TimeoutError` or `EOFError`, or the error that the worker sent."""
        if not self.connection.poll(seconds):
            raise TimeoutError
        try:
            message = self.connection.recv()
        except OSError:
            raise EOFError from None
        if isinstance(message, TuningError):
            raise message
        return message

    def end(self) -> str:
        """Kills it, and gives its last words."""
        self.child.kill()
        self.child.communicate()
        self.connection.close()
        with self._errors:
            self._errors.seek(0)
            last = self._errors.read()[-2000:].decode(errors="replace").strip()
        return f"status {self.child.returncode}" + f": {last}" * bool(last)


_idle: dict[_Process, threading.Timer] = {}
_lock = threading.Lock()
os.register_at_fork(after_in_child=_idle.clear)


def _dismiss(process: _Process) -> None:
    with _lock:
        if _idle.pop(process, None) is not None:
            process.end()


@atexit.register
def _dismiss_all() -> None:
    for process in list(_idle):
        _dismiss(process)


def _take() -> _Process:
    with _lock:
        while _idle:
            process, timer = _idle.popitem()
            timer.cancel()
            if process.child.poll() is None:
                return process
            process.end()
    return _Process()


class Worker:
    """Starts at once, so that it is ready by the time the first candidate has compiled."""

    def __init__(self, setup: Setup, snapshot: Snapshot) -> None:
        self._setup, self._snapshot = setup, snapshot
        self._process: _Process | None = None
        self._ready = self._busy = False
        self._probes, self._by_handle = True, True
        self._slowest: float | None = None
        self._start()

    def _start(self) -> _Process:
        self._process, self._ready = _take(), False
        environment = {name: value for name, value in os.environ.items() if name.startswith("WARPYARD_")}
        shared = self._snapshot.share() if self._by_handle else self._snapshot.content()
        self._process.send((environment | settings.overrides, self._snapshot.device, self._setup, shared))
        return self._process

    def _discard(self) -> str:
        process, self._process = self._process, None
        return process.end() if process else ""

    def _started(self) -> _Process:
        while True:
            if self._process is None:
                self._snapshot.refill()
            process = self._process or self._start()
            try:
                self._ready = self._ready or process.receive(_START_SECONDS)
                return process
            except (TimeoutError, EOFError, TuningError) as error:
                last_words = self._discard()
                if not self._by_handle:
                    raise TuningError(f"the tuner's worker did not start: {str(error) or last_words}") from None
                self._by_handle = False  # A sandbox may let one process make a handle that another cannot open.

    def _patience(self) -> float:
        least, most = _PATIENCE[self._snapshot.device.is_emulator]
        return self._setup.timeout or min(max(_SLOWDOWN * (self._slowest or most), least), most)

    def _attempt(self, request: Request) -> Measurement | None:
        """None if something outside killed the worker."""
        self._busy = True
        process = self._started()
        process.send(dataclasses.replace(request, probe=self._probes))
        result, began = Measurement(), time.monotonic()
        try:
            while result.stage != "done":
                seconds = self._patience()
                if result.stage == "timing":  # It has finished once, and now runs many times.
                    seconds += (time.monotonic() - began) * 2 * ((self._setup.iterations or 50) + self._setup.warmup)
                first, result = result.stage == "running", process.receive(seconds)
                if first and result.status == "ok":
                    self._slowest = max(self._slowest or 0, time.monotonic() - began)
        except TimeoutError:
            self._discard()
            failure = Measurement("timeout", f"it did not finish within {seconds:.3g} s; see the option timeout")
        except EOFError:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.child.wait(5)
            failure = Measurement("fault", f"it ended its process with {self._discard()}")
            if process.child.returncode in (-signal.SIGKILL, -signal.SIGTERM):
                return None
        else:
            self._busy = False
            if not result.spoiled:
                return result
            self._discard()
            failure = result
        if result.status == "ok" and result.stage in ("probing", "done"):
            self._probes = False
            return result
        return failure

    def measure(self, request: Request) -> Measurement:
        return self._attempt(request) or self._attempt(request) or Measurement("fault", "its process was killed twice")

    def close(self) -> None:
        if (process := self._process) is None or self._busy or not self._ready:
            self._discard()
            return
        try:
            process.send(None)
            process.receive(10)  # It has unmapped the snapshot, which may now be freed.
        except (TimeoutError, EOFError, TuningError):
            self._discard()
            return
        self._process = None
        with _lock:
            timer = _idle[process] = threading.Timer(IDLE_SECONDS, _dismiss, [process])
            timer.daemon = True
            timer.start()


def _exit_with_parent() -> None:
    """Even if the parent was killed while a kernel hangs here."""
    os.read(0, 1)
    os._exit(0)


def _serve_run(connection: Connection) -> None:
    from .bench import Bench

    environment, device, setup, shared = connection.recv()
    for name in [name for name in os.environ if name.startswith("WARPYARD_")]:
        del os.environ[name]
    os.environ.update(environment)
    with opened(device, shared) as address:
        bench = Bench(device, setup, address)
        connection.send(True)
        while (request := connection.recv()) is not None:
            for result in bench.stages(request):
                connection.send(result)


def serve(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with Connection(descriptor) as connection, contextlib.suppress(EOFError):
        while True:
            try:
                _serve_run(connection)
            except WarpyardError as error:
                connection.send(TuningError(str(error)))
                return
            connection.send(True)
