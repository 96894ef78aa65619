"""What a name, a field or an item refers to after an assignment."""

from __future__ import annotations

import math
from typing import Any

from ..dtypes import DataType, PointerType, void_p
from ..instructions.elementwise import literal
from ..program import Dim3, RegisterTensor, Scalar, Tensor, Var, scalar
from .forms import fills, holds, is_alike, rebuilt, type_for
from .state import Copy, translation


def frozen(value: Any) -> Any:
    """`value`, with each scalar in it, and in its tuples and new lists, computed here, once."""
    if isinstance(value, Scalar):
        return translation().snapshot(value)
    if type(value) in (tuple, Dim3):
        return rebuilt(value, map(frozen, value))
    if type(value) is list and not translation().is_outer(value):
        for at, item in enumerate(value):
            if isinstance(item, list) or (isinstance(item, Scalar) and item.args):
                value[at] = frozen(item)
    return value


def _declared_type(value: Any, annotation: Any) -> Any:
    """The type of the variable that `value` makes, or `None` if it stays a compile-time value."""
    typed = isinstance(annotation, DataType | PointerType)
    if not scalar.is_typed(value):
        return annotation if typed and scalar.is_number(value) else None
    own = value.dtype
    if any(annotation is plain for plain in (int, float, bool)) and not isinstance(scalar.constant(value), Scalar):
        return None
    if typed and not isinstance(scalar.constant(value), Scalar):
        return annotation
    # An annotation never narrows a run-time value, nor changes its kind.
    alike = typed and scalar.is_pointer(own) == scalar.is_pointer(annotation)
    if alike and (scalar.is_pointer(own) or (own.is_float() == annotation.is_float() and annotation.nbits > own.nbits)):
        return annotation
    return own


def bind(name: str, value: Any, annotation: Any = None) -> Any:
    """For a name that had no value, or whose old one has no bearing on the new."""
    dtype = _declared_type(value, annotation)
    if dtype is None:
        if isinstance(value, Tensor):
            value.name = value.name or name
        return scalar.constant(frozen(value))
    if not scalar.is_typed(value) and isinstance(dtype, DataType):
        if isinstance(value, float) and not dtype.is_float() and not value.is_integer():
            dtype = scalar.wrap(value).dtype
        value = literal(value, dtype)
    var = translation().declare(name, value, dtype)
    var.declared = dtype == annotation or not isinstance(scalar.constant(value), Scalar)
    var.meant = None if var.declared else value.meant
    return var


def type_after(name: str, dtype: Any, declared: bool, value: Any) -> Any:
    """The type of a variable that had `dtype`, once it is given `value`. It stays wherever NumPy's would."""
    node, number = scalar.wrap(value), scalar.constant(value)
    if scalar.is_pointer(dtype) or scalar.is_pointer(node.dtype):
        untyped = void_p in (dtype, node.dtype) or scalar.is_integral(node.dtype)
        return dtype if scalar.is_pointer(dtype) and untyped else node.dtype
    meant = Var("", node.meant) if node.meant is not None else value
    if holds(dtype, meant) or (scalar.is_whole(node) and dtype.kind == "int" and dtype.nbits >= 32):
        return dtype
    if dtype.is_float():
        if not isinstance(number, Scalar) and not scalar.is_typed(value):
            rounded = scalar.const(number, dtype).value
            if math.isfinite(rounded) and (isinstance(number, float) or declared):
                return dtype
        if scalar.is_integral(node.dtype):  # It stays a float, so that `/` keeps its meaning.
            return dtype if declared and dtype.nbits >= 32 else type_for(Var("", dtype), value)
    elif declared and scalar.is_integral(node.dtype) and (node.meant or node.dtype).nbits == dtype.nbits:
        translation().doubt(
            node,
            dtype,
            f"{name} is declared as {dtype}, so this {node.dtype} value may wrap around; "
            f"write {dtype}(...) around it to wrap, or declare {name} as int64 to keep the value",
        )
        return dtype
    return node.dtype


def rebind(held: Any, name: str, value: Any, outer: bool) -> Any:
    """For a name that refers to `held`. If it is `outer`, it was bound outside the loop, branch or group."""
    state = translation()
    if value is held:
        return held
    if isinstance(held, RegisterTensor):
        if outer and fills(held, value):
            value = state.copy(RegisterTensor(held.dtype, held.shape), value, Copy("carries", name))
        if is_alike(held, value):
            if held.pinned_at is not None and value.pinned_at is None:
                value = state.copy(RegisterTensor(held.dtype, held.shape, held.layout), value, Copy("carries", name))
                value.pinned_at = held.pinned_at
            elif type(value) is RegisterTensor and state.is_shared(value):  # Tilus copies here.
                state.successors.append((value, made := RegisterTensor(value.dtype, value.shape)))
                value = state.copy(made, value, Copy("assigns", name))
            state.successors.append((held, value))
    elif isinstance(held, Var) and held.name and held.values:
        if outer and isinstance(value, Tensor) and value.shape in ((), (1,)):
            value = value.item()
        if scalar.is_value(value):
            dtype = type_after(name, held.dtype, held.declared, value)
            var = state.declare(name, value, dtype)
            var.declared = held.declared and dtype == held.dtype
            var.former = held.former or held.dtype
            var.meant = held.meant if held.meant is not None and scalar.wrap(value).meant == held.meant else None
            return var
    return bind(name, value)


def store(container: dict[Any, Any] | list[Any], key: Any, name: str, value: Any, annotation: Any = None) -> None:
    """Assigns to a name or a field in its dict, or to an item."""
    state = translation()
    exists = isinstance(container, list) or key in container
    held, outer = container[key] if exists else None, state.is_outer(container)
    if annotation is None or isinstance(held, RegisterTensor) or (outer and isinstance(held, Var)):
        container[key] = rebind(held, name, value, outer)
    else:
        container[key] = bind(name, value, annotation)
    state.assigned_at[id(container), key] = state.where
