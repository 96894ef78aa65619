"""A bench in a process of its own. After a fault CUDA is lost to a process, and only killing it ends a hang."""

from __future__ import annotations

import dataclasses
import os
import signal
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from warpyard.core import TuningError, WarpyardError

from ... import settings
from ...building.processes import Child, Pool
from .bench import Bench
from .protocol import Measurement, Request, Setup
from .snapshot import Snapshot, opened

_START_SECONDS = 300.0
_PATIENCE = {False: (5.0, 20.0), True: (20.0, 600.0)}
"""By whether the device is the emulator: the least and the most seconds that a step may take."""
_SLOWDOWN = 50
"""Within those bounds, a candidate may take this many times as long as the slowest that has worked."""

_pool = Pool(f"{__name__}:serve")


def _receive(child: Child, seconds: float) -> Any:
    """Raises `TimeoutError` or `EOFError`, or the error that the worker sent."""
    if isinstance(message := child.receive(seconds), TuningError):
        raise message
    return message


class Worker:
    """Starts at once, so that it is ready by the time the first candidate has compiled."""

    def __init__(self, setup: Setup, snapshot: Snapshot) -> None:
        self._setup, self._snapshot = setup, snapshot
        self._child: Child | None = None
        self._ready = self._busy = False
        self._probes, self._by_handle = True, True
        self._slowest: float | None = None
        self._start()

    def _start(self) -> Child:
        self._child, self._ready = _pool.take(), False
        environment = {name: value for name, value in os.environ.items() if name.startswith("WARPYARD_")}
        shared = self._snapshot.share() if self._by_handle else self._snapshot.content()
        self._child.send((environment | settings.overrides, self._snapshot.device, self._setup, shared))
        return self._child

    def _discard(self) -> str:
        child, self._child = self._child, None
        return child.end() if child else ""

    def _started(self) -> Child:
        while True:
            if self._child is None:
                self._snapshot.refill()
            child = self._child or self._start()
            try:
                self._ready = self._ready or _receive(child, _START_SECONDS)
                return child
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
        child = self._started()
        child.send(dataclasses.replace(request, probe=self._probes))
        result, began = Measurement(), time.monotonic()
        try:
            while result.stage != "done":
                seconds = self._patience()
                if result.stage == "timing":  # It has finished once, and now runs many times.
                    seconds += (time.monotonic() - began) * 2 * ((self._setup.iterations or 50) + self._setup.warmup)
                first, result = result.stage == "running", _receive(child, seconds)
                if first and result.status == "ok":
                    self._slowest = max(self._slowest or 0, time.monotonic() - began)
        except TimeoutError:
            self._discard()
            failure = Measurement("timeout", f"it did not finish within {seconds:.3g} s; see the option timeout")
        except EOFError:
            failure = Measurement("fault", f"it ended its process with {self._discard()}")
            if child.process.returncode in (-signal.SIGKILL, -signal.SIGTERM):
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
        if (child := self._child) is None or self._busy or not self._ready:
            self._discard()
            return
        try:
            child.send(None)
            _receive(child, 10)  # It has unmapped the snapshot, which may now be freed.
        except (TimeoutError, EOFError, TuningError):
            self._discard()
            return
        self._child = None
        _pool.rest(child)


def _exit_with_parent() -> None:
    """Even if the parent was killed while a kernel hangs here."""
    os.read(0, 1)
    os._exit(0)


def _serve_run(connection: Connection) -> None:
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


def serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        try:
            _serve_run(connection)
        except WarpyardError as error:
            connection.send(TuningError(str(error)))
            return
        connection.send(True)
