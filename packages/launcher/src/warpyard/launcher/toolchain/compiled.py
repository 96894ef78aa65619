"""What a compiler hands back, and how its report is read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from warpyard.core import CompileError, Resources


@dataclass(frozen=True)
class Compiled:
    """One kernel's code. `entry` is its symbol in `ptx` and `cubin`, so it is mangled for a C++ name."""

    ptx: str
    cubin: bytes
    entry: str
    resources: Resources
    log: str


def check_entry(ptx: str, entry: str, where: str) -> None:
    entries = re.findall(r"\.entry\s+([\w$%]+)", ptx)
    if entry not in entries:
        raise CompileError(f"{where} has no kernel named {entry!r}; its kernels are: {', '.join(entries) or 'none'}")


def refuse_architecture(options: Sequence[str]) -> None:
    for option in options:
        if option.startswith(("-arch", "--gpu-architecture", "-gencode", "--generate-code")):
            raise CompileError(f"the compiler flag {option!r} is not allowed; choose the target with using(target=...)")


def read_resources(log: str, entry: str) -> Resources:
    """Take one kernel's figures from the output of `ptxas -v`, which reports on every function of the module."""
    name = re.escape(entry)
    frame = _first(rf"Function properties for {name}\n(.*)", log)
    usage = _first(rf"Compiling entry function '{name}'(?s:.*?)(Used \d+ registers.*)", log)
    return Resources(
        registers=int(_first(r"(\d+) registers", usage) or 0),
        static_shared=int(_first(r"(\d+) bytes smem", usage) or 0),
        stack=int(_first(r"(\d+) bytes stack frame", frame) or 0),
        spill_stores=int(_first(r"(\d+) bytes spill stores", frame) or 0),
        spill_loads=int(_first(r"(\d+) bytes spill loads", frame) or 0),
    )


def diagnostics(log: str) -> str:
    """The warnings and errors of a log. The statistics go, since they hold a time that differs from run to run."""
    statistics = re.compile(r"ptxas +(\.|info +: (\d+ bytes|Compil|Function prop|Used \d))|info +:|\s+\d+ bytes stack")
    return "\n".join(line for line in log.splitlines() if not statistics.match(line)).strip()


def c_text(buffer: bytes | bytearray) -> str:
    return buffer.rstrip(b"\0").decode(errors="replace")


def _first(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    return match[1] if match else ""
