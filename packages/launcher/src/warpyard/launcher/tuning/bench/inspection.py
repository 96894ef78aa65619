"""Comparing, copying and poisoning arrays where they lie: with NumPy on the host, with kernels on a GPU."""

from __future__ import annotations

import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from warpyard.core import Argument, ArraySpec, Config, DType, UnsupportedError, Variant, archive

from ...arrays.dlpack import host_array
from ...building import cache as disk_cache
from ...devices import Device, Memory
from ...devices.plan import Plan, StructValue

MAX_RANK = 16

# Signalling NaNs where the type has them: arithmetic changes their bits, so `x += 1` is not taken for no write at all.
_POISON = {
    "float16": 0x7D5A,
    "bfloat16": 0x7FA5,
    "float32": 0x7FA5A5A5,
    "float64": 0x7FF5A5A5A5A5A5A5,
    "float8_e4m3": 0x7F,
    "float8_e5m2": 0x7D,
}


def _poison(element: DType) -> int:
    return _POISON.get(element.name, int("A5" * element.itemsize, 16))


def as_real(spec: ArraySpec) -> ArraySpec:
    """A complex array as one with a last axis of two."""
    if spec.dtype.kind != "complex":
        return spec
    strides = [2 * stride for stride in spec.strides]
    return ArraySpec((*spec.shape, 2), f"float{spec.dtype.bits // 2}", (*strides, 1), spec.address)


@dataclass(frozen=True)
class Comparison:
    """Counts of elements."""

    wrong: int = 0
    first_wrong: int | None = None
    unwritten: int = 0
    """They still hold poison, and are judged by what they held before it."""
    unchanged: int = 0
    exponents: int = 0
    """The sum of the biased exponents, as doubles, of `magnitudes` expected values: those finite and not zero."""
    magnitudes: int = 0

    @property
    def typical(self) -> float:
        """About the geometric mean of the expected magnitudes, which a few huge values cannot move."""
        return 2.0 ** min(self.exponents / self.magnitudes - 1022, 1023) if self.magnitudes else 0.0


class Inspector(ABC):
    """Arrays have real element types, and those passed together have the same type and shape."""

    @abstractmethod
    def compare(
        self,
        actual: ArraySpec,
        expected: ArraySpec,
        original: ArraySpec,
        rtol: float = 0.0,
        atol: float = 0.0,
        poisoned: bool = False,
    ) -> Comparison:
        """Integers must be equal. Floats follow `numpy.isclose`, with NaN equal to NaN."""

    @abstractmethod
    def assign(self, destination: ArraySpec, source: ArraySpec | None) -> None:
        """Copies the elements, or with no source poisons them."""

    @abstractmethod
    def digest(self, address: int, nbytes: int) -> int:
        """Both are multiples of 8."""


class HostInspector(Inspector):
    def compare(
        self,
        actual: ArraySpec,
        expected: ArraySpec,
        original: ArraySpec,
        rtol: float = 0.0,
        atol: float = 0.0,
        poisoned: bool = False,
    ) -> Comparison:
        element = actual.dtype
        got, wanted, before = (host_array(spec, None).ravel() for spec in (actual, expected, original))
        unwritten = (got == _poison(element)) & (wanted != _poison(element)) & poisoned
        got = np.where(unwritten, before, got)
        right, exponents = got == wanted, np.zeros(0, np.uint64)
        if element.kind == "float":
            with np.errstate(all="ignore"):
                a, e = (bits.view(element.numpy).astype(np.float64) for bits in (got, wanted))
                right |= np.isclose(a, e, rtol, atol, equal_nan=True)
            exponents = e.view(np.uint64) >> 52 & 2047
            exponents = exponents[(exponents != 0) & (exponents != 2047)]
        wrong = right.size - int(right.sum())
        counts = unwritten.sum(), (got == before).sum(), exponents.sum(), exponents.size
        return Comparison(wrong, int(right.argmin()) if wrong else None, *map(int, counts))

    def assign(self, destination: ArraySpec, source: ArraySpec | None) -> None:
        host_array(destination, None)[...] = _poison(destination.dtype) if source is None else host_array(source, None)

    def digest(self, address: int, nbytes: int) -> int:
        return zlib.crc32(host_array(ArraySpec(nbytes, "uint8", None, address), None))


