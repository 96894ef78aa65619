"""PTX to a cubin."""

import re
from typing import Any

from warpyard.core import CompileError, Target, forks
from warpyard.launcher.toolchain.compiled import Compiled, c_text, check_entry, diagnostics, read_resources
from warpyard.launcher.toolchain.versions import load_library


@forks.compiling()
def assemble(ptx: str, target: Target, entry: str) -> Compiled:
    """Assemble a PTX module for `target`, and report the resources of its kernel `entry`.

    nvJitLink always assembles relocatable code, in which `setmaxnreg` has no effect; the log then says so.
    """
    from cuda.bindings import nvjitlink

    load_library("nvJitLink")
    # A hit in the driver's cache would skip ptxas, and with it the report of registers and spills.
    options = [f"-arch={target.name}", "-Xptxas=-v", "-verbose", "-no-cache"]
    if re.search(r"^\s*\.loc\s", ptx, re.MULTILINE):
        options.append("-lineinfo")
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as error:
        raise CompileError(f"the installed nvJitLink cannot assemble for {target.name}: {error}") from None
    try:
        data = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "kernel.ptx")
        nvjitlink.complete(linker)
        cubin = bytes(_fetch(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin))
        log = c_text(_fetch(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log))
    except nvjitlink.nvJitLinkError as error:
        log = c_text(_fetch(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log))
        raise CompileError(
            f"the PTX of {entry} does not assemble for {target.name}:\n{_with_lines(log, ptx) or error}"
        ) from None
    finally:
        nvjitlink.destroy(linker)
    check_entry(ptx, entry, "the PTX")
    return Compiled(ptx, cubin, entry, read_resources(log, entry), diagnostics(log))


def _with_lines(log: str, ptx: str) -> str:
    """Put each PTX line that the assembler complains of under the complaint: the user may have no file to look in."""
    lines = ptx.split("\n")

    def quote(match: re.Match[str]) -> str:
        number = int(match[1])
        return f"{match[0]}\n    {lines[number - 1].strip()}" if 0 < number <= len(lines) else match[0]

    return re.sub(r"line (\d+);.*", quote, diagnostics(log))


def _fetch(linker: int, get_size: Any, get_data: Any) -> bytearray:
    buffer = bytearray(get_size(linker))
    if buffer:
        get_data(linker, buffer)
    return buffer
