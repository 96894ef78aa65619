"""Writes one launch as a capture."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from warpyard.core import Argument, ArraySpec, StorageError, UnsupportedError, Variant, WarpyardError, dtype, files
from warpyard.core.arrays import MAX_ALIGNMENT

from .. import toolchain
from ..cuda_cpp.source import CudaSource
from ..launching import binding
from ..launching.call import Call
from ..launching.packaging import build_artifact
from ..launching.variables import contents
from ..wisdom import log
from . import cuda_kernel
from .data import DataWriter
from .names import capture_name

VERSION = 2
"""Of what Warpyard adds to Kernel Launcher's format."""


def launch_and_write(call: Call, variant: Variant, directory: Path) -> None:
    """Launches exactly once. A capture that cannot be written draws a warning and leaves no files."""
    path = directory / capture_name(call.tuning_key, call.problem_size)
    call.plan(variant)  # A launch that is refused is the caller's error, not a failed capture.
    data = DataWriter(directory, call.tuning_key)
    try:
        document = _before(call, variant, path, data)
    except (WarpyardError, MemoryError) as error:
        _give_up(call, data, error)
        call.launch(variant)
        return
    try:
        call.launch(variant)
        call.device.synchronize()
    except BaseException:
        data.discard()
        raise
    try:
        for entry, array in zip(document["arguments"], _arrays(call), strict=True):
            if array is not None and (after := data.add(_content(call, array)))[1] != entry["hash"]:
                entry["reference_file"], entry["reference_hash"] = after
        files.write_atomically(path, json.dumps(document, indent=4) + "\n")
    except (WarpyardError, MemoryError) as error:
        _give_up(call, data, error)
        return
    log.info("captured %s in %s", call.tuning_key, path)


def _give_up(call: Call, data: DataWriter, error: Exception) -> None:
    data.discard()
    log.warning("%s was not captured: %s", call.tuning_key, str(error) or "there is not enough host memory")


def _before(call: Call, variant: Variant, path: Path, data: DataWriter) -> dict[str, Any]:
    if not os.path.isdir(path.parent):
        raise StorageError(f"there is no directory {path.parent}")
    if os.path.exists(path):
        raise StorageError(f"{path} exists; delete it to capture again")
    arguments = [_argument(entry, value) for entry, value in zip(call.signature, call.values, strict=True)]
    if isinstance(call.source, CudaSource):
        kernel = cuda_kernel.describe(call, call.source, variant)
    else:
        name, digest = data.add(build_artifact(call, None).to_bytes(), ".wyk")
        described = {"name": call.name, "frontend": call.source.frontend, "artifact": name, "hash": digest}
        kernel = {"config_space": call.space.to_json(), "kernel": described}
    call.device.synchronize()
    arrays = {at: array for at, array in enumerate(_arrays(call)) if array is not None}
    for at, (storage, offset) in _storages(arrays).items():
        name, digest = data.add(_content(call, arrays[at]))
        layout = {"dtype": arrays[at].dtype.name, "shape": arrays[at].shape, "strides": arrays[at].strides}
        arguments[at].update(hash=digest, file=name, **layout, storage=storage, offset=offset)
    return {
        "key": call.tuning_key,
        "environment": _environment(call),
        **kernel,
        "arguments": arguments,
        "config": dict(variant.config),
        "cooperative": call.options.cooperative,
        "variables": _variables(call, variant, data),
        "problem_size": call.problem_size,
        "warpyard_version": VERSION,
    }


def _variables(call: Call, variant: Variant, data: DataWriter) -> dict[str, Any]:
    stored = {}
    for symbol, content in contents(call.name, variant, call.frozen_variables()).items():
        assert isinstance(content, bytes)
        stored[symbol.name] = dict(zip(("file", "hash"), data.add(content), strict=True))
    return stored


def _environment(call: Call) -> dict[str, Any]:
    major, minor = toolchain.library_versions()["nvrtc"]
    return {
        "host_name": socket.gethostname(),
        "date": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "runtime_version": 0,
        "driver_version": getattr(call.device, "driver_version", 0),
        "nvrtc_version": 1000 * major + 10 * minor,
    }


def _argument(entry: Argument, value: Any) -> dict[str, Any]:
    """All but an array's content and layout."""
    if isinstance(value, ArraySpec):
        return {"type": _type_name(entry, value.dtype.name), "kind": "array"}
    if entry.kind == "constant":
        if not isinstance(value, int | float | str | None):
            raise UnsupportedError(f"{entry.name} is a {type(value).__name__}, which a capture cannot hold")
        return {"type": "constant", "kind": "constant", "value": value}
    if (entry.kind == "array" and value) or any(member.dtype == "pointer" for member in entry.fields):
        raise UnsupportedError(f"{entry.name} holds an address of unknown length; pass an array instead")
    described = {"type": _type_name(entry, entry.dtype), "kind": "scalar"}
    if entry.kind == "scalar":
        return {**described, "data": list(binding.encode_scalar(value, dtype(entry.dtype))), "value": value}
    return (
        {**described, "data": [0] * 8, "value": None} if entry.kind == "array" else {**described, "data": list(value)}
    )


def _type_name(entry: Argument, element: str | None) -> str:
    name = (dtype(element).c_name or element) if element else "void"
    return entry.c_type or (f"{name}{' const' * (entry.access == 'r')}*" if entry.kind == "array" else str(name))


def _arrays(call: Call) -> Iterator[ArraySpec | None]:
    """What is stored of each argument. A CUDA C++ kernel's declared length cuts an array short."""
    for entry, value in zip(call.signature, call.values, strict=True):
        if not isinstance(value, ArraySpec):
            yield None
        elif entry.length is not None and isinstance(call.source, CudaSource) and value.dtype.name == entry.dtype:
            length = max(int(entry.length.evaluate(call.scope({}))), 0)
            yield value if length == value.numel else ArraySpec(length, value.dtype, address=value.address)
        else:
            yield value


def _content(call: Call, array: ArraySpec) -> bytes:
    low, high = array.span
    return call.device.read(array.address + low, high - low, call.stream).tobytes() if high > low else b""


def _storages(arrays: Mapping[int, ArraySpec]) -> dict[int, tuple[int, int]]:
    """For each array, its group of overlapping arrays, and its offset from an aligned start of that group."""
    placed: dict[int, tuple[int, int]] = {}
    storage, start, end = -1, 0, -1
    for at, array in sorted(arrays.items(), key=lambda item: item[1].address + item[1].span[0]):
        low, high = (array.address + reach for reach in array.span)
        if low >= end:
            storage, start = storage + 1, low - low % MAX_ALIGNMENT
        end = max(end, high)
        placed[at] = storage, array.address - start
    return placed
