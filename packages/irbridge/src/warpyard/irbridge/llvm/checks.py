"""Refuses what survives optimisation but has no meaning on a GPU, naming the source line where it is known."""

from __future__ import annotations

import re

import llvmlite.binding as llvm

from . import supplied, text
from .messages import Refusal
from .metadata import Metadata

# LLVM aborts on each of these, with a message about its own internals.
_INSTRUCTIONS = [
    (r"\b(fp128|x86_fp80|ppc_fp128)\b", "the GPU has no {} arithmetic; use double"),
    (r"\b[su]itofp (?:nneg )?(i128)\b|\bfpto[su]i .* to (i128)\b", "the GPU cannot convert between {} and floats"),
    (r"@(llvm\.(?:x86|aarch64|arm|amdgcn|riscv|wasm|ppc)\.[\w.]+)", "{} is an intrinsic of another processor"),
    (r"\basm .*(~\{(?:dirflag|fpsr|flags|cc)\}|\binteldialect\b)", "this inline assembly ({}) is for a CPU, not PTX"),
    (r"\b(invoke|landingpad)\b ", "the GPU has no exceptions (`{}`); compile with -fno-exceptions or -Cpanic=abort"),
]


def optimised(module: llvm.ModuleRef, ir: str) -> None:
    instructions = re.findall(r"^  \S.*", ir, re.MULTILINE)

    def refuse(message: str, instruction: str) -> Refusal:
        return Refusal(Metadata(ir).where(instruction) + message)

    def first_use(name: str) -> str:
        return next(filter(text.mention(name).search, instructions), "")

    # Local names are the user's own words, so they are taken out before looking for LLVM's.
    bare = re.sub(rf"%{text.NAME}|@(?!llvm\.){text.NAME}", "%", "\n".join(instructions))
    for pattern, message in _INSTRUCTIONS:
        if found := re.search(pattern, bare):
            raise refuse(message.format(found[found.lastindex or 0]), instructions[bare.count("\n", 0, found.start())])
    for function in module.functions:
        name = function.name
        undefined = function.is_declaration and not name.startswith("llvm.") and name not in supplied.DRIVER
        if undefined and len(text.mention(name).findall(ir)) > 1:
            raise refuse(
                f"function {text.demangle(name)} is not defined; define it, or link a file that does", first_use(name)
            )
    for variable in module.global_variables:
        name, qualifiers = variable.name, re.split(r"\b(?:global|constant) ", str(variable).partition(" = ")[2])[0]
        if "thread_local" in qualifiers:
            raise refuse(
                f"{text.demangle(name)} is thread-local, which PTX lacks; use a local variable", first_use(name)
            )
        if variable.is_declaration and "addrspace(3)" not in qualifiers:
            raise refuse(
                f"global {text.demangle(name)} is not defined; define it, or give it a value as a tunable or in "
                "constants=",
                first_use(name),
            )


def emitted(ptx: str) -> None:
    """LLVM takes an intrinsic that it does not know for an external function."""
    if unknown := re.search(r"^\.extern \.func[^;]*?\b(llvm\.[\w.]+)", ptx, re.MULTILINE):
        raise Refusal(f"LLVM {llvm.llvm_version_info[0]} has no intrinsic {unknown[1]}")
