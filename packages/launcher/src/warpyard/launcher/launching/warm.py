"""The warm path: a call like an earlier one is a dictionary look-up, a few stores and one call to the driver.

Everything that the checks, the guards and the recipe can see of the arguments must match. Only
addresses beyond their alignment, and scalars that go straight to the kernel, may differ from the earlier call.
The code that reads the arguments is written out for each pattern of argument types, from the fixed pieces below:
nothing of a kernel or an artifact becomes code.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import struct
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from warpyard.core import Pointer, Scalar, TensorMap, forks
from warpyard.core.recipe import expressions

from .. import devices
from ..arrays import Array
from ..arrays.views import instance_of
from ..devices import driver, streams
from ..devices.gpu_launch import GpuLaunch, aligned_buffer
from ..devices.plan import Plan, Scratch
from .binding import STRUCT_CODES
from .call import Call
from .stores import stored_arrays

MAX_LAUNCHES = 4096
MAX_PATTERNS = 16
MAX_ALIKE = 64
"""Launches under one key. The layout of torch tensors is matched after the look-up, not by it."""

Attempt = Callable[[tuple[Any, ...]], bool]

# kind: (the value handed to the kernel, the part of the key); `a` is the argument, `v` that value.
# A tensor whose storage was freed has only its offset for an address, so a low address must match exactly.
_PIECES = {
    "torch": ("a#.data_ptr()", "v# % 256 if v# > 0xFFFFFFFF else ~v#"),
    "cupy": ("a#.data.ptr", "v# % 256, not v#, a#.dtype, a#.shape, a#.strides, a#.data.device_id"),
    "array": ("a#.address", "v# % 256, a#.dtype.name, a#.shape, a#.device"),
    "address": ("a#", "v# % 256 if v# > 0xFFFFFFFF else ~v#"),
    "passed": ("a#", ""),
    "float": ("", "a#.hex()"),
    "value": ("", "a#"),
}

# `free` holds one item while no thread is using the launch's slots. That is quicker than a lock, and nobody waits:
# a thread that finds it empty goes on to the next launch, or makes another.
_TEMPLATE = """
def attempt(args):
    try:
        [{names}] = args
    except ValueError:
        return otherwise(args)
    if {mismatch}:
        return otherwise(args)
    try:
        {reads}
        key = ({key})
        if learning and learning[0] is args:
            learning.append(key)
            return False
        for fits, needs_other_workspace, launch, free, pack, slots, maps, direct, indirect in launches[key]:
            if {fits} and not (needs_other_workspace and needs_other_workspace()) and free:
                free.pop()
                break
        else:
            return otherwise(args)
    except (LookupError, RuntimeError, TypeError):
        return otherwise(args)
    try:
        pack(slots, 0, {live})
        if maps:
            values = ({live})
            for descriptor, at, offset, last in maps:
                if values[at] != last[0]:
                    address, last[0] = void_p(values[at] + offset), None
                    if move_map(descriptor, address) and launch.move_map(descriptor, address):
                        return False
                    last[0] = values[at]
        if indirect:
            indirect()
        elif status := start(*direct):
            launch.recover(status)
    except (struct.error, OverflowError):
        return False
    finally:
        free.append(None)
    {announce}
    return True
"""


def cold(args: tuple[Any, ...]) -> bool:
    return False


class WarmLaunches:
    def __init__(self) -> None:
        self.attempt: Attempt = cold
        """Launches and returns true, or does nothing and returns false."""
        self._patterns: dict[Any, dict[str, Any]] = {}
        self._lock = forks.lock()
        self._by_size = False
        """Whether keys have a tensor's size. Reading it takes time, which pays once several launches share a key."""

    def learn(self, call: Call, plan: Plan) -> None:
        """Makes calls like `call` warm, if the types of its arguments allow."""
        pinned = _pinned(call, plan)
        kinds = [
            _kind(value, entry.kind, entry.name in pinned or entry.dtype not in STRUCT_CODES)
            for value, entry in zip(call.args, call.signature, strict=True)
        ]
        has_workspace = any(isinstance(param, Scratch) and param.nbytes for param in plan.params)
        in_graph = has_workspace and call.is_captured
        if None in kinds or (in_graph and (call.foreign_streams or call.stream == streams.PER_THREAD)):
            return
        test = _OtherGraph(call.stream) if in_graph else _workspace_test(call) if has_workspace else None
        names_stored = {name for name, _ in stored_arrays(plan)}
        stored = tuple(at for at, entry in enumerate(call.signature) if entry.name in names_stored)
        pattern = (tuple(map(type, call.args)), tuple(kinds), stored, call.device.ordinal)
        with self._lock:
            if pattern not in self._patterns:
                if len(self._patterns) == MAX_PATTERNS:
                    self.attempt, self._patterns = cold, {}
                self._patterns[pattern] = _write_attempt(
                    call, [str(kind) for kind in kinds], stored, self._by_size, self.attempt
                )
                self.attempt = self._patterns[pattern]["attempt"]
            names = self._patterns[pattern]
            learning, launches = names["learning"], names["launches"]
            learning.append(call.args)
            names["attempt"](call.args)
            if len(launches) >= MAX_LAUNCHES:
                launches.clear()
            key, tensors = learning[1], [value for value, kind in zip(call.args, kinds, strict=True) if kind == "torch"]
            learning.clear()
            if tensors and key in launches and not self._by_size:
                self.attempt, self._patterns, self._by_size = cold, {}, True
                return self.learn(call, plan)
            entry = (_matcher(tensors), test, *_entry(call, plan, [str(kind) for kind in kinds]))
            alike = [each for each in launches.get(key, ()) if not (isinstance(each[1], _OtherGraph) and each[1]())]
            launches[key] = (*alike[: MAX_ALIKE - 1], entry) if in_graph else (entry, *alike[: MAX_ALIKE - 1])


