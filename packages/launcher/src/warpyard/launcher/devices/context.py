"""A GPU's primary context: the one that torch, CuPy and the CUDA runtime use."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from . import driver
from .driver import api, call


class Context:
    """It is made at its first use, since it takes time and GPU memory that reading a GPU's attributes does not need."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._handle: Any = None

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """The thread gets back what it had, because its context says which GPU it is using.

        On a machine with one GPU, a thread that had none keeps this one. That makes its later launches quicker.
        """
        if self._handle is None:
            self._handle = call("cuDevicePrimaryCtxRetain", self._device)
        before = call("cuCtxGetCurrent")
        if int(before) == int(self._handle):
            yield
            return
        call("cuCtxSetCurrent", self._handle)
        try:
            yield
        finally:
            if int(before) or driver.count_devices()[0] > 1:
                call("cuCtxSetCurrent", before)

    @contextlib.contextmanager
    def outside_capture(self) -> Iterator[None]:
        """Permits allocating and loading while some stream is being captured into a graph."""
        with self.current():
            mode = call("cuThreadExchangeStreamCaptureMode", api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                yield
            finally:
                api().cuThreadExchangeStreamCaptureMode(mode)
