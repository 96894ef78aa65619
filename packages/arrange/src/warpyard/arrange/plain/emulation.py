"""Runs the launches of unchanged Triton programs on the emulator."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module, util
from types import SimpleNamespace
from typing import Any
from unittest import mock

from warpyard.core import ArgumentError, Config, Target, expr
from warpyard.launcher import Kernel
from warpyard.launcher.frontends import devices, instance_of, settings

from ..backend import private
from .kernel import TritonKernel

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
        if launches:
            twin._launch_untraced(flat)
        else:
            compiled._init_handles()
        return compiled

    with private.launches_taken_over(card, run, lambda: bool(settings.tune())), _torch_queries(card):
        yield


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


@contextlib.contextmanager
def _torch_queries(target: Target) -> Iterator[None]:
    """Libraries ask `torch.cuda` about the device of their tensors. `is_available` stays false."""
    if util.find_spec("torch") is None:
        yield
        return
    torch, attributes = import_module("torch"), target.attributes
    major, minor = private.Driver(target).get_device_capability()
    properties = SimpleNamespace(
        name=f"Warpyard emulator ({target})",
        major=major,
        minor=minor,
        multi_processor_count=attributes["MULTIPROCESSOR_COUNT"],
        max_threads_per_multi_processor=attributes["MAX_THREADS_PER_MULTIPROCESSOR"],
        regs_per_multiprocessor=attributes["MAX_REGISTERS_PER_MULTIPROCESSOR"],
        shared_memory_per_block=attributes["MAX_SHARED_MEMORY_PER_BLOCK"],
        shared_memory_per_block_optin=attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"],
        shared_memory_per_multiprocessor=attributes["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"],
        L2_cache_size=attributes["L2_CACHE_SIZE"],
        warp_size=32,
    )

    def is_host(device: Any) -> bool:
        on_host = instance_of(device, "torch", "device") and device.type == "cpu"
        return on_host or device in ("cpu", -1) or not torch.cuda.is_available()

    def answering(name: str, answer: Any) -> Callable[..., Any]:
        real = getattr(torch.cuda, name)
        return lambda device=None: answer if is_host(device) else real(*[device] * (device is not None))

    class Device(torch.cuda.device):  # type: ignore[name-defined]
        def __init__(self, device: Any) -> None:
            super().__init__(-1 if is_host(device) else device)

    answers = {
        "get_device_properties": properties,
        "get_device_capability": (major, minor),
        "get_device_name": properties.name,
        "current_device": 0,
        "set_device": None,
        "synchronize": None,
    }
    stand_ins: dict[str, Any] = {name: answering(name, answer) for name, answer in answers.items()}
    with mock.patch.multiple(torch.cuda, device=Device, **stand_ins):
        yield
