"""A quantised weight: its packed arrays, what they decode to, and how they are stored."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from warpyard import core, launcher
from warpyard.core import ArgumentError, ArtifactError

from ...casts import decode
from ...dtypes import NARROW_TYPES, DataType
from ...utils import cdiv
from ..arrays import Array, computable, convert, is_torch
from ..calls import Operand
from .packing import UNIT_COLUMNS, UNIT_ROWS, VERSION, Encoding, unit_grid, unpack_codes, unpack_table

MAX_EXTENT = 1 << 22
_KINDS = ("int", "uint", "float")


def weight_type(dtype: object) -> DataType:
    """The 1 to 8 bit type that a tile_dsl type or a name such as "int4" or "float6_e3m2" stands for."""
    name = str(dtype)
    with contextlib.suppress(ArgumentError):
        name = core.dtype(dtype).name
    for candidate in NARROW_TYPES:
        if name in (candidate.name, candidate.short_name):
            return candidate
    raise ArgumentError(
        f"weights cannot have type {dtype!r}; use a type of 1 to 8 bits such as int4b, uint3b, int8 or float6_e3m2"
    )


def group_width(shape: tuple[int, ...], group_size: int | None) -> int:
    """Checks a weight's shape against a group size, and returns the number of columns that share a scale."""
    if len(shape) != 2 or not all(0 < extent <= MAX_EXTENT for extent in shape):
        raise ArgumentError(f"a weight is an N x K matrix with extents from 1 to {MAX_EXTENT}, not of shape {shape}")
    if group_size is None or group_size in (-1, shape[1]):
        return shape[1]
    is_whole = isinstance(group_size, int | np.integer) and group_size > 0
    if not is_whole or (group_size not in (32, 64) and group_size % UNIT_COLUMNS):
        raise ArgumentError(f"group_size is {group_size!r}; use 32, 64, a multiple of 128, or None for per channel")
    if shape[1] % group_size:
        raise ArgumentError(
            f"group_size {group_size} does not divide K = {shape[1]} of the N x K weight; "
            "use a size that does, or None for one scale per channel"
        )
    return int(group_size)


