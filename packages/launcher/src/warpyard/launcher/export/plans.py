"""The generated C functions: one that checks the arguments, and one per variant that works out its launch."""

from __future__ import annotations

from collections.abc import Iterator

from warpyard.core import (
    Argument,
    Artifact,
    Expr,
    Param,
    Pointer,
    Scalar,
    Struct,
    TensorMap,
    UnsupportedError,
    Variant,
    dtype,
    expr,
)
from warpyard.launcher.export import c_text
from warpyard.launcher.export.interface import Interface, scalar_type

# Exponent bits, mantissa bits, the code of the largest finite value, and the code for what is larger.
_NARROW_FLOATS = {
    "float16": "5, 10, 0x7bff, 0x7c00",
    "bfloat16": "8, 7, 0x7f7f, 0x7f80",
    "float8_e5m2": "5, 2, 0x7b, 0x7c",
    "float8_e4m3": "4, 3, 0x7e, 0x7f",
}
_MAP_TYPES = {name: name.upper() for name in ("int32", "int64", "float16", "bfloat16", "float32", "float64")}
_INT64_MAX = 2**63 - 1


def check_function(artifact: Artifact, interface: Interface) -> str:
    writer = _Writer(interface)
    lines = [line for argument in artifact.signature for line in writer.form(argument)]
    lines += [line for argument in artifact.signature for line in writer.length(argument)]
    for axis, size in enumerate(artifact.problem_size):
        lines.append(f"call->problem[{axis}] = {writer.within(size, 0, _INT64_MAX, 'the problem size')};")
    return _function("wy_check(wy_call *call, wy_plan *plan)", lines)


def plan_function(name: str, variant: Variant, interface: Interface) -> str:
    writer = _Writer(interface, variant)
    lines = [writer.require(guard.condition, guard.message) for guard in variant.guards]
    lines += writer.geometry(variant)
    lines.append("if (plan->failure || wy_is_empty(plan)) return;")
    lines += [line for param in variant.launch.params for line in writer.param(param)]
    heading = c_text.comment(f"{variant.target}: {variant.config or 'no tunables'}")
    return f"{heading}\n" + _function(f"{name}(const wy_call *call, wy_plan *plan)", lines)


def _function(head: str, lines: list[str]) -> str:
    return f"static void {head} {{\n    (void)call;\n" + "".join(f"    {line}\n" for line in lines) + "}"


def _must(condition: str, message: str) -> str:
    return f"if (!wy_require(plan, {condition}, {c_text.string(message)})) return;"


