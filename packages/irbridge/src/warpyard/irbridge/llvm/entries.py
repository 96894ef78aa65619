"""Finds the kernels of a linked module and turns them into PTX entry points."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import llvmlite.binding as llvm

from . import signatures, text
from .messages import Entry, Refusal
from .metadata import Metadata

_ALIAS = re.compile(rf"^@({text.NAME}) = ([^\n\"]*?)\balias .*, ptr @({text.NAME})\n", re.MULTILINE)


def mark(ir: str, names: Sequence[str], data: llvm.TargetData) -> tuple[str, tuple[Entry, ...]]:
    """Returns the IR with exactly these kernels; with no names, those that the naming rule finds."""
    ir, exports = _exports(ir)
    metadata = Metadata(ir)
    chosen = _choose(exports, names)
    entries: list[Entry] = []
    for name, function in chosen.items():
        if function.returns != "void":
            raise Refusal(f"kernel {name} returns {function.returns}; a kernel must return void")
        symbol = re.sub(r"[^A-Za-z0-9_]", "_", name)
        symbol = symbol if re.match(r"[A-Za-z]|_.", symbol) else f"kernel_{symbol}"
        if symbol in (entry.symbol for entry in entries):
            raise Refusal(f"kernel {name} and another would both be called {symbol} in PTX; rename one")
        entries.append(Entry(name, symbol, signatures.parameters(ir, metadata, function, data)))

    # Every function gives up its name to the entry points, and is a plain function until marked again.
    taken = {entry.symbol for entry in entries} | {function.name for function in chosen.values()}
    ir = text.replace_symbols(ir, {name: text.symbol(f"{name}.body") for name in taken})
    ir = re.sub(r"^(define|declare|  .*?\bcall)\b([^@\n\"]*) ptx_kernel ", r"\1\2 ", ir, flags=re.MULTILINE)
    functions = text.definitions(ir)
    bodies = [functions[f"{function.name}.body"] for function in chosen.values()]
    for entry, body in zip(entries, bodies, strict=True):
        ir = _enter(ir, metadata, entry, body, alone=bodies.count(body) == 1)
    return ir, tuple(entries)


def _exports(ir: str) -> tuple[str, list[tuple[str, text.Definition]]]:
    """Resolves aliases, which PTX cannot have for kernels. Zig and Rust make them of identical functions."""
    aliases = {text.unescape(match[1]): (match[2], text.unescape(match[3])) for match in _ALIAS.finditer(ir)}

    def resolve(name: str) -> str:
        return resolve(aliases[name][1]) if name in aliases else name

    ir = text.replace_symbols(_ALIAS.sub("", ir), {name: text.symbol(resolve(name)) for name in aliases})
    functions = text.definitions(ir)
    exports = [(name, function) for name, function in functions.items() if function.exported]
    for name, (linkage, _) in aliases.items():
        if resolve(name) in functions and not re.search("internal|private", linkage):
            exports.append((name, functions[resolve(name)]))
    return ir, [(text.demangle(name), function) for name, function in exports]


def _choose(exports: list[tuple[str, text.Definition]], names: Sequence[str]) -> dict[str, text.Definition]:
    by_rule = sorted(
        name
        for name, function in exports
        if name.rpartition("::")[2].startswith("kernel") or "ptx_kernel" in function.prefix
    )
    exported = ", ".join(sorted(name for name, _ in exports)[:20])
    advice = (
        f"the exported functions are: {exported}"
        if exported
        else 'it exports no function. Rust needs `#[no_mangle] pub extern "C" fn`, Zig `export fn`, '
        "and a C++ template a plain function that calls it"
    )
    if not names and not by_rule:
        raise Refusal(f"no function's name begins with `kernel`; rename one or name it outright; {advice}")
    chosen = {}
    for name in names or by_rule:
        matches = [function for found, function in exports if name in (found, function.name)] or [
            function for found, function in exports if found.endswith(f"::{name}")
        ]
        if not matches:
            raise Refusal(f"there is no kernel named {name}; {advice}")
        if len({function.name for function in matches}) > 1:
            raise Refusal(f'{name} names {len(matches)} functions; give each kernel its own name, or use extern "C"')
        chosen[name] = matches[0]
    return chosen


def _enter(ir: str, metadata: Metadata, entry: Entry, body: text.Definition, alone: bool) -> str:
    """The function itself becomes the entry point if it can. Otherwise a new one calls it, and inlines it."""
    pairs = [
        # Rust has no word for it, so the device library has a type.
        (parameter, replace(operand, attributes=f"noalias {operand.attributes}"))
        if parameter.kind == "array" and parameter.spelling.startswith("Restrict<")
        else (parameter, operand)
        for parameter, operand in zip(entry.parameters, body.operands, strict=True)
    ]
    repack = [parameter.kind == "struct" and not operand.has("byval") for parameter, operand in pairs]
    uses = len(text.mention(body.name).findall(ir))
    if alone and uses == 1 and not any(repack):
        operands = ", ".join(f"{operand.type} {operand.attributes} {operand.value}" for _, operand in pairs)
        return ir.replace(body.line, f"define ptx_kernel void @{entry.symbol}({operands}) {body.suffix} {{")

    formals, actuals, steps = [], [], []
    for at, (parameter, operand) in enumerate(pairs):
        value = f"%p{at}"
        formals.append(f"{operand.type} {operand.attributes} {value}")
        if repack[at]:
            # A struct arrives as its bytes in memory order. The body wants whatever its compiler's calling convention
            # made of them: x86-64 passes {f32, f32, f32} as {double, float}, which is 16 bytes and not 12.
            size, align = parameter.size, parameter.alignment
            formals[-1] = f"ptr byval([{size} x i8]) align {align} {value}"
            steps += [
                f"%copy{at} = alloca [{size + 32} x i8], align {max(align, 16)}",
                f"call void @llvm.memcpy.p0.p0.i64(ptr %copy{at}, ptr align {align} {value}, i64 {size}, i1 false)",
            ]
            by_reference = operand.type == "ptr" and (size != 8 or operand.has("dead_on_return"))
            value = f"%copy{at}" if by_reference else f"%value{at}"
            if not by_reference:
                steps.append(f"{value} = load {operand.type}, ptr %copy{at}, align 1")
        actuals.append(f"{operand.type} {operand.attributes} {value}")
    subprogram = location = nodes = ""
    if body.subprogram:
        own, call, known = metadata.fresh(), metadata.fresh(), metadata.fields(body.subprogram)
        kept = "".join(f"{key}: {known[key]}, " for key in ("file", "line", "type", "unit") if key in known)
        nodes = (
            f'{own} = distinct !DISubprogram(name: "{entry.symbol}", {kept}spFlags: DISPFlagDefinition)\n'
            f"{call} = !DILocation(line: {known.get('line', 0)}, scope: {own})\n"
        )
        subprogram, location = f"!dbg {own}", f", !dbg {call}"
    convention = " ".join(word for word in body.prefix if word.endswith("cc") or word == "ptx_device")
    steps += [
        f"call {convention} void {text.symbol(body.name)}({', '.join(actuals)}) alwaysinline{location}",
        "ret void",
    ]
    attributes = " ".join(re.findall(r"#\d+", body.suffix))
    header = f"define ptx_kernel void @{entry.symbol}({', '.join(formals)}) {attributes} {subprogram} {{"
    return "\n".join([ir, header, *(f"  {step}" for step in steps), "}", nodes])