class _OtherGraph:
    """Tells that a stream is no longer captured into the graph that it is now, whose workspace a launch has."""

    def __init__(self, stream: int) -> None:
        self.stream, self.capture = stream, driver.capture_of(stream)

    def __call__(self) -> bool:
        return self.capture is None or driver.capture_of(self.stream) != self.capture


def _workspace_test(call: Call) -> Callable[[], bool] | None:
    """Tells that a launch cannot use the workspace of `call`: it goes into a graph, or to another thread's stream."""
    device, involved = call.device, {call.stream, *call.foreign_streams} - {0}
    if streams.PER_THREAD in involved:  # Its meaning depends on the context too, which `device` sets.
        stream, identity = call.stream, device.identity_of(call.stream)
        return lambda: any(map(device.is_capturing, involved)) or device.identity_of(stream) != identity
    ask, handles = driver.library().cuStreamIsCapturing, list(map(ctypes.c_void_p, involved))

    def capturing() -> bool:
        status = ctypes.c_int()
        for handle in handles:
            if ask(handle, ctypes.byref(status)) or status:
                return True
        return False

    return capturing if handles else None


def _matcher(tensors: list[Any]) -> Callable[..., bool] | None:
    """Tells whether torch tensors have the types, shapes, strides and devices of these."""

    def facts(*given: Any) -> list[Any]:
        return [(t.dtype, t.shape, t.stride(), t.get_device(), t.is_neg(), t.is_conj()) for t in given]

    if not tensors:
        return None
    # The compiler's guard reads them all in one native call, a microsecond faster. It refuses a tensor given twice.
    with contextlib.suppress(AttributeError, TypeError):
        guards = sys.modules["torch"]._C._dynamo.guards
        check = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        if check(*tensors):
            return check
    wanted = facts(*tensors)
    return lambda *given: facts(*given) == wanted


def _pinned(call: Call, plan: Plan) -> set[str]:
    """The arguments whose values decide something. The rest only travel to the kernel, in their own type."""
    types, recipe = {entry.name: entry.dtype for entry in call.signature}, plan.variant.launch
    computed = tuple(param for param in recipe.params if _passed_through(param, types) is None)
    deciding = (call.signature, call.specialisation.problem_size, plan.variant.guards, call.options, computed)
    sizes = (recipe.grid, recipe.block, recipe.cluster, recipe.shared)
    return {name for node in expressions((deciding, sizes)) for name in node.arguments()} | {
        entry.name for entry in call.signature if entry.kind == "scalar" and entry.also
    }


def _passed_through(param: Any, types: dict[str, str | None]) -> str | None:
    if isinstance(param, Pointer):
        return param.argument
    if isinstance(param, Scalar) and param.value.operator == "argument":
        name = param.value.operands[0]
        return name if types[name] == param.dtype else None
    return None


def _kind(value: Any, declared: str, pinned: bool) -> str | None:
    if declared == "struct":
        return "value" if type(value) is bytes else None
    if instance_of(value, "torch", "Tensor"):
        return "torch"
    if instance_of(value, "cupy", "ndarray"):
        return "cupy"
    if type(value) is Array:
        return "array"
    if declared == "array" and type(value) is int:
        return "address"
    if not (isinstance(value, int | float | str | enum.Enum | None) or instance_of(value, "numpy", "integer")):
        return "passed" if instance_of(value, "numpy", "floating") and declared == "scalar" and not pinned else None
    if declared == "scalar" and not pinned:
        return "passed"
    return "float" if isinstance(value, float) else "value"


