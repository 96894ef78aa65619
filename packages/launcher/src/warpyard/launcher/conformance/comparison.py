"""One operator in every frontend, side by side."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from warpyard.core import ArgumentError, Variant, WarpyardError

from .. import devices
from ..arrays import to_device
from ..launching import selection
from ..prebuilt.ptx import PtxKernel
from ..timer import benchmark
from .case import Case, Placed
from .definition import Operator, bound
from .operators import OPERATORS, operator_named
from .registry import Extras, Implementation, candidates

# Each thread moves 16 bytes, which is all that an element-wise kernel has to do.
_COPY = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry copy(.param .u64 source, .param .u64 destination) {
  .reg .u32 %block, %thread, %width, %word<4>; .reg .u64 %from, %to;
  ld.param.u64 %from, [source]; ld.param.u64 %to, [destination];
  mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x; mov.u32 %width, %ntid.x;
  mad.lo.u32 %thread, %block, %width, %thread;
  mad.wide.u32 %from, %thread, 16, %from; mad.wide.u32 %to, %thread, 16, %to;
  ld.global.nc.v4.u32 {%word0, %word1, %word2, %word3}, [%from];
  st.global.v4.u32 [%to], {%word0, %word1, %word2, %word3};
}
"""


@dataclass
class Row:
    """What is not measured, such as any time on the emulator, is `None`."""

    operator: str
    shape: tuple[int, ...]
    dtype: str
    frontend: str
    device: str
    language: str | None = None
    ok: bool = False
    error: float | None = None
    """Relative Frobenius error against the float64 reference."""
    message: str | None = None
    time_us: float | None = None
    gb_per_s: float | None = None
    tflop_per_s: float | None = None
    share_of_ceiling: float | None = None
    speedup_over_torch: float | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    spill_bytes: int | None = None
    compile_s: float | None = None
    """Seconds to get the first configuration: from the compiler, or from the cache if it was there."""
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.frontend} ({self.language})" if self.language else self.frontend


@cache
def memory_ceiling(device: devices.Device) -> float:
    """GB/s, read plus written, of the fastest of a few plain copies of 128 MiB of random bytes."""
    import numpy as np

    words = np.random.default_rng(0).integers(0, 2**63, 1 << 24)
    source, destination = to_device(words, device), to_device(words, device)
    kernel = PtxKernel("copy", text=_COPY)
    copies = [kernel.using(grid=words.nbytes // 16 // block, block=block) for block in (128, 256, 512)]
    best = min(benchmark(lambda copy=copy: copy(source, destination), device=device) for copy in copies)  # type: ignore[misc]
    return 2 * words.nbytes / best / 1e6


def _gpu_torch() -> Any:
    if find_spec("torch") is None:
        return None
    import torch

    return torch if torch.cuda.is_available() else None


@cache
def arithmetic_ceiling(device: devices.Device, element: str) -> float | None:
    """TFLOP/s of cuBLAS on random 4096-cubed matrices, with TF32 for float32. It needs torch."""
    torch = _gpu_torch()
    if torch is None:
        return None
    a, b = torch.randn(2, 4096, 4096, dtype=getattr(torch, element), device=device.label)
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        return 2 * 4096**3 / benchmark(lambda: a @ b, device=device) / 1e9
    finally:
        torch.set_float32_matmul_precision(precision)


def _torch_time(placed: Placed, device: devices.Device) -> float | None:
    torch, operator = _gpu_torch(), placed.case.operator
    if torch is None or operator.torch is None:
        return None
    tensors = {name: torch.from_dlpack(array).clone() for name, array in placed.arrays.items()}
    function, values = operator.torch, {**tensors, **placed.case.scalars}
    if next(iter(inspect.signature(function).parameters), None) not in {*values, *placed.case.sizes}:
        function = partial(function, torch)
    made = operator.ask(function, "`torch`", values, **placed.case.sizes)
    return benchmark(made if callable(made) else bound(function, values, placed.case.sizes), device=device)


def _run(row: Row, implementation: Implementation, placed: Placed, device: devices.Device, budget: Any) -> None:
    case, began = placed.case, time.perf_counter()
    kernel = implementation.make(case.dtype).using(device=device.label)
    args = implementation.arguments_for(kernel, placed.values)
    call = kernel.call(*args)
    variant: Variant = selection.untuned(call)
    row.compile_s = time.perf_counter() - began
    if not device.is_emulator and call.space.size > 1:
        variant = call.variant(kernel.tune(*args, budget=budget, wisdom="cache")[0].config)
    placed.restore()
    call.launch(variant)
    verdict, used = placed.judge(), variant.resources
    row.ok, row.error, row.message, row.config = verdict.ok, verdict.error, verdict.complaint, dict(variant.config)
    row.registers, row.spill_bytes = used.registers, used.spill_stores
    row.shared_bytes = used.static_shared + call.plan(variant).shared
    if verdict.ok and not device.is_emulator:
        row.time_us = 1e3 * benchmark(call.prepare(variant), device=device)


def _add_rates(rows: list[Row], placed: Placed, device: devices.Device) -> None:
    case, torch_ms = placed.case, _torch_time(placed, device)
    for row in rows:
        if not row.time_us:
            continue
        row.speedup_over_torch = torch_ms and 1e3 * torch_ms / row.time_us
        if case.operator.flops is None:
            row.gb_per_s = case.nbytes / row.time_us / 1e3
            row.share_of_ceiling = row.gb_per_s / memory_ceiling(device)
        else:
            row.tflop_per_s = case.operator.ask(case.operator.flops, "`flops`", case.sizes) / row.time_us / 1e6
            ceiling = arithmetic_ceiling(device, case.dtype)
            row.share_of_ceiling = ceiling and row.tflop_per_s / ceiling


class _Unsaid(str):
    """The default element type. It gives way if the operator does not take it."""


def compare(
    operator: str | Operator,
    shape: Sequence[int] | None = None,
    dtype: object = _Unsaid("float16"),
    *,
    kernels: Extras = (),
    frontends: Sequence[str] | None = None,
    budget: Any = None,
    device: devices.Name = None,
    progress: Callable[[str], None] = lambda label: None,
) -> list[Row]:
    """Tunes, checks and times each version of `operator`: an `Operator` of your own, or a name in the catalogue.

    The versions are the installed frontends', the operator's own, and `kernels`, which takes what `Operator.kernels`
    does. `Implementation.arguments_for` says how they are called.
    One that fails gets a row with `ok` false and a message. A wrong result is not timed.
    """
    entry, home = operator_named(operator), devices.named(device)
    default = entry.small if home.is_emulator else entry.large
    if isinstance(dtype, _Unsaid) and dtype not in entry.dtypes:
        dtype = entry.dtypes[0]
    case = Case(entry, default if shape is None else tuple(shape), dtype)  # type: ignore[arg-type]
    if not (chosen := candidates(entry, kernels, frontends)) and entry.name not in OPERATORS:
        raise ArgumentError(f"there is nothing to compare: give {entry.name} some kernels=")
    placed, rows = Placed(case, home), []
    case.expect()  # A fault in the reference is the caller's error, not a kernel's.
    for implementation in chosen:
        progress(implementation.label)
        row = Row(entry.name, case.shape, case.dtype, implementation.frontend, home.name, implementation.language)
        try:
            _run(row, implementation, placed, home, budget)
        except WarpyardError as error:
            row.ok, row.message = False, str(error)
        if not row.ok:
            placed = Placed(case, home)  # It may have spoilt the inputs.
        rows.append(row)
    if not home.is_emulator:
        _add_rates(rows, placed, home)
    return rows
