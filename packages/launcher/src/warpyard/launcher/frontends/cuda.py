"""What the `warpyard` command needs to know of CUDA C++."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from warpyard.core import ArgumentError, ArraySpec

from ..cuda_cpp.kernels import PragmaKernel
from ..cuda_cpp.overloads import NoOverloadFits
from ..cuda_cpp.source import CudaSource
from ..kernel import Kernel
from ..toolchain import cuda_include_directories, nvcc
from .registry import Finding, Frontend, Request


def _template_value(text: str) -> str | int | bool:
    """Numbers must be numbers, for the pragmas that compute with them."""
    return int(text) if text.removeprefix("-").isdecimal() else {"true": True, "false": False}.get(text, text)


def _open(request: Request) -> Kernel:
    if len(request.paths) != 1:
        raise ArgumentError("a CUDA C++ kernel is one file; #include the others")
    if unknown := set(request.options) - {"flags", "compiler"}:
        raise ArgumentError(f"CUDA C++ has no option {min(unknown)}; it has flags and compiler")
    return PragmaKernel(
        request.kernel,
        request.paths[0],
        map(_template_value, request.template_args),
        directives=request.directives,
        defines=request.defines,
        flags=request.options.get("flags", "").split(),
        include_dirs=request.include_dirs,
        compiler=request.options.get("compiler"),
    )


def _example_arguments(kernel: Kernel) -> list[Any]:
    """Nothing is compiled for particular values, so the least that pass the checks will do."""
    try:
        signature = kernel.source.specialise((), kernel.options.target or CudaSource.default_target(), True).signature
    except NoOverloadFits as error:
        raise ArgumentError(
            f"choose an overload with --kernel, or by giving --arg: {' or '.join(error.names)}"
        ) from None
    examples = {
        "array": lambda entry: ArraySpec(1 << 40, entry.dtype or "uint8"),
        "struct": lambda entry: bytes(entry.size),
    }
    return [examples[entry.kind](entry) if entry.kind in examples else 1 for entry in signature]


def _diagnose() -> Iterator[Finding]:
    found = cuda_include_directories()
    remedy = "pip install 'cuda-toolkit[cudart,cccl,crt]>=13,<14'"
    yield Finding("CUDA headers", len(found) > 1, ", ".join(found) or "not found", remedy)
    problem = nvcc.missing()
    yield Finding(
        "nvcc, for files with host code", not problem, "not usable" if problem else str(nvcc.find()), problem or ""
    )


FRONTEND = Frontend("cuda", (".cu", ".cuh"), _open, _example_arguments, diagnose=_diagnose)
