"""The C parameters that stand for an artifact's arguments, and its expressions in terms of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from warpyard.core import Argument, Artifact, Expr, UnsupportedError, Variant, dtype
from warpyard.core.recipe import expressions
from warpyard.launcher.export import c_text

UNARY = {
    "+": "plus",
    "-": "negate",
    "!": "not",
    "float": "to_float",
    "int": "truncate",
    **{name: name for name in ("round", "ceil", "floor", "next_power_of_2")},
}
BINARY = {
    **{"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder", "//": "floor_divide"},
    **{"==": "equal", "!=": "unequal", "<": "less", ">": "greater", "<=": "at_most", ">=": "at_least"},
    **{"&&": "and", "||": "or", "&": "bit_and", "|": "bit_or", "^": "bit_xor", "<<": "shift_left", ">>": "shift_right"},
    **{name: name for name in ("floor_mod", "div_ceil", "min", "max")},
}
_READERS = {"const char *": "string", "bool": "bool", "float": "float", "double": "float", "uint64_t": "uint"}


@dataclass(frozen=True)
class Parameter:
    """`name` is for the header. The source says `field`, which no macro or local name can collide with."""

    c_type: str
    name: str
    field: str
    argument: Argument | None = None

    def declare(self, name: str) -> str:
        return f"{self.c_type}{'' if self.c_type.endswith('*') else ' '}{name}"

    @property
    def access(self) -> str:
        return f"call->arguments->{self.field}"


class Interface:
    def __init__(self, artifact: Artifact, variants: Sequence[Variant]) -> None:
        self.parameters: list[Parameter] = []
        self.geometry: dict[str, Parameter] = {}
        """`grid` and `block`, where the artifact leaves them to the caller; and with either, `shared`."""
        for part in ("grid", "block"):
            if any(getattr(variant.launch, part) is None for variant in variants):
                self.geometry[part] = self._add("warpyard_dim3", part)
        if self.geometry and all(variant.launch.shared == 0 for variant in variants):
            self.geometry["shared"] = self._add("unsigned", "shared")
        self.arguments = {
            argument.name: self._add(_c_type(argument, variants), argument.name, argument)
            for argument in artifact.signature
        }

    def _add(self, c_type: str, name: str, argument: Argument | None = None) -> Parameter:
        taken = ["stream", *(parameter.name for parameter in self.parameters)]
        self.parameters.append(Parameter(c_type, c_text.identifier(name, taken), f"a{len(self.parameters)}", argument))
        return self.parameters[-1]

    def render(self, node: Expr) -> str:
        """A C expression of type `wy_value`. Tunables must have been bound."""
        if node.is_constant:
            return c_text.value(node.value)
        if node.is_leaf:
            return self._leaf(node)
        operands = [self.render(operand) for operand in node.operands]
        if node.operator == "select":
            return f"WY_SELECT({operands[0]}, {len(operands) - 1}, {', '.join(operands[1:])})"
        return f"wy_{(UNARY if len(operands) == 1 else BINARY)[node.operator]}({', '.join(operands)})"

    def _leaf(self, leaf: Expr) -> str:
        kind, key = leaf.operator, leaf.operands[0]
        if kind == "problem_size":
            return f"wy_int(call->problem[{key}])"
        if kind == "device_attribute":
            return f"wy_int(call->device->attributes[WY_{key}])"
        if kind == "parameter":
            return "wy_error()"
        parameter = self.arguments[key]
        access = parameter.access
        if parameter.c_type == "warpyard_array":
            declared = c_text.string(parameter.argument.dtype or "") if parameter.argument else '""'
            return {
                "argument": "wy_error()",
                "size": f"wy_axis(&{access}, {access}.shape, {leaf.operands[-1]})",
                "stride": f"wy_axis(&{access}, {access}.strides, {leaf.operands[-1]})",
                "rank": f"wy_int({access}.rank)",
                "dtype": f"wy_string({access}.dtype ? {access}.dtype : {declared})",
                "alignment": f"wy_alignment((uintptr_t){access}.data)",
            }.get(kind, f"wy_{kind}(&{access})")
        if kind == "argument" and parameter.c_type != "const void *":
            return f"wy_{_READERS.get(parameter.c_type, 'int')}({access})"
        if kind == "alignment" and parameter.c_type.endswith("_t"):
            return f"wy_alignment((uint64_t){access})"
        return "wy_error()"


def _c_type(argument: Argument, variants: Sequence[Variant]) -> str:
    if argument.kind == "array":
        return "warpyard_array"
    if argument.kind == "struct":
        return "const void *"
    if argument.kind == "constant":
        kinds = {type(value) for value in _compared_values(argument.name, variants)}
        return "double" if float in kinds else "const char *" if kinds and not kinds & {int, bool} else "int64_t"
    return scalar_type(argument.dtype, f"argument {argument.name}")


def scalar_type(name: str | None, what: str) -> str:
    """C has no floats narrower than 32 bits, so those arrive as `float`."""
    element = dtype(name)
    if element.kind == "complex" or element.host_name is None:
        raise UnsupportedError(f"{what} is a {element} scalar, which cannot be exported to C")
    if element.kind == "float":
        return "double" if element.bits == 64 else "float"
    return "bool" if element.kind == "bool" else f"{element.name}_t"


def _compared_values(name: str, variants: Sequence[Variant]) -> list[object]:
    """The constants that guards compare a constant argument with; they are all that tells its type."""
    found = []
    pending = [node for variant in variants for node in expressions(variant.guards)]
    while pending:
        node = pending.pop()
        parts = [part for part in node.operands if isinstance(part, Expr)]
        if any(part.operator == "argument" and part.operands[0] == name for part in parts):
            found += [part.value for part in parts if part.is_constant]
        pending += parts
    return found
