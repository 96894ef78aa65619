"""A variant that is ready to launch, each time from the same values of its variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from warpyard.core import Variant

from ...arrays import View
from ...devices import Device
from ...launching.variables import fill, symbols_of
from ...toolchain.ptx_symbols import Symbol


class Candidate:
    def __init__(
        self, device: Device, variant: Variant, start: Callable[[], Any], given: Mapping[Symbol, bytes | View]
    ) -> None:
        self.start = start
        self._device, self._variant, self._given = device, variant, given
        self._found = {
            symbol: device.read(device.variable(variant, symbol.symbol), symbol.nbytes).tobytes()
            for symbol in symbols_of(variant)
            if symbol in given or not symbol.is_constant
        }

    def set_variables(self) -> None:
        self.restore_variables()
        fill(self._device, self._variant, self._given, 0)

    def restore_variables(self) -> None:
        """The bench may be in the caller's own process, whose kernel then goes on with this module."""
        fill(self._device, self._variant, self._found, 0)