def groups_per_unit(columns: int, group_size: int) -> int:
    return 1 if group_size == columns else cdiv(UNIT_COLUMNS, group_size)


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedWeight(Operand):
    """An N x K weight whose elements are (code - zero) * scale. Made by `quantize` or `from_codes`."""

    shape: tuple[int, int]
    group_size: int
    """K for per-channel weights."""
    encoding: Encoding
    units: Array
    gains: Array
    fine_scales: Array | None = None
    """The scales as they were given, kept only when the 11 bits in `units` cannot reproduce them."""

    def __repr__(self) -> str:
        return f"QuantizedWeight({self.shape[0]} x {self.shape[1]}, {self.dtype}, group_size={self.group_size})"

    @property
    def dtype(self) -> DataType:
        return self.encoding.dtype

    @property
    def nbytes(self) -> int:
        """The bytes that one product reads."""
        return 4 * int(np.prod(self.units.shape) + np.prod(self.gains.shape))

    def codes(self) -> Array:
        """N x K, as `from_codes` takes them: the values of an integer type, or the bit patterns of a float type."""
        stored = self._stored_codes()
        if self.dtype.is_signed_integer():
            return convert(convert(stored, "int16") + self.dtype.min_value, "int8")
        return stored

    def scales(self) -> Array:
        """N x K / group_size, float32."""
        if self.fine_scales is not None:
            return computable("fine_scales", self.fine_scales)
        return self._table(self.encoding.scales_line) * computable("gains", self.gains)[: self.shape[0], None]

    def zeros(self) -> Array | None:
        """Shaped like the scales, or None if the weight stores no zero points."""
        return self._table(self.encoding.zeros_line) + self.dtype.min_value if self.encoding.has_zeros else None

    def dequantize(self, dtype: object = "float32") -> Array:
        """The N x K matrix that the weight stands for: a torch tensor if it is held in those, else a NumPy array."""
        stored, zeros = self._stored_codes(), self.zeros()
        if self.dtype.is_float():
            table = convert(decode(np.arange(1 << self.dtype.nbits), self.dtype), "float32", like=stored)
            values = table[convert(stored, "int32")]
        else:
            values = convert(stored, "float32") + self.dtype.min_value
        values = values.reshape(self.shape[0], -1, self.group_size)
        if zeros is not None:
            values -= zeros[..., None]
        values *= self.scales()[..., None]
        return convert(values.reshape(self.shape), core.dtype(dtype).name)

    def to(self, device: Any) -> QuantizedWeight:
        """The weight in torch tensors on a torch device."""
        import torch

        moved = {name: torch.as_tensor(computable(name, array)).to(device) for name, array in self._arrays.items()}
        return replace(self, **moved)

    def state_dict(self) -> dict[str, Array]:
        """Named torch or NumPy arrays, fit for safetensors, from which `from_state_dict` restores the weight."""
        arrays = {name: computable(name, array) for name, array in self._arrays.items()}
        kind, bits, exponent = _KINDS.index(self.dtype.kind), self.dtype.nbits, self.dtype.exponent_nbits
        header = np.array([VERSION, kind, bits, exponent, *self.shape, self.group_size, self.encoding.has_zeros])
        return {"header": convert(header, "int32", like=arrays["units"]), **arrays}

    @staticmethod
    def from_state_dict(state: Mapping[str, Array]) -> QuantizedWeight:
        """The weight that `state_dict` described. Torch tensors stay on their device."""
        for name in ("header", "units", "gains"):
            if name not in state:
                raise ArtifactError(f"not a packed weight: it has {sorted(state)} but no {name!r}")
        shape, group_size, encoding = _read_header(computable("header", state["header"]).reshape(-1).tolist())
        across, down = unit_grid(*shape)
        expected = {
            "units": ("int32", (across, down, encoding.unit_words)),
            "gains": ("float32", (down * UNIT_ROWS,)),
            "fine_scales": ("float32", (shape[0], shape[1] // group_size)),
        }
        arrays = {name: computable(name, state[name]) for name in expected if name in state}
        for name, array in arrays.items():
            found = (core.dtype(array.dtype).name, tuple(array.shape))
            if found != expected[name]:
                raise ArtifactError(f"damaged packed weight: {name!r} is {found}, but its header says {expected[name]}")
        return QuantizedWeight(shape, group_size, encoding, **{name: resident(a) for name, a in arrays.items()})

    @cached_property
    def call_parts(self) -> tuple[Hashable, tuple[Array, ...]]:
        return (self.shape, repr(self.encoding)), (self.units, self.gains)

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        fine = {} if self.fine_scales is None else {"fine_scales": self.fine_scales}
        return {"units": self.units, "gains": self.gains, **fine}

    def _stored_codes(self) -> Array:
        return unpack_codes(self.encoding, computable("units", self.units))[: self.shape[0], : self.shape[1]]

    def _table(self, line: int) -> Array:
        table = unpack_table(self.encoding, computable("units", self.units), line)
        repeats = cdiv(self.group_size, UNIT_COLUMNS)
        return table[: self.shape[0], ::repeats][:, : self.shape[1] // self.group_size]


def resident(array: Array) -> Array:
    """An array that kernels can read: a torch tensor stays where it is, and NumPy goes to the launcher's device."""
    if not is_torch(array):
        return launcher.to_device(array)
    dense = array.contiguous()
    return dense.clone() if dense.data_ptr() % 16 else dense  # A view of a mapped file may start anywhere.


def _read_header(header: list[int]) -> tuple[tuple[int, int], int, Encoding]:
    if header and header[0] > VERSION:
        raise ArtifactError(f"the weight has packing version {header[0]} and this release reads {VERSION}; upgrade")
    try:
        version, kind, bits, exponent, rows, columns, group_size, has_zeros = header
        (dtype,) = (
            t for t in NARROW_TYPES if (_KINDS.index(t.kind), t.nbits, t.exponent_nbits) == (kind, bits, exponent)
        )
        if version < 1 or has_zeros not in (0, dtype.is_integer()):
            raise ValueError
        group_size = group_width((rows, columns), group_size)
    except ValueError:
        raise ArtifactError(f"damaged packed weight: its header is {header[:16]}") from None
    return (rows, columns), group_size, Encoding(dtype, groups_per_unit(columns, group_size), bool(has_zeros))
