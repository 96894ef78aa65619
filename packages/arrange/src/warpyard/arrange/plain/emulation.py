"""Runs the launches of unchanged Triton programs on the emulator."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from warpyard.core import ArgumentError, Config, Target, WarpyardError, expr
from warpyard.launcher import Kernel
from warpyard.launcher.frontends import View, devices, instance_of, settings

from ..backend import private
from .kernel import TritonKernel
from .torch_queries import torch_answering_for

_GRID = ("grid_x#", "grid_y#", "grid_z#")
_LOWEST_ADDRESS = 2**22
"""Integers below this are taken for sizes and indices without a search for tensors that lie there."""
MAX_TABLE = 2**16


@contextlib.contextmanager
def emulation(target: str | Target | None) -> Iterator[None]:
    named = Target.parse(target) if target else devices.emulator().target
    card = Target.best_for(*named.capability)  # Triton uses all that a card has, so `sm_90` means `sm_90a`.
    kernels: dict[int, TritonKernel] = {}

    def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, launches: bool) -> Compiled:
        __tracebackhide__ = True  # pytest then ends its report at the caller's own launch.
        if id(function) not in kernels:
            kernels[id(function)] = TritonKernel(function, tuple(map(expr.argument, _GRID)), {})
        kernel, sizes = kernels[id(function)], _grid(function, args, kwargs, grid) if launches else (1, 1, 1)
        given = [*args, *kwargs.values()]
        if not any(getattr(getattr(each, "base", each), "is_cuda", False) for each in given):
            kernel = kernel.using(device="emulator", target=card.name)
        twin, flat = kernel.twin_for(args, kwargs, dict(zip(_GRID, sizes, strict=True)) | _pointed_to(given))

        def again(grid: Any, /, *args: Any, **_: Any) -> None:
            named = {name: value for name, value in kwargs.items() if name not in function.arg_names[: len(args)]}
            run(function, args, named, grid, True)

        compiled = Compiled(lambda: Kernel.offline_call(twin, *flat), again)
        try:
            if launches:
                twin._launch_untraced(tuple(map(_unversioned, flat)))
            else:
                compiled._init_handles()
        except WarpyardError as error:  # It names the kernel's line. The frames between would bury that.
            raise error.with_traceback(None) from error.__cause__
        return compiled

    with private.launches_taken_over(card, run, lambda: bool(settings.tune())), torch_answering_for(card):
        yield


def _unversioned(value: Any) -> Any:
    """Triton's launches leave torch's version counters alone, and programs that overwrite saved tensors need that."""
    if isinstance(value, View) and instance_of(value.owner, "torch", "Tensor"):
        value.owner = value.owner.data
    return value.data if instance_of(value, "torch", "Tensor") else value


def _grid(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any) -> tuple[int, ...]:
    if callable(grid):
        declared = function.signature.parameters
        defaults = {name: each.default for name, each in declared.items() if each.default is not each.empty}
        grid = grid(defaults | dict(zip(declared, args, strict=False)) | dict(kwargs))
    if not isinstance(grid, Sequence) or not 1 <= len(grid) <= 3 or not all(hasattr(n, "__index__") for n in grid):
        raise ArgumentError(f"{function.__name__}: a grid is a tuple of one to three integers, not {grid!r}")
    return (*map(int, grid), 1, 1)[:3]


def _pointed_to(values: Sequence[Any]) -> dict[str, Any]:
    """The host tensors whose addresses stand among the integers, or in a table of them as a grouped product has."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    numbers = {each for each in values if type(each) is int}
    for each in values:
        if isinstance(each, torch.Tensor) and each.dtype in (torch.int64, torch.uint64) and each.is_cpu:
            numbers.update(each.flatten().tolist() if each.numel() <= MAX_TABLE else ())
    if not (numbers := {number for number in numbers if _LOWEST_ADDRESS <= number < 2**48}):
        return {}
    found: dict[int, Any] = {}
    for each in gc.get_objects():
        if type(each) in (torch.Tensor, torch.nn.Parameter) and each.is_cpu and each.layout == torch.strided:
            with contextlib.suppress(RuntimeError):  # It has no storage.
                start, size = each.untyped_storage().data_ptr(), each.untyped_storage().nbytes()
                if any(start <= number < start + size for number in numbers):
                    found[start] = torch.empty(0, dtype=torch.uint8).set_(each.untyped_storage())
    return {f"tensor {at + 1} of those pointed to": found[start] for at, start in enumerate(sorted(found))}


class Compiled:
    """What a launch or `warmup` returns: the parts of Triton's compiled kernel that programs read."""

    def __init__(self, call: Callable[[], Any], run: Callable[..., None]) -> None:
        self._call, self._run = call, run

    def _init_handles(self) -> None:
        """Programs call Triton's to learn `n_regs`."""
        call = self._call()
        _, _, choice = call.specialisation.payload.choices[Config()]
        variant, code = call.source.variant(call.specialisation, choice, Config(), call.target)
        self.name, self.metadata = variant.entry, SimpleNamespace(**code.facts)
        self.asm = {"ptx": variant.ptx, "cubin": variant.cubin}
        self.n_regs, self.n_spills = variant.resources.registers, variant.resources.stack // 4

    def __getattr__(self, name: str) -> Any:
        if name in ("name", "metadata", "asm", "n_regs", "n_spills"):  # Most callers ask for none of them.
            self._init_handles()
        return object.__getattribute__(self, name)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: self._run(grid, *args, **kwargs)
