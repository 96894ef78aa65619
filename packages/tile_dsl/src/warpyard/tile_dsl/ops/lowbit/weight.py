"""A quantised weight: its packed arrays, what they decode to, and how they are stored."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from warpyard import core, launcher
from warpyard.core import ArtifactError

from ...casts import decode
from ...dtypes import DataType
from ...utils import cdiv
from ..arrays import Array, computable, convert, is_torch, library
from ..calls import Operand
from .assembly import assemble, by_group, least_scale
from .form import Form, parse, read_header
from .packing import UNIT_COLUMNS, Encoding, unpack_codes, unpack_table

ARRAYS = ("units", "gains", "fine_scales", "fine_zeros", "order")


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedWeight(Operand):
    """An N x K or E x N x K weight whose elements are (code - zero) * scale. Made by `quantize` or `from_codes`."""

    shape: tuple[int, ...]
    group_size: int
    """K for per-channel weights."""
    encoding: Encoding
    units: Array
    gains: Array
    fine_scales: Array | None = None
    """The scales as they were given, kept only when the 11 bits in `units` cannot reproduce them."""
    fine_zeros: Array | None = None
    """The same for the zero points."""
    order: Array | None = None
    """For each column of the codes, the column of the input that it meets."""
    settled: bool = False
    """Whether no running kernel writes `units`. A product then starts to read them before the previous kernel ends."""

    def __post_init__(self) -> None:
        self.form  # noqa: B018  Made now, since torch.compile can read the text but cannot make it.

    def __repr__(self) -> str:
        activations = f", activations={self.activations}" * (self.activations is not None)
        extents = " x ".join(map(str, self.shape))
        return f"QuantizedWeight({extents}, {self.dtype}, group_size={self.group_size}{activations})"

    @property
    def dtype(self) -> DataType:
        return self.encoding.dtype

    @property
    def activations(self) -> DataType | None:
        """The 8-bit type to which products round their input, if they do."""
        return self.encoding.activations

    @property
    def table(self) -> tuple[float, ...] | None:
        """The value of each code, if the weight was given a table."""
        return self.encoding.values

    @property
    def nbytes(self) -> int:
        """The bytes that one product reads."""
        return 4 * int(np.prod(self.units.shape) + np.prod(self.gains.shape))

    def codes(self) -> Array:
        """As `from_codes` takes them: the values of an integer type, or the bit patterns of a float type."""
        stored = self._stored_codes()
        if self.dtype.is_signed_integer():
            return convert(convert(stored, "int16") + int(self.dtype.min_value), "int8")
        return stored

    def scales(self) -> Array:
        """float32, with a column for each group. A global scale is part of them."""
        if self.fine_scales is not None:
            return computable("fine_scales", self.fine_scales)
        return self._stored_scales() * computable("gains", self.gains)[..., : self.shape[-2], None]

    def zeros(self) -> Array | None:
        """Shaped like the scales, or None if the weight stores no zero points."""
        if self.fine_zeros is not None:
            return computable("fine_zeros", self.fine_zeros)
        return _as_float16(self._table("zeros")) + int(self.dtype.min_value) if self.encoding.has_zeros else None

    def dequantize(self, dtype: object = "float32") -> Array:
        """What the weight stands for: a torch tensor if it is held in those, else a NumPy array."""
        stored, zeros = self._stored_codes(), self.zeros()
        if self.dtype.is_float() or self.table is not None:
            levels = np.array(self.table or decode(np.arange(1 << self.dtype.nbits), self.dtype))
            values = convert(levels, "float32", like=stored)[convert(stored, "int32")]
        else:
            values = convert(stored, "float32") + int(self.dtype.min_value)
        groups = by_group(values, self.group_size)
        if zeros is not None:
            groups -= zeros[..., None]
        groups *= self.scales()[..., None]
        matrix = convert(groups.reshape(*self.shape[:-1], -1)[..., : self.shape[-1]], core.dtype(dtype).name)
        if self.order is None:
            return matrix.flatten().reshape(self.shape) if self.shape[-1] % self.group_size else matrix
        xp = library(matrix)
        places = xp.argsort(computable("order", self.order), -1)[..., None, :]
        return (xp.take_along_dim if is_torch(matrix) else xp.take_along_axis)(matrix, places, -1)

    def to(self, device: Any) -> QuantizedWeight:
        """The weight in torch tensors on a torch device."""
        import torch

        moved = {name: torch.as_tensor(computable(name, array)).to(device) for name, array in self.arrays.items()}
        return replace(self, **moved, settled=self.settled or moved["units"].device != self.units.device)

    @cached_property
    def form(self) -> str:
        """A short text that says all there is to know besides `arrays`."""
        return self._form.text()

    @cached_property
    def arrays(self) -> Mapping[str, Array]:
        """The weight's own arrays, by name."""
        return {name: getattr(self, name) for name in ARRAYS if getattr(self, name) is not None}

    @staticmethod
    def rebuilt(form: str, arrays: Mapping[str, Array]) -> QuantizedWeight:
        """The weight with that `form` and those `arrays`, which are neither copied nor read.

        Products start to read the arrays early, so the kernel just before one must not be writing them.
        """
        found = parse(form)
        _check_arrays(found, arrays)
        return QuantizedWeight(found.shape, found.group_size, found.encoding, **arrays, settled=True)

    def state_dict(self) -> dict[str, Array]:
        """Named torch or NumPy arrays, fit for safetensors, from which `from_state_dict` restores the weight."""
        arrays = {name: computable(name, array) for name, array in self.arrays.items()}
        if self.table is not None:
            arrays["table"] = convert(np.array(self.table), "float32", like=arrays["units"])
        return {"header": convert(np.array(self._form.header()), "int32", like=arrays["units"]), **arrays}

    @staticmethod
    def from_state_dict(state: Mapping[str, Array]) -> QuantizedWeight:
        """The weight that `state_dict` described. Torch tensors stay on their device."""
        if "header" not in state:
            raise ArtifactError(f"not a packed weight: it has {sorted(state)} but no 'header'")
        header, table = (
            computable(name, state[name]).reshape(-1).tolist() if name in state else None
            for name in ("header", "table")
        )
        form = read_header(header or [], table)
        arrays = {name: computable(name, state[name]) for name in form.arrays() if name in state}
        _check_arrays(form, arrays)
        if form.has_order and not is_permutation(arrays["order"]):
            raise ArtifactError("damaged packed weight: 'order' does not name each column once")
        held = {name: resident(array) for name, array in arrays.items()}
        weight = QuantizedWeight(*form[:3], **held, settled=not is_torch(held["units"]))
        return weight._widened() if form.header()[0] == 1 else weight

    @cached_property
    def call_parts(self) -> tuple[Hashable, tuple[Array, ...]]:
        return (self.form, self.settled), (self.units, self.gains, *[self.order] * (self.order is not None))

    @property
    def _form(self) -> Form:
        return Form(self.shape, self.group_size, self.encoding, self.order is not None)

    def _widened(self) -> QuantizedWeight:
        """Version 1 kept float16 scales however far apart they lay. Such a weight is packed again."""
        if getattr(self.units, "is_meta", False):
            return self
        scales, zeros = self.scales(), self.zeros()
        sizes = abs(scales) / computable("gains", self.gains)[: self.shape[0], None]
        if not bool(((sizes > 0) & (sizes < least_scale(self.encoding))).any()):
            return self
        from_least = None if zeros is None else zeros - int(self.dtype.min_value)
        return held_weight(*assemble(self.dtype, self.group_size, self._stored_codes(), scales, from_least))

    def _unpacked(self, unpack: Any, *more: Any) -> Array:
        """The result of a function of `packing`, with the experts on an axis and without the rows of padding."""
        units = computable("units", self.units)
        if len(self.shape) == 3:
            units = library(units).moveaxis(units, 0, 1).reshape(units.shape[1], -1, units.shape[3])
        tall = unpack(self.encoding, units, *more)
        return tall.reshape(*self.shape[:-2], -1, tall.shape[-1])[..., : self.shape[-2], :]

    def _stored_codes(self) -> Array:
        return self._unpacked(unpack_codes)[..., : self.shape[-1]]

    def _table(self, name: str) -> Array:
        repeats = cdiv(self.group_size, UNIT_COLUMNS)
        return self._unpacked(unpack_table, name)[..., ::repeats][..., : cdiv(self.shape[-1], self.group_size)]

    def _stored_scales(self) -> Array:
        halves = self._table("scales")
        if not self.encoding.wide_scales:
            return _as_float16(halves)
        bits = convert(halves, "int32") << 16 | convert(self._table("low_halves"), "int32") & 0xFFFF
        return bits.view(library(bits).float32)


