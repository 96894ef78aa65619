"""Gives a body to every function that the kernel declares and that Warpyard or libdevice has."""

from __future__ import annotations

import re
from pathlib import Path

import llvmlite.binding as llvm

from . import maths, supplied, text, units
from .messages import Refusal, Request

_KNOWN = {**maths.FUNCTIONS, **supplied.SUPPLIED}
_CALL = re.compile(r"call (\{[^@]*\}|\w+) @(__nv_\w+|vprintf)\((.*)\)")


def complete(ir: str, declared: dict[str, str], request: Request, layout: str, notes: list[str]) -> llvm.ModuleRef:
    """`declared` has the type of each function that the IR leaves undefined."""
    ir, made = maths.lower(ir, declared)
    if "printf" in declared:
        ir, packers = supplied.lower_printf(ir)
        made |= packers
    ir += "".join(
        f"declare {body.returns} @{name}({', '.join(body.parameters)})\n"
        for name, body in made.items()
        if name.removeprefix("wy.") not in declared
    )
    module = units.parse(ir, layout)
    for function in module.functions:
        name = function.name
        if name not in declared or name.startswith(("llvm.", "__nv_")):
            continue
        if name in _KNOWN:
            _compare(name, declared[name], _KNOWN[name].type)
            made[name] = _KNOWN[name]
        elif name in supplied.DRIVER:
            _compare(name, declared[name], supplied.DRIVER[name])
        elif re.search(r"\bnoreturn\b", str(function)):  # How Rust's panics and C++'s failed checks end.
            made[name] = _with_body(function, "call void @llvm.trap()")
        elif request.stub_undefined and declared[name].startswith("void (") and not name.startswith("wy."):
            made[name] = _with_body(function, "")
            notes.append(f"{text.demangle(name)} is not defined, and was given an empty body")
    module.link_in(units.parse(_library(made), layout))
    if any(function.is_declaration and function.name.startswith("__nv_") for function in module.functions):
        module.link_in(_libdevice(request.libdevice, declared, layout))
    return module


def _compare(name: str, found: str, expected: str) -> None:
    if not units.types_agree(found, expected):
        raise Refusal(f"{name} is declared as {found}, but the supplied function is {expected}")


def _with_body(function: llvm.ValueRef, body: str) -> supplied.Supplied:
    shape = supplied.function(str(function.global_value_type))
    result = "" if shape.returns == "void" else f"\n%r = freeze {shape.returns} poison"
    return supplied.Supplied(shape.returns, tuple(kind for kind in shape.parameters if kind != "..."), body + result)


def _library(made: dict[str, supplied.Supplied]) -> str:
    code = "".join(body.definition(name) for name, body in made.items())
    outside = {
        name: f"declare {returns} @{name}({', '.join(text.Operand.parse(o).type for o in text.split(operands))})\n"
        for returns, name, operands in _CALL.findall(code)
    }
    return supplied.DYNAMIC_SHARED + code + "".join(outside.values()) + supplied.PURE


def _libdevice(path: str | None, declared: dict[str, str], layout: str) -> llvm.ModuleRef:
    if path is None:
        raise Refusal("maths functions need libdevice, which was not found; install it with `pip install nvidia-nvvm`")
    library = llvm.parse_bitcode(Path(path).read_bytes())
    library.triple, library.data_layout = units.TRIPLE, layout
    for function in library.functions:
        if not function.is_declaration and function.linkage.name == "external":
            function.linkage = "linkonce_odr"  # The linker then takes only what is called.
            if function.name in declared:
                _compare(function.name, declared[function.name], units.function_type(function))
    return library