class _Writer:
    def __init__(self, interface: Interface, variant: Variant | None = None) -> None:
        self.interface = interface
        self.config = variant.config if variant else {}

    def render(self, node: Expr) -> str:
        return self.interface.render(node.bind(self.config))

    def require(self, condition: Expr, message: str) -> str:
        needs = f"needs {condition.bind(self.config)}"
        return _must(f"wy_holds({self.render(condition)})", f"{message} ({needs})" if message else needs)

    def within(self, node: Expr, low: int, high: int | str, what: str) -> str:
        """A C expression for an integer that has to lie in a range. `high` may name a device attribute."""
        limit = c_text.integer(high) if isinstance(high, int) else f"call->device->attributes[WY_{high}]"
        message = c_text.string(f"{what}, {node.bind(self.config)}, must be a whole number from {low} to {high}")
        return f"wy_within(plan, {self.render(node)}, {c_text.integer(low)}, {limit}, {message})"

    def form(self, argument: Argument) -> Iterator[str]:
        name, array = argument.name, self.interface.arguments[argument.name].access
        if argument.kind == "struct":
            yield _must(f"{array} != NULL", f"{name} is NULL")
        if argument.kind != "array":
            return
        yield _must(f"wy_well_formed(&{array})", f"{name} needs a rank from 0 to 8 and sizes that are not negative")
        null = f"!{array}.data || " if argument.raw or argument.nullable else ""
        if not null:
            yield _must(f"{array}.data || !wy_holds(wy_numel(&{array}))", f"{name} is NULL")
        if argument.rank is not None:
            yield _must(f"{null}{array}.rank == {argument.rank}", f"{name} must have rank {argument.rank}")
        if argument.contiguous:
            yield _must(f"wy_holds(wy_contiguous(&{array}))", f"{name} must be contiguous")
        if argument.dtype is not None:
            names = [argument.dtype, *argument.also]
            known = "".join(f" || !strcmp({array}.dtype, {c_text.string(other)})" for other in names)
            yield _must(f"!{array}.dtype{known}", f"{name} must have element type {' or '.join(names)}")
            width = max(dtype(argument.dtype).bits // (16 if dtype(argument.dtype).kind == "complex" else 8), 1)
            yield _must(f"(uintptr_t){array}.data % {width} == 0", f"{name} must be aligned to {width} bytes")

    def length(self, argument: Argument) -> Iterator[str]:
        if argument.kind == "array" and argument.length is not None:
            null = f"!{self.interface.arguments[argument.name].access}.data || " * (argument.raw or argument.nullable)
            enough = self.render(expr.extent(argument.name) >= argument.length)
            yield _must(f"{null}wy_holds({enough})", f"{argument.name} must have at least {argument.length} elements")

    def geometry(self, variant: Variant) -> Iterator[str]:
        launch, given = variant.launch, self.interface.geometry
        for part, low in (("grid", 0), ("block", 1)):
            for axis, letter in enumerate("xyz"):
                if (sizes := getattr(launch, part)) is None:
                    size = f"{given[part].access}.{letter}"
                else:
                    size = self.within(sizes[axis], low, f"MAX_{part}_DIM_{letter}".upper(), f"{part}.{letter}")
                yield f"plan->{part}[{axis}] = {size};"
        for axis, letter in enumerate("xyz"):
            yield f"plan->cluster[{axis}] = {self.within(launch.cluster[axis], 1, 16, f'cluster.{letter}')};"
        if "shared" in given:
            yield f"plan->shared = {given['shared'].access};"
        else:
            yield f"plan->shared = {self.within(launch.shared, 0, 2**31 - 1, 'dynamic shared memory')};"
        static = variant.resources.static_shared
        yield _must(
            f"plan->shared + {static} <= call->device->attributes[WY_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN]",
            "the launch needs more shared memory than this GPU has",
        )

    def param(self, param: Param) -> Iterator[str]:
        if isinstance(param, Pointer):
            yield f"wy_pass_integer(plan, (uintptr_t){self.interface.arguments[param.argument].access}.data);"
        elif isinstance(param, Struct):
            yield f"wy_pass_bytes(plan, {self.interface.arguments[param.argument].access});"
        elif isinstance(param, Scalar):
            yield self.scalar(param)
        elif isinstance(param, TensorMap):
            yield from self.tensor_map(param)
        else:
            size = self.within(param.nbytes, 0, _INT64_MAX, "the size of a workspace")
            yield f"wy_pass_workspace(plan, {size}, {int(param.zeroed)});"

    def scalar(self, param: Scalar) -> str:
        element, c_type = dtype(param.dtype), scalar_type(param.dtype, str(param.value))
        if element.kind == "float":
            number = f"wy_number(plan, {self.render(param.value)}, {c_text.string(f'{param.value} has no value')})"
            if element.name in _NARROW_FLOATS:
                return f"wy_pass_integer(plan, wy_narrow({number}, {_NARROW_FLOATS[element.name]}));"
            return f"wy_pass_{c_type}(plan, ({c_type}){number});"
        if param.value.operator == "argument":  # Passed as it is, since expressions stop at 2^63.
            source = self.interface.arguments[param.value.operands[0]]
            if source.c_type == c_type:
                return f"wy_pass_integer(plan, (uint64_t){source.access});"
        low, high = element.limits
        return (
            f"wy_pass_integer(plan, (uint64_t){self.within(param.value, low, min(high, _INT64_MAX), f'a {element}')});"
        )

    def tensor_map(self, param: TensorMap) -> Iterator[str]:
        rank, what = len(param.sizes), f"the tensor map of {param.argument}"
        if not 1 <= rank <= 5 or not rank == len(param.box) == len(param.element_strides) == len(param.strides) + 1:
            raise UnsupportedError(f"{what} needs a rank from 1 to 5, with a size, box size and stride for each axis")
        data = f"(uintptr_t){self.interface.arguments[param.argument].access}.data"
        element = _MAP_TYPES.get(param.dtype, f"UINT{dtype(param.dtype).itemsize * 8}")
        yield "{"
        yield "    wy_map *map = wy_pass_map(plan);"
        yield f"    map->rank = {rank}, map->type = CU_TENSOR_MAP_DATA_TYPE_{element};"
        yield f"    map->nan_fill = {int(param.nan_fill)};"
        yield f"    map->swizzle = {(0, 32, 64, 128).index(param.swizzle)}, map->interleave = {param.interleave // 16};"
        yield f"    map->l2_promotion = {(0, 64, 128, 256).index(param.l2_promotion)};"
        offset = self.within(param.offset, -_INT64_MAX, _INT64_MAX, f"the offset of {what}")
        yield f"    map->address = {data} + (uint64_t){offset};"
        yield "    " + _must("map->address % 16 == 0", f"{what} needs an address that is a multiple of 16 bytes")
        for axis in range(rank):
            yield f"    map->box[{axis}] = {param.box[axis]};"
            yield f"    map->element_strides[{axis}] = {param.element_strides[axis]};"
            size = self.within(param.sizes[axis], 1, 2**32, f"a size in {what}")
            yield f"    map->sizes[{axis}] = (cuuint64_t){size};"
        for axis, stride in enumerate(param.strides):
            yield f"    map->strides[{axis}] = (cuuint64_t){self.within(stride, 0, 2**40 - 1, f'a stride in {what}')};"
            yield "    " + _must(
                f"map->strides[{axis}] % 16 == 0", f"{what} needs strides that are multiples of 16 bytes"
            )
        yield "}"
