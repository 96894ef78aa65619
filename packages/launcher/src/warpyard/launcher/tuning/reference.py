"""Turning what the caller gives as `reference` into the expected content of arrays."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from warpyard.core import ArgumentError, ArraySpec

from ..arrays import View, is_array, to_numpy, view_of
from ..arrays.dlpack import host_array
from ..arrays.views import instance_of
from ..kernel import Kernel
from ..launching.call import Call
from .bench.layout import arrays_of
from .bench.snapshot import copies_of


class _HostCopy(np.ndarray):
    """Stands in for a NumPy array or for one of ours, whichever the reference was written for."""

    def numpy(self) -> np.ndarray:
        return self.view(np.ndarray)


def _copy(value: Any, checked: Any) -> Any:
    if not isinstance(checked, View):
        return value
    if instance_of(value, "torch", "Tensor"):
        return value.detach().clone()
    if instance_of(value, "cupy", "ndarray"):
        return value.copy()
    return np.array(value if isinstance(value, np.ndarray) else to_numpy(checked)).view(_HostCopy)


def _run_kernel(reference: Kernel, call: Call, outputs: list[str]) -> dict[str, Any]:
    reference(*(copies := copies_of(call)))
    call.device.synchronize()
    return {name: value for name, value in zip(call.arguments, copies, strict=True) if name in outputs}


def _run_function(reference: Any, call: Call, outputs: list[str]) -> Any:
    copies: dict[int, Any] = {}
    for value, checked in zip(call.args, call.values, strict=True):
        if id(value) not in copies:
            copies[id(value)] = _copy(value, checked)
    given = {name: copies[id(value)] for name, value in zip(call.arguments, call.args, strict=True)}
    returned = reference(*given.values())
    if returned is None or any(returned is given.get(name) for name in outputs):
        return {name: given[name] for name in outputs if name in given}
    return returned


def _conformed(value: Any, name: str, array: View) -> View:
    """`value` with the shape and element type of `array`, contiguous."""
    element = array.dtype
    if isinstance(value, np.generic) or not is_array(value):
        value = np.asarray(value)
    shape = value.shape if isinstance(value, np.ndarray) else view_of(value).shape
    squeezed = [[extent for extent in axes if extent != 1] for axes in (shape, array.shape)]
    flat = min(map(len, squeezed)) <= 1 and np.prod(shape) == array.numel
    if shape and squeezed[0] != squeezed[1] and not flat:
        raise ArgumentError(f"the reference for {name} has shape {tuple(shape)}, but {name} is {array}")
    if shape and instance_of(value, "torch", "Tensor") and value.is_floating_point() == (element.kind == "float"):
        value = value.detach().to(getattr(sys.modules["torch"], element.host_name or "")).contiguous()
    if shape and not isinstance(value, np.ndarray):
        view = view_of(value)
        if isinstance(view, View) and view.dtype == element and view.contiguous and view.device in (None, array.device):
            return view
    host = np.asarray(value) if isinstance(value, np.ndarray) else to_numpy(value)
    try:
        with np.errstate(all="ignore"):
            cast = np.ascontiguousarray(host if shape else np.broadcast_to(host, array.shape), element.numpy)
    except (TypeError, ValueError):
        raise ArgumentError(f"the reference for {name} is not an array of numbers") from None
    if element.kind not in ("float", "complex") and (cast != host).any():
        raise ArgumentError(f"the reference for {name} has values that {element} cannot hold")
    spec = ArraySpec(cast.shape, element, None, cast.ctypes.data)
    return View(spec.shape, element, None, spec.address, owner=host_array(spec, cast))


def _by_name(call: Call, answer: Any, outputs: list[str]) -> dict[str, Any]:
    names = list(call.arguments)
    if isinstance(answer, Mapping):
        return {names[key] if key in range(len(names)) else key: value for key, value in answer.items()}
    declared = [argument.name for argument in call.signature if argument.access == "w" and argument.name in outputs]
    for order in outputs, names, declared:
        if len(answer) == len(order):
            return dict(zip(order, answer, strict=True))
    raise ArgumentError(
        f"the reference gives {len(answer)} values; give one for each output of {call.name} ({', '.join(outputs)}), "
        "or one for each argument with None for the inputs, or a dict by name"
    )


def expected_outputs(call: Call, reference: Any) -> tuple[dict[str, View], bool]:
    """The expected arrays by name, and whether just one of them, the one that the kernel changes, is meant."""
    arrays = arrays_of(call.signature, call.arguments)
    outputs = [name for name, (_, access) in arrays.items() if access != "r"]
    if not outputs:
        raise ArgumentError(f"{call.name} writes no array that a reference could describe")
    if isinstance(reference, Kernel):
        reference = _run_kernel(reference, call, outputs)
    elif callable(reference):
        reference = _run_function(reference, call, outputs)
    if isinstance(reference, Mapping) or (
        isinstance(reference, tuple | list) and (isinstance(reference, tuple) or any(map(is_array, reference)))
    ):
        given = {name: value for name, value in _by_name(call, reference, outputs).items() if value is not None}
        if (unknown := [name for name in given if name not in arrays]) or not set(given) & set(outputs):
            found = f"describes {unknown[0]!r}" if unknown else "describes none of them"
            raise ArgumentError(f"the outputs of {call.name} are {', '.join(outputs)}, and the reference {found}")
        return {name: _conformed(given[name], name, arrays[name][0]) for name in outputs if name in given}, False
    fitting, errors = {}, []
    for name in outputs:
        try:
            fitting[name] = _conformed(reference, name, arrays[name][0])
        except ArgumentError as error:
            errors.append(error)
    if not fitting:
        raise errors[-1]
    declared = {name: view for name, view in fitting.items() if arrays[name][1] == "w"}
    return declared or fitting, True
