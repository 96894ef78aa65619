"""The checks and the launches that the public products are made of."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from warpyard.core import ArgumentError
from warpyard.launcher.frontends import is_array

from ...dtypes import DataType, data_type, float8_e4m3, int32
from ...utils import cdiv
from ..arrays import Array, is_torch, require, view
from ..calls import Work
from ..lowbit.form import MAX_EXPERTS, MAX_EXTENT
from ..lowbit.packing import UNIT_ROWS
from ..lowbit.weight import QuantizedWeight
from ..operands import packed, result, suits_tma, target_of
from .gating import GateHalves
from .kernels import kernel_for
from .recipe import ACTIVATIONS, Gate, Recipe
from .staging import Staging, span_for

ABSENT = 0
"""The address given for an array that a kernel does not use."""
_WAVE = 1 << 22
"""About as many sums as all of Hopper's multiprocessors hold at once."""


class Layer(NamedTuple):
    """A checked weight, and what follows it."""

    weight: QuantizedWeight | Array
    shape: tuple[int, ...]
    bias: Array | None
    gate: Gate | None

    @property
    def experts(self) -> int:
        return self.shape[0] if len(self.shape) == 3 else 0

    @property
    def outputs(self) -> int:
        return self.shape[-2] // (1 if self.gate is None else 2)


class Routes(NamedTuple):
    """Where routing has put each token's choices."""

    chosen: Array
    ranks: Array
    top_k: int


def gate_for(activation: str | None, interleaved: bool, limit: float, alpha: float) -> Gate | None:
    if activation is None:
        if interleaved:
            raise ArgumentError("interleaved says how gates and ups lie, and so needs an activation")
        return None
    if activation not in ACTIVATIONS:
        raise ArgumentError(f"activation is {activation!r}; use one of {', '.join(map(repr, ACTIVATIONS))}")
    if not all(isinstance(each, int | float) and 0 < each < math.inf for each in (limit, alpha)):
        raise ArgumentError(f"limit and alpha must be positive numbers, not {limit!r} and {alpha!r}")
    return Gate(activation, bool(interleaved), float(limit), float(alpha))


def checked_layer(name: str, weight: Any, rank: int, dtype: str, bias: Array | None, gate: Gate | None) -> Layer:
    """Only experts, whose `rank` is 3, may be a plain array."""
    if isinstance(weight, QuantizedWeight):
        shape = weight.shape
    elif rank == 3 and (is_torch(weight) or is_array(weight)):
        weight, found = packed(name, weight)
        shape = found.shape
        require(name, found, dtype, shape)
    else:
        plain = f", or be a {dtype} array" * (rank == 3)
        raise ArgumentError(f"{name} must come from quantize or from_codes{plain}, but is a {type(weight).__name__}")
    if len(shape) != rank:
        wanted = "E x N x K" if rank == 3 else "N x K; experts go to grouped_matmul"
        raise ArgumentError(f"{name} has shape {shape}, but must be {wanted}")
    if not all(0 < extent <= MAX_EXTENT for extent in shape) or math.prod(shape[:-2]) > MAX_EXPERTS:
        raise ArgumentError(
            f"{name} has shape {shape}; it takes 1 to {MAX_EXPERTS} experts and {MAX_EXTENT} of N and K"
        )
    if gate is not None and shape[-2] % 2:
        raise ArgumentError(f"{name} has {shape[-2]} rows, but an activation needs a row of gate for each row of up")
    if bias is not None:
        bias, found = packed("bias", bias)
        require("bias" if name == "weight" else f"{name}_bias", found, dtype, shape[:-1])
    return Layer(weight, shape, bias, gate)


def checked_indices(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    array, found = packed(name, array)
    if found.dtype.name not in ("int32", "int64") or found.shape != shape:
        raise ArgumentError(f"{name} must be int32 or int64 of shape {shape}, not {found.dtype} of shape {found.shape}")
    return array


def checked_residual(residual: Array | None, dtype: str, shape: tuple[int, ...]) -> Array | None:
    if residual is not None:
        residual, found = packed("residual", residual)
        require("residual", found, dtype, shape)
    return residual


def checked_out(work: Work, out: Array | None, shape: tuple[int, ...], **inputs: Any) -> Array:
    """The caller's `out`, or a new array like the input `x`."""
    arrays = {name: each for name, each in inputs.items() if not isinstance(each, QuantizedWeight | None)}
    out, found = result(work, out, inputs["x"], shape, {name: view(name, each) for name, each in arrays.items()})
    if not found.contiguous:
        raise ArgumentError(f"out has the strides {found.strides}, but must be contiguous")
    return out


def type_of(array: Array) -> DataType:
    return data_type(view("an array", array).dtype.name)


def multiply(
    work: Work,
    x: Array,
    m: int,
    layer: Layer,
    out: Array,
    dependent: bool,
    *,
    residual: Array | None = None,
    starts: Array | None = None,
    routes: Routes | None = None,
) -> None:
    """Launches the product of `m` rows. They are those of `x`, or with `routes` its rows for each choice, sorted."""
    weight, (n, k), like, dtype = layer.weight, layer.shape[-2:], x, type_of(x)
    is_packed = isinstance(weight, QuantizedWeight)
    if is_packed and layer.gate is not None and not layer.gate.interleaved and layer.outputs % UNIT_ROWS:
        both = work.empty(x, (m, n))
        multiply(work, x, m, layer._replace(gate=None), both, dependent, starts=starts, routes=routes)
        work.launch(GateHalves(dtype, layer.gate, residual is not None), both, _given(residual), out, m, n // 2)
        return
    target = target_of(view("x", x))
    narrow, order = (weight.activations, weight.order) if is_packed else (None, None)
    if narrow == float8_e4m3 and target.number < 89:
        raise ArgumentError(f"{target.name} has no fp8 tensor cores; make the weight with int8 or 16-bit activations")
    index_type, token_scales = int32 if starts is None else type_of(starts), None
    if narrow is not None or order is not None or routes is not None:
        staged = work.empty(like, (m, k)) if narrow is None else work.empty(like, (m, cdiv(k, 16) * 16), "uint8")
        token_scales = None if narrow is None else work.empty(like, (m,), "float32")
        chosen, ranks, top_k = routes or (None, None, 0)
        form = order is not None, layer.experts, type_of(chosen) if routes else index_type, top_k
        arrays = map(_given, (x, order, starts, chosen, ranks, staged, token_scales))
        work.launch(Staging(dtype, narrow, span_for(k), *form, dependent), *arrays, m, k)
        x = staged
    recipe = Recipe(
        weight.encoding if is_packed else None,
        dtype,
        layer.bias is not None,
        layer.gate,
        residual is not None,
        layer.experts,
        index_type,
        bool(dependent),
        is_packed and weight.settled and not layer.experts,
        1 << (m - 1).bit_length() if m <= 4 else 0,
        m * n > _WAVE and not layer.experts and suits_tma([view("out", out)], [layer.outputs]),
        narrow is not None and weight.group_size >= k,
    )
    stored = (weight.units, weight.gains) if is_packed else (weight, None)
    # TMA needs every row to start at a multiple of 16 bytes.
    aligned = all(view("an input", each).address % 16 == 0 for each in (x, stored[0])) and (narrow or k % 8 == 0)
    kernel = kernel_for(recipe, m, target.name == "sm_90a" and bool(aligned))
    work.launch(kernel, *map(_given, (x, *stored, layer.bias, token_scales, residual, starts, out)), m, n, k)


def _given(array: Array | None) -> Array:
    return ABSENT if array is None else array
