"""CUDA C++ to PTX and a cubin."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from warpyard.core import CompileError, Target, forks
from warpyard.launcher.toolchain.compiled import (
    Compiled,
    c_text,
    check_entry,
    diagnostics,
    read_resources,
    refuse_architecture,
)
from warpyard.launcher.toolchain.headers import cub_umbrella, include_directories, standard_headers
from warpyard.launcher.toolchain.versions import load_library

# NVRTC joins relative file names to the working directory, which would make the output depend on it.
_NOWHERE = "/<memory>/"


@forks.compiling()
def compile_cuda(
    source: str,
    target: Target,
    *,
    file_name: str = "kernel.cu",
    entry: str,
    options: Sequence[str] = (),
    headers: Mapping[str, str] | None = None,
) -> Compiled:
    """Compile one kernel, with line information, as C++17 unless `options` name a standard.

    `entry` is the kernel's name, or an expression for its address such as `ns::scale<float, 4>`. `headers` maps the
    names in `#include` lines to their text, and comes before the include path.
    """
    from cuda.bindings import nvrtc

    load_library("nvrtc")
    texts = {**standard_headers(), **cub_umbrella(), **(headers or {})}
    if any("\0" in text for text in (source, *texts.values())):
        raise CompileError(f"{file_name} or one of its headers holds a NUL character; save it as UTF-8")
    program = _checked(
        nvrtc.nvrtcCreateProgram(
            source.encode(),
            os.fsencode(os.path.join(_NOWHERE, file_name)),
            len(texts),
            [text.encode() for text in texts.values()],
            [os.fsencode(name) for name in texts],
        )
    )
    try:
        _checked(nvrtc.nvrtcAddNameExpression(program, entry.encode()))
        flags = [os.fsencode(flag) for flag in _flags(target, options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = c_text(_fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)).replace(_NOWHERE, "")
        log = _without_our_redefinitions(log)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(
                f"{file_name} does not compile for {target.name}:\n{_explained(log, entry) or status.name}"
            )
        symbol = _checked(nvrtc.nvrtcGetLoweredName(program, entry.encode())).decode()
        ptx = c_text(_fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)).replace(f'"{_NOWHERE}', '"')
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    check_entry(ptx, symbol, file_name)
    return Compiled(ptx, cubin, symbol, read_resources(log, symbol), diagnostics(log))


def _flags(target: Target, options: Sequence[str]) -> list[str]:
    refuse_architecture(options)
    # A hit in NVRTC's own cache would skip ptxas, and with it the report of registers and spills.
    flags = [*options, f"--gpu-architecture={target.name}", "--ptxas-options=-v", "--no-cache"]
    if not any(option.startswith(("-std", "--std")) for option in options):
        flags.append("--std=c++17")
    if not {"-lineinfo", "--generate-line-info", "-G", "--device-debug"} & set(options):
        flags.append("--generate-line-info")
    return flags + [f"--include-path={directory}" for directory in include_directories()]


def _without_our_redefinitions(log: str) -> str:
    """libcu++ and users' files define some macros that the stand-ins for the C headers have too, such as `FLT_MAX`."""
    ours = re.escape(include_directories()[0])
    kept = [
        part
        for part in log.split("\n\n")
        if not re.search(rf"(?=.*warning #47-D).*{ours}", part.strip().partition("\n")[0])
    ]
    is_advice = [part.strip().startswith("Remark: The warnings can be suppressed") for part in kept]
    has_warning = any("warning #" in part for part in kept)
    return "\n\n".join(part for part, advice in zip(kept, is_advice, strict=True) if has_warning or not advice)


def _explained(log: str, entry: str) -> str:
    """The diagnostics, with a word on those that point into the file NVRTC makes up for the kernel's name."""
    text = diagnostics(log)
    if re.search(r"^__nv_name_map\(\d+\): error", text, re.MULTILINE):
        text += f"\n`{entry}` must name exactly one __global__ function: check its name and template arguments"
    return text


def _fetch(program: Any, get_size: Any, get_data: Any) -> bytes:
    buffer = bytearray(_checked(get_size(program)))
    if buffer:
        _checked(get_data(program, buffer))
    return bytes(buffer)


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != 0:
        raise CompileError(f"NVRTC failed with {status.name}")
    return values[0] if values else None
