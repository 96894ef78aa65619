"""A kernel's parameters, from its IR and whatever debug information it has."""

from __future__ import annotations

import re

import llvmlite.binding as llvm

from . import debug_types, text
from .messages import Parameter, Refusal
from .metadata import Metadata

MAX_STRUCT_BYTES = 32764
"""All that a launch can carry."""

_FLOATS = {"half": "float16", "bfloat": "bfloat16", "float": "float32", "double": "float64"}
# Arrays that hold the same bytes as the declared type, with the same meaning.
_ALSO = {"char": ("uint8", "bool"), "uint8": ("bool",), "pointer": ("int64",)}


def parameters(ir: str, metadata: Metadata, function: text.Definition, data: llvm.TargetData) -> tuple[Parameter, ...]:
    if any(operand.type == "..." or operand.value == "..." for operand in function.operands):
        raise Refusal(f"kernel {function.name} takes a variable number of arguments, which no kernel can")
    variables = {
        int(fields["arg"]) - 1: node
        for node in metadata.of_kind("DILocalVariable")
        if "arg" in (fields := metadata.fields(node)) and fields["scope"] == function.subprogram
    }
    types = metadata.items(metadata.fields(metadata.fields(function.subprogram).get("type")).get("types"))[1:]
    if variables and len(types) != len(function.operands):
        raise Refusal(
            f"kernel {function.name} has {len(types)} parameters in its source and {len(function.operands)} once "
            'compiled. In Rust, declare it `extern "C"`, and pass a pointer and a length in place of a slice'
        )
    found: list[Parameter] = []
    for at, operand in enumerate(function.operands):
        name = metadata.name(variables[at]) if at in variables else text.unescape(operand.value[1:])
        if not name.isidentifier() or name == "_" or name in (earlier.name for earlier in found):
            name = f"arg{at}"
        if at in variables:
            shape = debug_types.read(metadata, metadata.fields(variables[at]).get("type"))
            found.append(_typed(function, name, operand, shape))
        else:
            found.append(_untyped(ir, name, operand, data))
    return tuple(found)


def _typed(function: text.Definition, name: str, operand: text.Operand, shape: debug_types.Shape) -> Parameter:
    if shape.kind == "pointer" and (element := shape.element):
        dtype, *others = element.element_types() or {None}
        dtype = None if others else dtype
        also = _ALSO.get(element.spelling.removesuffix(" const")) or _ALSO.get(element.kind) or _ALSO.get(dtype or "")
        if element.kind == "struct" and (dtype, element.size) in (("float32", 8), ("float64", 16)):
            also = (f"complex{element.size * 8}",)
        return _array(name, operand, shape.spelling, dtype, also or (), element.const, element.alignment)
    if shape.kind == "scalar" and not operand.has("byval") and "complex" not in (shape.dtype or ""):
        return Parameter(name, "scalar", shape.spelling, shape.dtype)
    if [field[0] for field in shape.fields] in (["data_ptr", "length"], ["ptr", "len"]) and "[" in shape.spelling:
        raise Refusal(f"parameter {name} of kernel {function.name} is a slice; pass a pointer and a length")
    if not shape.size:
        raise Refusal(f"parameter {name} of kernel {function.name} has type {shape.spelling}, whose size is unknown")
    if shape.size > MAX_STRUCT_BYTES:
        raise Refusal(f"parameter {name} of kernel {function.name} has {shape.size} bytes; pass it by pointer")
    found = list(shape.members())
    members = () if None in found else tuple(filter(None, found))
    return Parameter(name, "struct", shape.spelling, alignment=shape.alignment, size=shape.size, members=members)


def _array(
    name: str, operand: text.Operand, spelling: str, dtype: str | None, also: tuple[str, ...], const: bool, align: int
) -> Parameter:
    size = operand.number("dereferenceable") or operand.number("dereferenceable_or_null")
    return Parameter(
        name,
        "array",
        spelling,
        dtype,
        also,
        writable=not (const or operand.has("readonly") or operand.has("readnone")),
        nullable=not (operand.has("nonnull") or operand.has("dereferenceable")),
        alignment=max(align, operand.number("align")),
        size=size,
    )


def _untyped(ir: str, name: str, operand: text.Operand, data: llvm.TargetData) -> Parameter:
    kind = operand.type
    if operand.has("byval"):
        kind = text.until_closed(operand.attributes.partition("byval(")[2])[0]
    elif kind.startswith("ptr"):
        return _array(name, operand, kind, None, (), False, 1)
    elif kind in _FLOATS:
        return Parameter(name, "scalar", kind, _FLOATS[kind])
    elif kind in ("i1", "i8", "i16", "i32", "i64"):
        if kind == "i1" or operand.has("zeroext"):
            return Parameter(name, "scalar", kind, "bool" if kind == "i1" else f"uint{kind[1:]}")
        return Parameter(name, "scalar", kind, f"int{kind[1:]}", () if operand.has("signext") else (f"uint{kind[1:]}",))
    named_types = "\n".join(re.findall(rf"^%{text.NAME} = type .*", ir, re.MULTILINE))
    probe = llvm.parse_assembly(f"{named_types}\n@value = external global {kind}", llvm.create_context())
    value = probe.get_global_variable("value").global_value_type
    size, alignment = data.get_abi_size(value), operand.number("align") or data.get_abi_alignment(value)
    return Parameter(name, "struct", kind.lstrip("%"), alignment=alignment, size=size)
