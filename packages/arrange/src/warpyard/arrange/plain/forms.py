"""Triton's arguments, flattened to the launcher's: arrays, numbers, strings and `None`.

What is lost on the way is the argument's *form*. A descriptor travels as its tensor, a tuple as its elements, and a
type or a function as its name. Calls whose arguments have other forms go to another source.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

from warpyard.core import ArgumentError, ArraySpec
from warpyard.launcher.frontends import View, instance_of, is_array, view_of

from ..backend import private

_PLAIN = frozenset({int, float, bool, str, type(None)})
MAX_DEPTH = 16


@dataclass(frozen=True)
class Constant:
    """A compile-time value. One that is no number or string is known by its `label`."""

    label: Any
    value: Any = field(compare=False, repr=False)
    identity: str = ""


class Descriptor(NamedTuple):
    block_shape: tuple[int, ...]
    padding: str


@dataclass(frozen=True)
class Retyped:
    pointer_type: str


@dataclass(frozen=True)
class Group:
    kind: type
    members: tuple[Form, ...]

    def of(self, members: list[Any]) -> Any:
        return self.kind(*members) if hasattr(self.kind, "_fields") else tuple(members)


Form = Constant | Descriptor | Retyped | Group | None
"""`None` is an argument that the launcher takes as it is."""


def flatten(value: Any, flat: list[Any], depth: int = 0) -> Form:
    """Appends to `flat` what the launcher gets for `value`."""
    form: Form = None
    if type(value) in _PLAIN or instance_of(value, "torch", "Tensor"):
        pass
    elif private.is_descriptor(value):
        form, value = Descriptor(tuple(value.block_shape), value.padding), _described(value)
    elif instance_of(value, "numpy", "generic") or is_array(value):
        pass
    elif isinstance(value, tuple | list):
        if depth == MAX_DEPTH:
            raise ArgumentError(f"tuples among the arguments may nest {MAX_DEPTH} deep")
        return Group(type(value), tuple(flatten(each, flat, depth + 1) for each in value))
    elif behind := private.reinterpreted(value):
        form, value = Retyped(behind[1]), behind[0]
    elif described := private.mocked(value):
        value = ArraySpec(*described)
    else:
        form = constant(value)
        value = form.label
    flat.append(value)
    return form


def constant(value: Any) -> Constant:
    (value,) = private.unwrapped(value) or (value,)
    if private.is_function(value):
        return Constant(value.__name__, value, private.identity_of(value))
    label = value.value if isinstance(value, enum.Enum) else value.name if private.is_type(value) else value
    return Constant(label if type(label) in _PLAIN else repr(label), value, repr(value))


def _described(descriptor: Any) -> Any:
    """The array that a descriptor describes, which need not have the shape of its tensor."""
    base, shape, strides = descriptor.base, tuple(descriptor.shape), tuple(descriptor.strides)
    if instance_of(base, "torch", "Tensor") and (base.shape, base.stride()) == (shape, strides):
        return base
    view = view_of(base)
    return View(shape, view.dtype, strides, view.address, device=getattr(view, "device", None), owner=base)


def leaves(name: str, form: Form, path: tuple[int, ...]) -> Iterator[tuple[str, Form, tuple[int, ...]]]:
    """The launcher's arguments for one parameter: the name of each, its form, and its place."""
    if not isinstance(form, Group):
        yield name, form, path
        return
    for at, member in enumerate(form.members):
        yield from leaves(f"{name}_{at}", member, (*path, at))


def assemble(name: str, form: Form, leaf: Callable[[str, Form], Any]) -> Any:
    """A value of this form, from one for each leaf."""
    if not isinstance(form, Group):
        return leaf(name, form)
    return form.of([assemble(f"{name}_{at}", member, leaf) for at, member in enumerate(form.members)])


def restored(value: Any, form: Form) -> Any:
    """A leaf as a grid function or a heuristic expects it."""
    if isinstance(form, Descriptor):
        shape, strides = list(value.shape), list(value.stride())
        return SimpleNamespace(base=value, shape=shape, strides=strides, block_shape=list(form.block_shape))
    return form.value if isinstance(form, Constant) else value