def _as_float16(bits: Array) -> Array:
    return convert(bits.view(library(bits).float16), "float32")


def is_permutation(order: Array) -> bool:
    """Of the last axis."""
    xp = library(order)
    return bool((xp.argsort(xp.argsort(order, -1), -1) == order).all())


def resident(array: Array) -> Array:
    """An array that kernels can read: a torch tensor stays where it is, and NumPy goes to the launcher's device."""
    if not is_torch(array):
        return launcher.to_device(np.ascontiguousarray(array))
    dense = array.contiguous()
    return dense.clone() if dense.data_ptr() % 16 else dense  # A view of a mapped file may start anywhere.


def held_weight(form: Form, arrays: Mapping[str, Array]) -> QuantizedWeight:
    """The weight made of new arrays. It waits until they are written."""
    held = {name: resident(array) for name, array in arrays.items()}
    if getattr(held["units"], "is_cuda", False):
        sys.modules["torch"].cuda.current_stream(held["units"].device).synchronize()
    return QuantizedWeight(*form[:3], **held, settled=True)


def _check_arrays(form: Form, arrays: Mapping[str, Array]) -> None:
    expected = form.arrays()
    for name in expected:
        if name not in arrays and name != "fine_scales":
            raise ArtifactError(f"not a packed weight: it has {sorted(arrays)} but no {name!r}")
    for name, array in arrays.items():
        found = (core.dtype(array.dtype).name, tuple(array.shape))
        if found != expected.get(name):
            raise ArtifactError(f"damaged packed weight: {name!r} is {found}, but its header says {expected.get(name)}")
