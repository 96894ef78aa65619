"""Programs for Blackwell from independent compilers, and the place where they run."""

from typing import NamedTuple

import numpy as np

from warpyard.core import TensorMapFields
from warpyard.launcher import devices

from ..runners import Program, emulate, on_gpu

NAMES = {
    **{"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"},
    **{"int8": "i8", "uint8": "u8", "int16": "i16", "int32": "i32"},
}


class Tiled(NamedTuple):
    """An array that the kernel gets as a tensor descriptor. Gluon's have a layout."""

    array: np.ndarray
    box: tuple
    layout: object = None


def compiled(kernel, arguments, grid=(1,), capability=100, options=None, **constants):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon._runtime import GluonASTSource

    def type_of(argument):
        if isinstance(argument, Tiled):
            layout = f",{argument.layout!r}" if argument.layout else ""
            return f"tensordesc<{NAMES[argument.array.dtype.name]}{list(argument.box)}{layout}>"
        return f"*{NAMES[argument.dtype.name]}" if isinstance(argument, np.ndarray) else "i32"

    signature = dict(zip(kernel.arg_names, map(type_of, arguments), strict=False)) | dict.fromkeys(
        constants, "constexpr"
    )
    aligned = {(at,): [["tt.divisibility", 16]] for at, each in enumerate(arguments) if isinstance(each, np.ndarray)}
    source = (GluonASTSource if kernel.is_gluon() else triton.compiler.ASTSource)(kernel, signature, constants, aligned)
    result = triton.compile(source, GPUTarget("cuda", capability, 32), {"ptx_version": 88, **(options or {})})
    facts, params, layouts = result.metadata, [], iter(result.metadata.tensordesc_meta or ())
    for argument in arguments:
        if not isinstance(argument, Tiled):
            params.append(argument if isinstance(argument, np.ndarray) else np.int32(argument))
            continue
        array, layout = argument.array, next(layouts)
        box, swizzle = tuple(layout["block_size"][::-1]), (0, 32, 64, 128)[layout["swizzle"]]
        name = f"uint{8 * array.itemsize}"
        params += [TensorMapFields(array, name, array.shape[::-1], array.strides[-2::-1], box, (1, 1), swizzle)]
        params += [*map(np.int32, array.shape), *(np.int64(stride // array.itemsize) for stride in array.strides)]
    grid = (grid[0] * facts.num_ctas, *grid[1:])
    params += [np.zeros(facts.global_scratch_size * np.prod(grid) + 1, np.uint8), np.uint64(0)]
    return Program(
        result.asm["ptx"], params, grid, (32 * facts.num_warps,), (facts.num_ctas,), facts.shared, facts.name
    )


def run(program, *instructions):
    """The arrays afterwards: from the card if it is of the program's target, and else from the emulator's checker.

    The program must hold these instructions, so that a compiler that changes its mind cannot leave one untested.
    """
    for instruction in instructions:
        assert instruction in program.ptx
    ours = emulate(program, check=True)
    card = devices.named().target.name if devices.named().ordinal is not None else "none"
    return on_gpu(program) if f".target {card}\n" in program.ptx else ours


def integers(shape, dtype, seed=0):
    """Small enough for every product and sum to be exact."""
    low = 0 if np.dtype(dtype).kind == "u" else -3
    return np.random.default_rng([seed, *shape]).integers(low, 4, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)
