"""How a kernel that Triton has compiled is launched. `facts` is the metadata that its stages leave."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

from warpyard.core import DTYPES, Expr, Launch, Param, Pointer, Scalar, Target, TensorMap, Workspace, dim3, expr

_SWIZZLES: Final = (0, 32, 64, 128)


def launch_of(grid: Any, params: Sequence[Param], facts: Mapping[str, Any], flags: int = 0) -> Launch:
    """`grid` counts programs. A `TensorMap` stands for a descriptor, which has `flags` bytes where it is no map."""
    x, y, z = dim3(grid)
    blocks, scratch = facts["num_ctas"], facts["global_scratch_size"]
    null = Scalar("uint64", expr.wrap(0))
    # Triton adds two parameters: scratch memory for the kernel, and for its profiler.
    hidden = Workspace(x * y * z * (blocks * scratch)) if scratch else null, null
    chosen: Any = ["cooperative"] * facts["launch_cooperative_grid"] + ["dependent"] * facts["launch_pdl"]
    return Launch(
        (x * blocks if blocks > 1 else x, y, z),
        dim3(32 * facts["num_warps"]),
        dim3(blocks),
        expr.wrap(facts["shared"]),
        tuple(chosen),
        (*_expanded(params, facts, flags), *hidden),
    )


def _expanded(params: Sequence[Param], facts: Mapping[str, Any], flags: int) -> Iterator[Param]:
    """A tensor map takes Triton's box and swizzle, and is followed by its sizes and strides."""
    layouts = iter(facts.get("tensordesc_meta") or ())
    for param in params:
        if not isinstance(param, TensorMap):
            yield param
            continue
        sizes, itemsize = param.sizes[::-1], DTYPES[param.dtype].itemsize
        strides: list[Expr] = [*(stride // itemsize for stride in param.strides[::-1]), expr.wrap(1)]
        if (layout := next(layouts, None)) is not None:
            yield replace(param, box=tuple(layout["block_size"][::-1]), swizzle=_SWIZZLES[layout["swizzle"]])
        else:
            yield Pointer(param.argument)
            yield from (Scalar("int64", each) for each in (*sizes, *strides))
            yield from (Scalar("bool", expr.wrap(param.nan_fill and not at)) for at in range(flags))
        yield from (Scalar("int32", size) for size in sizes)
        yield from (Scalar("int64", stride) for stride in strides)


def shared_limit(target: Target) -> int:
    return target.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]


def too_much_shared(name: str, needed: int, target: Target) -> str:
    return (
        f"{name} needs {needed} bytes of shared memory, and {target} has {shared_limit(target)}; "
        "use smaller tiles or fewer stages"
    )
