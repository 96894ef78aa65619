"""A launch recipe with every expression evaluated, and checked against the limits of the device."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from warpyard.core import (
    Argument,
    ArgumentError,
    ArraySpec,
    ArtifactError,
    Expr,
    Param,
    Pointer,
    Scalar,
    Scope,
    Struct,
    TensorMapFields,
    Variant,
    Workspace,
    dtype,
)

from ..devices.plan import Int3, Plan, Scratch
from ..toolchain.ptx_header import PtxEntry, read_header
from . import binding
from .options import Options

MAX_CLUSTER_BLOCKS = 16


def address_of(value: ArraySpec | int) -> int:
    return value if isinstance(value, int) else value.address


def _whole(what: str, node: Expr, scope: Scope) -> int:
    value = node.evaluate(scope)
    if not isinstance(value, int | float) or not float(value).is_integer() or value < 0:
        shown = repr(value) if node.is_constant else f"{node} = {value!r}"
        raise ArgumentError(f"the {what} must be a whole number, not negative, but is {shown}")
    return int(value)


def _sizes(what: str, nodes: Sequence[Expr], scope: Scope) -> Int3:
    x, y, z = (_whole(what, node, scope) for node in nodes)
    return x, y, z


def problem_size_of(nodes: Sequence[Expr], scope: Scope) -> Int3:
    return _sizes("problem size", nodes, scope)


def _evaluate(param: Param, scope: Scope, signature: Sequence[Argument]) -> bytes | Scratch | TensorMapFields:
    if isinstance(param, Pointer):
        return address_of(scope.arguments[param.argument]).to_bytes(8, "little")
    if isinstance(param, Struct):
        return scope.arguments[param.argument]
    if isinstance(param, Workspace):
        return Scratch(_whole("workspace size", param.nbytes, scope), param.zeroed)
    if isinstance(param, Scalar):
        element, node = dtype(param.dtype), param.value
        passed = [entry for entry in signature if node.operator == "argument" and entry.name == node.operands[0]]
        try:
            value = binding.convert_scalar(node.evaluate(scope), element, passed[0].also if passed else ())
        except ArgumentError as error:
            raise ArgumentError(f"{node} {error}") from None
        return binding.encode_scalar(value, element)
    fields = param.evaluate(scope, address_of(scope.arguments[param.argument]))
    if objection := fields.objection():
        raise ArgumentError(f"a tensor map of {param.argument} {objection}; it is {scope.arguments[param.argument]}")
    return fields


def _check_limits(plan: Plan, entry: PtxEntry, limits: Mapping[str, int]) -> None:
    most_blocks = tuple(limits[f"MAX_GRID_DIM_{axis}"] for axis in "XYZ")
    most_threads = tuple(limits[f"MAX_BLOCK_DIM_{axis}"] for axis in "XYZ")
    thread_limit = math.prod(entry.max_threads or [limits["MAX_THREADS_PER_BLOCK"]])
    static, shared_limit = plan.variant.resources.static_shared, limits["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
    if any(map(int.__gt__, plan.grid, most_blocks)):
        raise ArgumentError(f"the grid {plan.grid} exceeds the limit of {most_blocks} blocks")
    if not 0 < math.prod(plan.block) <= thread_limit or any(map(int.__gt__, plan.block, most_threads)):
        raise ArgumentError(f"the block {plan.block} must have 1 to {thread_limit} threads, within {most_threads}")
    if entry.block not in (None, plan.block):
        raise ArgumentError(f"the block is {plan.block}, but the kernel was compiled for {entry.block}")
    if static + plan.shared > shared_limit:
        raise ArgumentError(
            f"it needs {static + plan.shared} bytes of shared memory ({plan.shared} dynamic, {static} static), "
            f"and the device allows {shared_limit} per block"
        )
    if plan.cluster != (1, 1, 1):
        if limits["COMPUTE_CAPABILITY_MAJOR"] < 9:
            raise ArgumentError("clusters need sm_90 or later")
        if not 0 < math.prod(plan.cluster) <= MAX_CLUSTER_BLOCKS or any(map(int.__mod__, plan.grid, plan.cluster)):
            raise ArgumentError(
                f"the cluster {plan.cluster} must divide the grid {plan.grid} and have 1 to {MAX_CLUSTER_BLOCKS} blocks"
            )


def _check_params(plan: Plan, entry: PtxEntry) -> None:
    """The driver would read past a parameter that is too short."""
    sizes = [len(p) if isinstance(p, bytes) else 8 if isinstance(p, Scratch) else 128 for p in plan.params]
    if sizes != (wanted := [param.nbytes for param in entry.params]):
        raise ArtifactError(f"{plan.variant.entry} takes parameters of {wanted} bytes, but its recipe makes {sizes}")


def make_plan(kernel: str, variant: Variant, signature: Sequence[Argument], scope: Scope, options: Options) -> Plan:
    """`scope` holds checked arguments that pass the variant's guards."""
    recipe = variant.launch
    entry = read_header(variant.ptx).entries.get(variant.entry)
    if entry is None:
        raise ArtifactError(f"the PTX of {kernel} has no entry {variant.entry}")
    grid, block = options.grid or recipe.grid, options.block or recipe.block
    try:
        if grid is None or (block is None and entry.block is None):
            raise ArgumentError(
                "its source does not say how to launch it; call it as k.using(grid=..., block=...)(...)"
            )
        cluster = _sizes("cluster", options.cluster or recipe.cluster, scope)
        blocks = _sizes("grid", grid, scope)
        plan = Plan(
            options.with_flags(variant),
            blocks,
            _sizes("block", block, scope) if block else entry.block,  # type: ignore[arg-type]
            entry.cluster if entry.cluster and cluster == (1, 1, 1) else cluster,  # type: ignore[arg-type]
            _whole("shared size", recipe.shared if options.shared is None else options.shared, scope),
            () if 0 in blocks else tuple(_evaluate(param, scope, signature) for param in recipe.params),
            scope.arguments,
            signature,
        )
        _check_limits(plan, entry, scope.attributes)
    except ArgumentError as error:
        raise ArgumentError(f"{kernel}: {error}") from None
    if not plan.is_empty:
        _check_params(plan, entry)
    return plan
