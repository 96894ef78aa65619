"""One launch of a capture, judged by the captured arrays as the tuner would judge it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np

from warpyard.core import dtype
from warpyard.core.files import PathLike

from .. import capture, devices, settings
from ..arrays import View, to_numpy
from ..launching import selection
from .bench.bench import RTOL
from .bench.snapshot import copies_of


@dataclass(frozen=True)
class Rerun:
    kernel: str
    device: str
    config: dict[str, Any]
    checked: bool
    """Whether the emulator's checker watched."""
    arrays: dict[str, str | None]
    """How each array that changed, now or then, differs from the captured one, if it does."""

    @property
    def ok(self) -> bool:
        return not any(self.arrays.values())


def rerun(
    path: PathLike,
    data_dir: PathLike | None,
    config: Mapping[str, Any],
    check: bool,
    rtol: float | None,
    atol: float | None,
) -> Rerun:
    stored = capture.load(path, data_dir)
    with mock.patch.dict(settings.overrides, {"WARPYARD_CHECK": "1", "WARPYARD_DEVICE": "emulator"} if check else {}):
        kernel, before = stored.kernel(), stored.arguments()
        if stored.artifact is not None and devices.named().is_emulator:
            kernel = kernel.using(target=stored.artifact.variants[0].target)
        kernel = kernel.using(config={**stored.config, **config})
        arguments = copies_of(kernel.offline_call(*before))
        call = kernel.call(*arguments)
        call.space.complete(call.options.config or {}, call.device.attributes)
        variant = selection.untuned(call)
        call.launch(variant)
        call.device.synchronize()
        checked = call.device.is_emulator and settings.check()
    outputs, arrays = stored.outputs(), {}
    for at, (name, value) in enumerate(zip(call.arguments, arguments, strict=True)):
        if isinstance(value, View):
            difference = _difference(to_numpy(value), outputs.get(at, before[at]), rtol, atol)
            if difference or at in outputs:
                arrays[name] = difference
    return Rerun(call.name, call.device.name, dict(variant.config), checked, arrays)


def _difference(actual: np.ndarray, expected: np.ndarray, rtol: float | None, atol: float | None) -> str | None:
    element = dtype(expected.dtype)
    if element.kind in ("float", "complex"):
        wide = complex if element.kind == "complex" else float
        precision = {"complex64": "float32", "complex128": "float64"}.get(element.name, element.name)
        got, wanted = actual.astype(wide), expected.astype(wide)
        rtol = RTOL.get(precision, 0.0) if rtol is None else rtol
        finite = abs(wanted[np.isfinite(wanted)])
        atol = rtol * finite.sum() / max(finite.size, 1) if atol is None else atol
        wrong = ~np.isclose(got, wanted, rtol, atol, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    values = f"{actual[first]!s} instead of {expected[first]!s}"
    return f"{wrong.sum()} of {wrong.size} elements differ, first {list(first)}: {values}"