def _surroundings(call: Call, kinds: list[str]) -> list[str]:
    """The parts of the key that say which streams, and which GPU, the caller is using."""
    parts = ["torch_stream(ordinal)"] * ("torch" in kinds) + ["cupy_stream(ordinal).ptr"] * ("cupy" in kinds)
    if "torch" not in kinds and ("array" in kinds or (call.options.stream is None and not parts)):
        parts.append("current_stream(ordinal)")
    if not {"torch", "cupy", "array"} & set(kinds) and devices.gpu_count() > 1:
        parts.append("current_ordinal()")
    return parts


def _write_attempt(
    call: Call, kinds: list[str], stored: tuple[int, ...], by_size: bool, otherwise: Attempt
) -> dict[str, Any]:
    def pieces(column: int) -> dict[int, str]:
        return {at: text.replace("#", str(at)) for at, kind in enumerate(kinds) if (text := _PIECES[kind][column])}

    library = driver.library()
    names: dict[str, Any] = {
        **{f"t{at}": type(value) for at, value in enumerate(call.args)},
        "otherwise": otherwise,
        "launches": {},
        "learning": [],
        "struct": struct,
        "void_p": ctypes.c_void_p,
        "start": library.cuLaunchKernelEx,
        "move_map": library.cuTensorMapReplaceAddress,
        "ordinal": call.device.ordinal,
        "current_stream": streams.current,
        "current_ordinal": driver.current_ordinal,
    }
    if "torch" in kinds:
        native = sys.modules["torch"]._C
        names |= {"torch_stream": native._cuda_getCurrentRawStream, "changed": native._increment_version}
    if "cupy" in kinds:
        names["cupy_stream"] = sys.modules["cupy"].cuda.get_current_stream
    tensors = [f"a{at}" for at, kind in enumerate(kinds) if kind == "torch"]
    key = [*_surroundings(call, kinds), *pieces(1).values(), *(f"{name}.numel()" for name in tensors[:1] if by_size)]
    text = _TEMPLATE.format(
        fits=f"fits({', '.join(tensors)})" if tensors else "True",
        names=", ".join(f"a{at}" for at in range(len(kinds))),
        mismatch=" or ".join(f"type(a{at}) is not t{at}" for at in range(len(kinds))) or "False",
        reads="; ".join(f"v{at} = {text}" for at, text in pieces(0).items()),
        key="".join(f"{part}, " for part in key),
        announce=f"changed(({''.join(f'a{at}, ' for at in stored)}))" if stored else "",
        live="".join(f"v{at}, " for at in pieces(0)) or "*(),",
    )
    exec(compile(text, "<warpyard warm launch>", "exec"), names)
    return names


def _entry(call: Call, plan: Plan, kinds: list[str]) -> tuple[Any, ...]:
    """Points the parameters that may change at a row of 8-byte slots, which one `struct` call fills."""
    live = [entry for entry, kind in zip(call.signature, kinds, strict=True) if _PIECES[kind][0]]
    codes = ["Q" if entry.kind == "array" else STRUCT_CODES[str(entry.dtype)] for entry in live]
    mode = "<" if "f" in codes else "@"  # Native packing is quicker, but lets a float overflow in silence.
    layout = struct.Struct(mode + "".join(f"{code}{8 - struct.calcsize('<' + code)}x" for code in codes))
    slots = aligned_buffer(bytes(layout.size))
    launch = call.device.prepare(plan, call.stream)
    assert isinstance(launch, GpuLaunch)
    if plan.is_empty:
        return launch, [None], layout.pack_into, slots, (), None, launch
    position = {entry.name: at for at, entry in enumerate(live)}
    types, maps = {entry.name: entry.dtype for entry in call.signature}, []
    for index, param in enumerate(plan.variant.launch.params):
        if (name := _passed_through(param, types)) in position:
            launch.params[index] = ctypes.addressof(slots) + 8 * position[name]
        elif isinstance(param, TensorMap):
            offset = param.offset.evaluate(call.scope(plan.variant.config))
            maps.append((launch.buffers[index], position[param.argument], offset, [None]))
    addresses = ctypes.addressof(launch.config), launch.function.value, ctypes.addressof(launch.params)
    direct, others = (*map(ctypes.c_void_p.from_param, addresses), None), call.foreign_streams
    work: Callable[[], Any] = launch
    if call.variables.concern(plan.variant):
        fill = partial(call.variables.before_launch, call.device, plan.variant, call.options.variables, call.stream)
        work = partial(_one_after_another, fill, launch)
    indirect = partial(call.device.run_in_order, work, call.stream, others) if others or work is not launch else None
    return launch, [None], layout.pack_into, slots, maps, direct, indirect


def _one_after_another(first: Callable[[], Any], second: Callable[[], Any]) -> None:
    first()
    second()
