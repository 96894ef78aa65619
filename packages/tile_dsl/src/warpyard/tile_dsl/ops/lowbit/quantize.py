"""Making quantised weights, from floats or from codes. Torch tensors are worked on where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from warpyard import core
from warpyard.core import ArgumentError

from ...dtypes import DataType, uint4b
from ...utils import cdiv
from ..arrays import Array, computable, convert, is_torch, library
from . import rounding
from .assembly import assemble
from .form import Form, activation_type, check_activations, group_width, groups_per_unit, weight_type
from .packing import UNIT_ROWS, Encoding
from .weight import QuantizedWeight, held_weight, is_permutation

_GPU_SLAB, _HOST_SLAB = 1 << 25, 1 << 18
"""Elements rounded at a time. That bounds the temporary arrays, and on the host it keeps them in the caches."""

_FARTHEST_ZERO = 500
"""How many codes a zero point may lie outside the type's range before its product with a scale overflows float16."""


def quantize(
    weight: Array, dtype: object, group_size: int | None = 128, method: str = "nearest", activations: object = None
) -> QuantizedWeight:
    """Rounds an N x K or E x N x K weight to a 1 to 8 bit type, with one scale for each group along K.

    With `method="nearest"` the type's range just covers each group, and unsigned integers get a zero point.
    `"search"` chooses each scale, its sign and the zero point for the least squared error, and takes longer.
    `group_size=None` gives one scale per row. With `activations`, `"float8_e4m3"` or `"int8"`, products round each
    token to that type and use the 8-bit tensor cores.
    """
    narrow, tokens, weight = weight_type(dtype), activation_type(activations), computable("weight", weight)
    width = group_width(tuple(weight.shape), group_size)
    if core.dtype(weight.dtype).kind != "float":
        raise ArgumentError(f"weight has type {weight.dtype}; quantize takes floats, and from_codes takes integers")
    if method not in ("nearest", "search"):
        raise ArgumentError(f'method is {method!r}; use "nearest" or "search"')
    xp, columns = library(weight), weight.shape[-1]
    check_activations(Encoding(narrow, groups_per_unit(columns, width), narrow.kind == "uint", activations=tokens))
    rows = weight.reshape(-1, columns)
    step = max((_GPU_SLAB if getattr(weight, "is_cuda", False) else _HOST_SLAB) // columns, 1)
    slabs = [
        _round(convert(rows[row : row + step], "float32"), narrow, width, method, tokens is not None)
        for row in range(0, len(rows), step)
    ]
    codes, scales, zeros = (
        None if parts[0] is None else xp.concatenate(parts).reshape(*weight.shape[:-1], -1)
        for parts in zip(*slabs, strict=True)
    )
    return held_weight(*assemble(narrow, width, codes, scales, zeros, tokens))


def from_codes(
    codes: Array,
    scales: Array,
    zeros: Array | None,
    dtype: object,
    group_size: int | None = 128,
    activations: object = None,
    table: Array | Sequence[float] | None = None,
    order: Array | None = None,
    global_scale: Array | float | None = None,
) -> QuantizedWeight:
    """The weight (codes - zeros) * scales * global_scale, quantised elsewhere and taken unchanged.

    `codes` is N x K or E x N x K: the values of an integer type, or the bit patterns of a float type. `scales` has one
    column for each group, of which the last may be short. `zeros` is None, or for integer types shaped like `scales`.
    With a `table` of 16 floats, uint4 codes stand for its entries. With an `order` (K, or E x K), column j of `codes`
    is column `order[j]` of the weight. `global_scale` is a number, or an array that broadcasts to N or E x N.
    """
    narrow, tokens, codes = weight_type(dtype), activation_type(activations), computable("codes", codes)
    width = group_width(tuple(codes.shape), group_size)
    xp, table_shape = library(codes), (*codes.shape[:-1], cdiv(codes.shape[-1], width))
    if not core.dtype(codes.dtype).is_integer:
        raise ArgumentError(f"codes has type {codes.dtype}; give integers (for a float type, its bit patterns)")
    lowest = 0 if narrow.is_float() else int(narrow.min_value)
    _check_range("codes", codes, lowest, lowest + (1 << narrow.nbits) - 1, narrow)
    stored = convert(convert(codes, "int16") - lowest if lowest else codes, "uint8")
    if narrow.is_float() and int((stored & (1 << narrow.nbits - 1) - 1).max()) > narrow.max_code:
        raise ArgumentError(f"codes holds NaN, infinity or a value beyond {narrow}'s {float(narrow.max_value):g}")
    scales = _by_group("scales", scales, table_shape, codes)
    values = None if table is None else _values(table, narrow)
    if zeros is not None:
        if narrow.is_float() or values is not None:
            raise ArgumentError(f"{'tables' if values else f'{narrow} weights'} have no zero points; pass zeros=None")
        zeros = _by_group("zeros", zeros, table_shape, codes)
        if tokens is not None and bool((zeros != xp.round(zeros)).any()):
            raise ArgumentError(f"with {tokens} activations, zeros must be whole numbers")
        margin = _FARTHEST_ZERO if tokens is None else 0
        _check_range("zeros", zeros, lowest - margin, lowest + (1 << narrow.nbits) + margin, narrow)
        zeros = convert(zeros, "float64") - lowest
    elif narrow.is_unsigned_integer() and values is None:
        zeros = xp.zeros_like(scales)
    factors = None if global_scale is None else _factors(global_scale, scales)
    columns = {} if order is None else {"order": _order(order, codes)}
    form, arrays = assemble(narrow, width, stored, scales, zeros, tokens, values, factors)
    return held_weight(form, {**arrays, **columns})


def concatenate(weights: Sequence[QuantizedWeight]) -> QuantizedWeight:
    """The weights one below the other, as q, k and v are joined into one product. No value changes."""
    first, xp = weights[0], library(computable("gains", weights[0].gains))
    order = None if first.order is None else computable("order", first.order)
    for each in weights:
        same_order = (each.order is None) == (order is None) and each.shape[-1] == first.shape[-1]
        if same_order and order is not None:
            same_order = bool((computable("order", each.order) == order).all())
        if not same_order or _kind(each) != _kind(first):
            raise ArgumentError(f"{first} and {each} differ in more than their rows, and cannot be joined")
    alike = all(each.encoding == first.encoding and each.shape[-2] % UNIT_ROWS == 0 for each in weights)
    if not alike or any(each.arrays.keys() != first.arrays.keys() for each in weights):
        codes, scales = (
            xp.concatenate([part(each) for each in weights], -2)
            for part in (QuantizedWeight.codes, QuantizedWeight.scales)
        )
        zeros = None
        if any(each.encoding.has_zeros for each in weights):
            zeros = xp.concatenate([e.zeros() if e.encoding.has_zeros else e.scales() * 0 for e in weights], -2)
        return from_codes(codes, scales, zeros, first.dtype, first.group_size, first.activations, first.table, order)
    arrays = {
        name: xp.concatenate([computable(name, each.arrays[name]) for each in weights], -1 if name == "gains" else -2)
        for name in first.arrays
        if name != "order"
    }
    shape = (*first.shape[:-2], sum(each.shape[-2] for each in weights), first.shape[-1])
    form = Form(shape, first.group_size, first.encoding, order is not None)
    return held_weight(form, arrays if order is None else {**arrays, "order": order})


def _kind(weight: QuantizedWeight) -> tuple[Any, ...]:
    return weight.shape[:-2], weight.dtype, weight.group_size, weight.activations, weight.table


def _round(rows: Array, dtype: DataType, width: int, method: str, whole_zeros: bool) -> list[Array | None]:
    """The stored codes, the scales and the zero points of some rows."""
    xp, whole = library(rows), rows.shape[1] // width * width
    runs, parts = [rows[:, :whole].reshape(len(rows), -1, width), rows[:, None, whole:]], []
    for groups in runs[: 1 + (whole < rows.shape[1])]:
        fit = rounding.search(groups, dtype, whole_zeros) if method == "search" else rounding.nearest(groups, dtype)
        parts.append((rounding.codes(groups, dtype, fit).reshape(len(rows), -1), *fit))
    return [None if each[0] is None else xp.concatenate(each, 1) for each in zip(*parts, strict=True)]


def _floats(name: str, values: Any, like: Array) -> Array:
    given = np.asarray(values) if isinstance(values, float | int | Sequence | np.generic) else computable(name, values)
    if not is_torch(given) and given.dtype.kind in "USO":
        raise ArgumentError(f"{name} must hold numbers, not {values!r}")
    found = convert(given, "float32", like=like)
    if not bool(library(found).isfinite(found).all()):
        raise ArgumentError(f"{name} holds NaN or infinity")
    return found


def _by_group(name: str, values: Array, shape: tuple[int, ...], like: Array) -> Array:
    table = _floats(name, values, like)
    if tuple(table.shape) != shape and (*table.shape, 1) != shape:
        raise ArgumentError(f"{name} has shape {tuple(table.shape)}; it needs a column for each group: {shape}")
    return table.reshape(shape)


def _values(table: Any, dtype: DataType) -> tuple[float, ...]:
    values = _floats("table", table, np.empty(0))
    if dtype != uint4b or values.shape != (16,):
        raise ArgumentError(f"a table has 16 values and needs the type uint4, not shape {values.shape} and {dtype}")
    return tuple(values.tolist())


def _factors(global_scale: Any, scales: Array) -> Array:
    factors, rows = _floats("global_scale", global_scale, scales), tuple(scales.shape[:-1])
    if factors.ndim > len(rows) or any(a not in (1, b) for a, b in zip(factors.shape[::-1], rows[::-1], strict=False)):
        raise ArgumentError(f"global_scale has shape {tuple(factors.shape)}, which does not broadcast to {rows}")
    return library(scales).broadcast_to(factors, rows)


def _order(order: Array, codes: Array) -> Array:
    given, shape = computable("order", order), (*codes.shape[:-2], codes.shape[-1])
    if not core.dtype(given.dtype).is_integer or tuple(given.shape) not in (shape, shape[-1:]):
        raise ArgumentError(f"order must be integers of shape {shape}, not {given.dtype} of shape {tuple(given.shape)}")
    if not is_permutation(given):
        raise ArgumentError(f"order must name each column from 0 to {shape[-1] - 1} once")
    return library(codes).broadcast_to(convert(given, "int32", like=codes), shape) + 0


def _check_range(name: str, values: Array, lowest: int, highest: int, dtype: DataType) -> None:
    least, greatest = values.min().item(), values.max().item()
    if least < lowest or greatest > highest:
        raise ArgumentError(
            f"{name} runs from {least:g} to {greatest:g}; for {dtype} it must lie in {lowest} to {highest}"
        )
