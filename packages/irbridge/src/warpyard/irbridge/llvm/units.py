"""Reads each file's IR, makes it fit for the GPU, and links the files."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm

from . import lines, text
from .messages import Refusal, Unit

TRIPLE = "nvptx64-nvidia-cuda"
_FOREIGN_ATTRIBUTES = re.compile(
    r' "(target-cpu|target-features|tune-cpu|probe-stack|frame-pointer)"="[^"]*"'
    r"| (uwtable(\(\w+\))?|nonlazybind|ssp|sspstrong|sspreq)(?= )"
)
_GLOBAL = re.compile(rf"^@({text.NAME}) = ([^\n\"]*?)\b(global|constant) (.*)$", re.MULTILINE)


def parse(code: str, layout: str) -> llvm.ModuleRef:
    """For IR that this package has written or edited."""
    code = re.sub(r"^target (triple|datalayout) = .*\n", "", code, flags=re.MULTILINE)
    return llvm.parse_assembly(f'target datalayout = "{layout}"\ntarget triple = "{TRIPLE}"\n{code}')


def link(units: Sequence[Unit], constants: Mapping[str, Any], layout: str, notes: list[str]) -> llvm.ModuleRef:
    modules = [parse(_adapt(unit, constants, notes), layout) for unit in units]
    _compare_declarations(units, modules)
    for other in modules[1:]:
        try:
            modules[0].link_in(other)
        except RuntimeError as error:
            raise Refusal(f"the files do not link: {error}") from None
    return modules[0]


def _read(unit: Unit) -> llvm.ModuleRef:
    if not unit.code.strip():
        raise Refusal(f"{unit.name} is empty")
    try:
        module = llvm.parse_bitcode(unit.code) if isinstance(unit.code, bytes) else llvm.parse_assembly(unit.code)
        module.verify()
    except RuntimeError as error:
        reason = re.sub(r"^LLVM (IR|bitcode) parsing error\n", "", str(error)).replace("<string>", unit.name)
        raise Refusal(f"{unit.name} is not valid IR for LLVM {llvm.llvm_version_info[0]}: {reason.strip()}") from None
    if not unit.host and module.triple and not module.triple.startswith("nvptx64"):
        raise Refusal(f"{unit.name} was compiled for {module.triple}; compile it for {TRIPLE}")
    if re.search(r"(^|-)p0?:32:", module.data_layout):
        raise Refusal(f"{unit.name} has 32-bit pointers in its data layout; compile it for {TRIPLE}")
    return module


def _adapt(unit: Unit, constants: Mapping[str, Any], notes: list[str]) -> str:
    module = _read(unit)
    for function in module.functions:
        # Any call may reach a barrier, and the optimiser copies a call into both arms of a branch unless it is
        # convergent. It drops the mark again from functions that it can see are free of barriers.
        if not function.name.startswith("llvm."):
            function.add_function_attribute("convergent")
        if "rust_begin_unwind" in function.name and not function.is_declaration:
            function.linkage = "internal"  # Each Rust file may bring a panic handler.
    ir = str(module)
    if unit.folder:
        ir = lines.relative_files(ir, unit.folder)
    ir = re.sub(r"^attributes #.*", _device_attributes, ir, flags=re.MULTILINE)
    ir = re.sub(r"^@llvm\.(compiler\.)?used = .*\n", "", ir, flags=re.MULTILINE)
    ir = re.sub(r"^(  .*\bcall .* asm .*\))( #\d+)?((?:, !.*)?)$", r"\1 convergent\2\3", ir, flags=re.MULTILINE)
    if re.search(r"^@llvm\.global_[cd]tors = appending global \[[1-9]", ir, re.MULTILINE):
        raise Refusal(
            f"{unit.name} has global constructors or destructors, which nothing runs on a GPU; "
            "give its globals constant initialisers"
        )
    return _place_globals(unit, ir, constants, notes)


def _device_attributes(match: re.Match[str]) -> str:
    group = _FOREIGN_ATTRIBUTES.sub("", match[0])
    if " optnone " in group:  # Compiled without -O.
        group = group.replace(" optnone ", " ").replace(" noinline ", " ")
    if " noreturn " in group:  # Inlined, a panic's trap keeps the line of the user's code.
        group = group.replace(" noinline ", " ")
    return group


def _place_globals(unit: Unit, ir: str, constants: Mapping[str, Any], notes: list[str]) -> str:
    """Moves variables of the section `.shared` to shared memory, and defines the external constants."""
    casts, moved = {}, []

    def place(match: re.Match[str]) -> str:
        name, prefix = text.unescape(match[1]), match[2]
        value, *options = text.split(match[4])
        kind, *initialiser = text.split(value, " ")
        if "external" in prefix and name in constants and "addrspace(3)" not in prefix:
            space = re.search(r"addrspace\(\d+\)", prefix)
            literal = _literal(unit, name, kind, constants[name])
            return f"@{match[1]} = internal {space[0] if space else ''} constant {kind} {literal}"
        tagged = 'section ".shared"' in options
        if not tagged and "addrspace(3)" not in prefix:
            return match[0]
        if initialiser and initialiser[0] not in ("undef", "poison"):
            if initialiser[0] not in ("zeroinitializer", "0", "0.000000e+00", "null", "false"):
                raise Refusal(
                    f"{unit.name}: shared variable {name} has an initialiser, but shared memory starts undefined; "
                    "fill it in the kernel"
                )
            notes.append(f"shared variable {name} is declared as zeros, but shared memory starts undefined")
        if "addrspace(3)" not in prefix:
            casts[name] = f"addrspacecast (ptr addrspace(3) @{match[1]} to ptr)"
            prefix += "addrspace(3) "
        if tagged:  # Aligned to 16, neighbouring elements can be loaded together.
            asked = [int(option.removeprefix("align ")) for option in options if option.startswith("align ")]
            options = [f"align {max([16, *asked])}", *(option for option in options if option.startswith("!"))]
        moved.append(", ".join([f"@{match[1]} = {prefix}global {kind}{' undef' if initialiser else ''}", *options]))
        return ""

    ir = _GLOBAL.sub(place, ir)
    return "\n".join([text.replace_symbols(ir, casts), *moved, ""])


def _literal(unit: Unit, name: str, kind: str, value: Any) -> str:
    if kind in ("float", "double") and isinstance(value, int | float):
        rounded = struct.unpack("f", struct.pack("f", value))[0] if kind == "float" else value
        return "0x" + struct.pack(">d", rounded).hex()
    if (
        re.fullmatch(r"i\d+", kind)
        and isinstance(value, int)
        and -(1 << int(kind[1:]) - 1) <= value < 1 << int(kind[1:])
    ):
        return str(int(value))
    raise Refusal(f"{unit.name} declares {name} as {kind}, which cannot hold {value!r}")


def function_type(function: llvm.ValueRef) -> str:
    """Such as `void (ptr, i32)`. Named structs read alike, since each module numbers its own."""
    return re.sub(f"%{text.NAME}", "struct", str(function.global_value_type))


def types_agree(declared: str, defined: str) -> bool:
    """C's `int f();` declares any parameters, and so fits a function that has none."""
    return declared == defined or declared.replace("(...)", "()") == defined


def _compare_declarations(units: Sequence[Unit], modules: Sequence[llvm.ModuleRef]) -> None:
    """LLVM links a call to a function of another type without a word."""
    defined = {
        function.name: (unit.name, function_type(function))
        for unit, module in zip(units, modules, strict=True)
        for function in module.functions
        if not function.is_declaration and function.linkage.name not in ("internal", "private")
    }
    for unit, module in zip(units, modules, strict=True):
        for function in module.functions:
            if function.is_declaration and function.name in defined:
                owner, expected = defined[function.name]
                if not types_agree(found := function_type(function), expected):
                    raise Refusal(
                        f"{unit.name} declares {function.name} as {found}, but {owner} defines it as {expected}"
                    )
