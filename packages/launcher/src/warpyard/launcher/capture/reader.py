"""Reads a capture back into a kernel and its arguments. A capture is data: nothing in it runs on the host."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from warpyard.core import ArraySpec, Artifact, ArtifactError, StorageError, WarpyardError, dtype, files
from warpyard.core.arrays import MAX_ALIGNMENT

from .. import devices
from ..cuda_cpp.kernels import WisdomKernel
from ..cuda_cpp.signature import CType
from ..kernel import Kernel
from ..prebuilt.artifact import load
from . import cuda_kernel
from .data import MAX_ARRAY_BYTES, read_data
from .writer import VERSION

MAX_JSON_BYTES = 256 << 20


class Capture:
    """`artifact` holds the candidates of a frontend other than CUDA C++, whose source is in the capture itself."""

    def __init__(self, path: files.PathLike, data_dir: files.PathLike | None = None) -> None:
        self.path = Path(path)
        self.data_dir = self.path.parent if data_dir is None else Path(data_dir)
        with self._reading():
            self._data = data = json.loads(files.read_text(path, MAX_JSON_BYTES))
            if data.get("warpyard_version", VERSION) > VERSION:
                raise ArtifactError("it was written by a later release of Warpyard; upgrade to read it")
            sizes = data["problem_size"]
            if not isinstance(data["key"], str) or len(sizes) > 3 or not all(type(n) is int and n >= 0 for n in sizes):
                raise ArtifactError("its key must be text, and its problem size up to three whole numbers")
            self.key: str = data["key"]
            x, y, z = (*sizes, 1, 1, 1)[:3]
            self.problem_size: tuple[int, int, int] = x, y, z
            self.environment: Mapping[str, Any] = data.get("environment", {})
            self.config: Mapping[str, Any] = dict(data.get("config", {}))
            """The configuration that was launched. Kernel Launcher and version 1 do not record it."""
            self._entries: list[dict[str, Any]] = list(data["arguments"])
            self.artifact: Artifact | None = None
            if "artifact" in (kernel := data["kernel"]):
                content = read_data(self.data_dir, kernel["artifact"], kernel["hash"])
                self.artifact = Artifact.from_bytes(bytes(content), kernel["artifact"])

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except WarpyardError as error:
            raise ArtifactError(f"cannot use the capture {self.path}: {error}") from None
        except KeyError as error:
            raise ArtifactError(f"{self.path} is not a whole capture: it lacks {error}") from None
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
            raise ArtifactError(f"{self.path} is not a valid capture: {error}") from None
        except (MemoryError, RecursionError):
            raise ArtifactError(f"{self.path} is too large or too deeply nested to read") from None

    def kernel(self) -> Kernel:
        """With its variables as the launch found them."""
        kernel, options = (
            self._bare_kernel(),
            {"variables": self.variables(), "cooperative": self._data.get("cooperative")},
        )
        return (
            kernel.using(**{name: value for name, value in options.items() if value})
            if any(options.values())
            else kernel
        )

    def summary(self) -> dict[str, Any]:
        """What it holds, without reading the arrays or compiling."""
        data = self._data
        with self._reading():
            return {
                "name": data["kernel"]["name"],
                "frontend": data["kernel"].get("frontend", "cuda"),
                "tuning_key": self.key,
                "problem_size": self.problem_size,
                "space": {entry["name"]: entry["values"] for entry in data["config_space"]["parameters"]},
                "config": self.config,
                "arguments": list(map(_argument_summary, self._entries)),
                "variables": list(data.get("variables", {})),
                "environment": dict(self.environment),
            }

    def variables(self) -> dict[str, bytes]:
        with self._reading():
            entries = self._data.get("variables", {}).items()
            return {name: bytes(read_data(self.data_dir, entry["file"], entry["hash"])) for name, entry in entries}

    def _bare_kernel(self) -> Kernel:
        if self.artifact is not None:
            return load(self.artifact)
        with self._reading():
            directories = list(dict.fromkeys([self.path.parent, self.data_dir]))
            return WisdomKernel(cuda_kernel.read_definition(self._data, self.problem_size, directories))

    def arguments(self) -> list[Any]:
        """Fresh host arrays as they were before the launch, with their strides, alignment and overlaps; and scalars."""
        with self._reading():
            arrays = {at: self._read(entry, "file", "hash") for at, entry in self._arrays()}
            placed = self._place(arrays, together=True)
            values = [placed[at] if at in placed else _scalar(entry) for at, entry in enumerate(self._entries)]
        if "warpyard_version" in self._data or not any(isinstance(value, bytes) for value in values):
            return values
        # Kernel Launcher gives only a type's name, and only the compiler can tell an enumeration from a struct.
        signature = self.kernel().source.specialise((), devices.named().target, True).signature
        for at, (entry, value) in enumerate(zip(signature, values, strict=False)):
            if entry.kind == "scalar" and isinstance(value, bytes):
                values[at] = int.from_bytes(value, "little", signed=dtype(entry.dtype).kind == "int")
        return values

    def outputs(self) -> dict[int, np.ndarray]:
        """The arrays that the launch changed, as it left them, by position."""
        with self._reading():
            changed = [(at, entry) for at, entry in self._arrays() if entry.get("reference_file")]
            arrays = {at: self._read(entry, "reference_file", "reference_hash") for at, entry in changed}
            return self._place(arrays, together=False)

    def _arrays(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return ((at, entry) for at, entry in enumerate(self._entries) if entry["kind"] == "array")

    def _read(self, entry: Mapping[str, Any], file: str, digest: str) -> tuple[ArraySpec, bytes | bytearray]:
        """The array's layout, with its offset into its storage for an address, and the bytes that it spans."""
        if "shape" not in entry:
            content = read_data(self.data_dir, entry[file], entry.get(digest))
            element = next(iter(_c_type(entry["type"]).array_types), None)
            if element is not None and len(content) % element.itemsize:
                raise ArtifactError(f"{entry[file]} does not hold a whole number of {element} elements")
            return ArraySpec(len(content) // (element.itemsize if element else 1), element or "uint8"), content
        spec = ArraySpec(entry["shape"], entry["dtype"], entry["strides"], int(entry["offset"]))
        low, high = spec.span
        if spec.address + low < 0 or spec.address + high > MAX_ARRAY_BYTES:
            raise ArtifactError(f"an array, {spec}, does not lie within the limit of {MAX_ARRAY_BYTES} bytes")
        return spec, read_data(self.data_dir, entry[file], entry[digest], high - low)

    def _place(self, arrays: Mapping[int, tuple[ArraySpec, Any]], together: bool) -> dict[int, np.ndarray]:
        groups: dict[Any, list[int]] = {}
        for at in arrays:
            groups.setdefault(self._entries[at].get("storage", ("own", at)) if together else at, []).append(at)
        placed = {}
        for members in groups.values():
            raw = np.zeros(
                max(arrays[at][0].address + arrays[at][0].span[1] for at in members) + 2 * MAX_ALIGNMENT, "u1"
            )
            storage = raw[-raw.ctypes.data % MAX_ALIGNMENT :]
            for at in members:
                spec, content = arrays[at]
                start = spec.address + spec.span[0]
                storage[start : start + len(content)] = np.frombuffer(content, np.uint8)
                strides = [stride * spec.dtype.itemsize for stride in spec.strides]
                placed[at] = np.ndarray(spec.shape, spec.dtype.numpy, storage.data, spec.address, strides)
        return placed


def _argument_summary(entry: Mapping[str, Any]) -> dict[str, Any]:
    if entry["kind"] != "array":
        value = _scalar(entry)
        return {"type": entry["type"], "value": value.hex() if isinstance(value, bytes) else value}
    layout = {name: entry[name] for name in ("dtype", "shape") if name in entry}
    return {"type": entry["type"], **layout, "file": entry["file"], "changed": bool(entry.get("reference_file"))}


def _c_type(spelling: str) -> CType:
    return CType(spelling, spelling.removesuffix("*").removeprefix("const ").strip(), 0, 0)


def _scalar(entry: Mapping[str, Any]) -> Any:
    if "value" in entry:
        return entry["value"]
    c_type, content = _c_type(entry["type"]), bytes(list(entry["data"]))
    if c_type.is_pointer:
        if any(content):
            raise ArtifactError(f"it holds a {c_type.spelling} with no array behind it")
        return None
    return content if c_type.scalar is None else np.frombuffer(content, c_type.scalar.numpy).item()