def _merged_axes(arrays: Sequence[ArraySpec]) -> list[tuple[int, ...]]:
    """(size, stride in each array), innermost first, with neighbours joined where every array allows."""
    axes: list[tuple[int, ...]] = []
    for size, *strides in reversed(list(zip(arrays[0].shape, *(array.strides for array in arrays), strict=True))):
        if axes and strides == [axes[-1][0] * stride for stride in axes[-1][1:]]:
            axes[-1] = (axes[-1][0] * size, *axes[-1][1:])
        elif size != 1:
            axes.append((size, *strides))
    if len(axes) > MAX_RANK:
        raise UnsupportedError(f"the tuner checks arrays of up to {MAX_RANK} strided axes, not {arrays[0]}")
    return axes or [(1, *[0] * len(arrays))]


class KernelInspector(Inspector):
    _JOB = struct.Struct(f"<5qQ2d2Q{MAX_RANK}q" + f"Q{MAX_RANK}q" * 3)
    _KINDS = {"float32": 1, "float64": 2}
    _THREADS = 256

    def __init__(self, device: Device) -> None:
        from ... import toolchain

        text = files(__package__).joinpath("inspection.cu").read_text("utf-8")

        def build() -> bytes:
            made = toolchain.compile_cuda(text, device.target, file_name="inspection.cu", entry="compare")
            return archive.pack(Variant(device.target, Config(), made.entry, made.ptx, made.cubin))

        stored = disk_cache.remember(f"inspection {device.target} {toolchain.version()}\n{text}", build)
        self._module = archive.unpack(stored, Variant, "the tuner's kernels")
        self._device, self._totals = device, device.allocate(48)
        self._tables: dict[DType, Memory] = {}

    def _table(self, element: DType) -> ArraySpec:
        if element.kind != "float" or element.name in self._KINDS:
            return ArraySpec(0, "float64")
        if element not in self._tables:
            with np.errstate(invalid="ignore"):
                values = np.arange(1 << element.bits, dtype=f"u{element.itemsize}").view(element.numpy).astype(float)
            self._tables[element] = self._device.allocate(values.nbytes)
            self._device.write(self._tables[element].address, values)
        return ArraySpec(1 << element.bits, "float64", None, self._tables[element].address)

    def _launch(
        self, entry: str, arrays: Sequence[ArraySpec], rtol: float = 0.0, atol: float = 0.0, poisoned: bool = False
    ) -> None:
        element, count, axes = arrays[0].dtype, arrays[0].numel, _merged_axes(arrays)
        table, padding = self._table(element), [0] * (MAX_RANK - len(axes))
        kind = 3 if table.numel else self._KINDS.get(element.name, 0)
        fields: list[Any] = [count, len(axes), element.itemsize, kind, poisoned, _poison(element), rtol, atol]
        fields += [table.address, self._totals.address, *(axis[0] for axis in axes), *padding]
        for at in (min(which, len(arrays) - 1) for which in range(3)):
            fields += [arrays[at].address, *(axis[1 + at] * element.itemsize for axis in axes), *padding]
        job = StructValue(self._JOB.pack(*fields))
        job.views = (*arrays, table, ArraySpec(6, "uint64", None, self._totals.address))
        blocks = min(-(-count // self._THREADS), 16 * self._device.attributes["MULTIPROCESSOR_COUNT"])
        variant = Variant(self._module.target, Config(), entry, self._module.ptx, self._module.cubin)
        shape = (blocks, 1, 1), (self._THREADS, 1, 1), (1, 1, 1)
        self._device.prepare(Plan(variant, *shape, 0, (job,), {"job": job}, [Argument("job", "struct")]))()

    def _total(self, entry: str, *arguments: Any) -> list[int]:
        self._device.fill(self._totals.address, 0, self._totals.nbytes)
        self._launch(entry, *arguments)
        return self._device.read(self._totals.address, self._totals.nbytes).view(np.uint64).tolist()

    def compare(
        self,
        actual: ArraySpec,
        expected: ArraySpec,
        original: ArraySpec,
        rtol: float = 0.0,
        atol: float = 0.0,
        poisoned: bool = False,
    ) -> Comparison:
        wrong, from_end, *counts = self._total("compare", [actual, expected, original], rtol, atol, poisoned)
        return Comparison(wrong, actual.numel - from_end if wrong else None, *counts)

    def assign(self, destination: ArraySpec, source: ArraySpec | None) -> None:
        if source is not None and source.contiguous and destination.contiguous:
            self._device.copy(destination.address, source.address, source.span[1])
        else:
            self._launch("assign", [destination, source or destination], poisoned=source is None)

    def digest(self, address: int, nbytes: int) -> int:
        return self._total("digest", [ArraySpec(nbytes // 8, "uint64", None, address)])[0]


@cache
def inspector_for(device: Device) -> Inspector:
    return HostInspector() if device.is_emulator else KernelInspector(device)
