"""What assigning to a name or a field does."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from ..dtypes import DataType, PointerType
from ..program import Const, Dim3, RegisterTensor, Scalar, ScriptError, Tensor, Var, current, scalar
from ..program.builder import Scope
from ..program.registry import lookup


@dataclass
class Binding:
    value: Any
    scope: Scope
    owned: bool = False
    """Whether `value` is a variable of this name alone, which assignment may update."""


def frozen(value: Any) -> Any:
    """`value` with the scalars in it, and in its lists and tuples, as they are now."""
    if isinstance(value, Scalar):
        return current().snapshot(value)
    if type(value) in (list, tuple, Dim3):
        items = [frozen(item) for item in value]
        if any(map(operator.is_not, items, value)):
            return Dim3(*items) if isinstance(value, Dim3) else type(value)(items)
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


def bind(name: str, value: Any, annotation: Any = None) -> Binding:
    builder, dtype = current(), _declared_type(value, annotation)
    if dtype is None:
        if isinstance(value, Tensor):
            value.name = value.name or name
        return Binding(scalar.constant(frozen(value)), builder.scope)
    if not scalar.is_typed(value) and isinstance(dtype, DataType):
        value = lookup("_literal")(value, dtype)
    return Binding(builder.declare(name, value, dtype), builder.scope, owned=True)


def rebind(old: Binding, name: str, value: Any, annotation: Any = None) -> Binding:
    """Where no loop, branch or group lies between the two assignments, a name can simply be given a new meaning."""
    builder, held = current(), old.value
    straight = old.scope is builder.scope
    if value is held:
        return old
    if old.owned and not straight and isinstance(value, Tensor) and value.shape in ((), (1,)):
        value = value.item()
    if isinstance(held, RegisterTensor):
        fits = isinstance(value, RegisterTensor) and (value.dtype, value.shape) == (held.dtype, held.shape)
        if fits or (scalar.is_value(value) and not straight):
            lookup("assign")(held, value)
            return old
    elif old.owned and scalar.is_value(value):
        if not straight:
            builder.assign(held, value)
            return old
        if annotation is None:
            return Binding(builder.declare(name, value, held.dtype), builder.scope, owned=True)
    if straight:
        return bind(name, value, annotation)
    if isinstance(held, list | tuple) and isinstance(value, list | tuple) and len(held) == len(value):
        if all(isinstance(item, RegisterTensor) for item in held):
            for item, new in zip(held, detached(value, held), strict=True):
                lookup("assign")(item, new)
            return old
    raise ScriptError(_cannot_change(name, held, value))


def detached(values: Any, targets: Any) -> list[Any]:
    """Copies of the values that assigning to `targets` in turn would overwrite before they are read."""
    storages = [target.storage if isinstance(target, RegisterTensor) else None for target in targets]
    return [
        lookup("broadcast_to")(value, value.shape)
        if isinstance(value, RegisterTensor) and any(value.storage is storage for storage in storages[:at])
        else frozen(value)
        for at, value in enumerate(values)
    ]


def _cannot_change(name: str, held: Any, value: Any) -> str:
    within = "inside a loop, a run-time branch or a thread group"
    if isinstance(held, RegisterTensor | Var):
        return f"{name} is {scalar.describe(held)}, and cannot become {scalar.describe(value)} {within}"
    if scalar.is_number(held) or isinstance(held, Const):
        declaration = f"{name}: {scalar.wrap(held).dtype.name.replace('bool', 'boolean')} = {held}"
        return f"{name} is a compile-time constant, and cannot change {within}; declare it as `{declaration}`"
    return f"{name} is {scalar.describe(held)}, which is fixed at compile time and cannot change {within}"


def set_field(owner: Any, name: str, value: Any, annotation: Any = None) -> None:
    """`self.name = value` while a kernel is being translated."""
    fields, attributes = vars(owner).setdefault("_kernel_fields", {}), vars(owner)
    old = fields.get(name)
    if old is None and name in attributes:
        old = Binding(attributes[name], current().scopes[0])
    fresh = old is None or not old.scope.open
    fields[name] = bind(name, value, annotation) if fresh else rebind(old, name, value, annotation)
    attributes[name] = fields[name].value
