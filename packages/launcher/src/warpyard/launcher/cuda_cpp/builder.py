"""Describes a CUDA C++ kernel from Python."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from warpyard.core import ArgumentError, Config, Expr, ExpressionError, Space, dim3, expr
from warpyard.core.directives import default_block, default_grid, grid_from_divisors
from warpyard.core.expr import ExprLike
from warpyard.core.operators import Value
from warpyard.core.recipe import Dim3

from .. import devices
from .definition import Definition, Processor, template_argument
from .expressions import Buffer, arg
from .includes import SourceLike, as_source
from .kernels import WisdomKernel


class ConfigSpace(Space):
    """A tuning space whose restrictions see the current device's attributes unless they are given others."""

    def _attributes(self, given: Mapping[str, int] | None) -> Mapping[str, int] | None:
        used = any(leaf.operator == "device_attribute" for rule in self.restrictions for leaf in rule.leaves())
        return devices.named().attributes if used and given is None else given

    def objection(self, config: Mapping[str, Any], attributes: Mapping[str, int] | None = None) -> str | None:
        return super().objection(config, self._attributes(attributes))

    def configs(
        self, attributes: Mapping[str, int] | None = None, fixed: Mapping[str, Any] | None = None
    ) -> Iterator[Config]:
        return super().configs(self._attributes(attributes), fixed)


def _axes(sizes: Sequence[Any]) -> Dim3:
    return dim3(sizes[0] if len(sizes) == 1 else sizes)


class _Arguments:
    """Stands for the list of arguments while a function of them is turned into expressions."""

    __iter__ = None

    def __getitem__(self, which: int | str) -> Expr:
        return arg(which)


class KernelBuilder(ConfigSpace):
    """A tuning space, and how a kernel is compiled and launched in terms of it. Setters return the builder.

    Sizes are one to three numbers or expressions, given one by one or as a tuple. `compiler` is as for
    `PragmaKernel`.
    """

    def __init__(
        self, kernel_name: str, source: SourceLike, space: Space | None = None, *, compiler: str | None = None
    ) -> None:
        super().__init__()
        if space is not None:
            _copy_space(space, self)
        self._definition = Definition(kernel_name, as_source(source), tuning_key=kernel_name, compiler=compiler)
        self._has_problem_size = False

    def _set(self, **changes: Any) -> Self:
        self._definition = dataclasses.replace(self._definition, **changes)
        return self

    def _append(self, name: str, values: Iterable[Any]) -> Self:
        return self._set(**{name: (*getattr(self._definition, name), *values)})

    def kernel_name(self) -> str:
        return self._definition.name

    def tuning_key(self, text: str | None = None) -> Any:
        """Sets the name of the kernel's wisdom and captures; without `text`, returns it."""
        return self._definition.tuning_key if text is None else self._set(tuning_key=text)

    def problem_size(self, *sizes: Any) -> Self:
        """Also takes a function of the list of arguments. It is called once, with expressions for them."""
        if len(sizes) == 1 and callable(sizes[0]):
            sizes = (sizes[0](_Arguments()),)
        if tunables := [name for axis in _axes(sizes) for name in axis.parameters()]:
            raise ExpressionError(f"the problem size chooses the configuration, so it cannot use {tunables[0]}")
        self._has_problem_size = True
        return self._set(problem_size=_axes(sizes))

    def problem_processor(self) -> Callable[[Sequence[Any]], tuple[int, ...]]:
        """A function from a list of arguments to the problem size."""
        kernel = WisdomKernel(self)
        return lambda arguments: kernel.offline_call(*arguments).problem_size

    def block_size(self, *sizes: Any) -> Self:
        return self._set(block=_axes(sizes))

    def grid_size(self, *sizes: Any) -> Self:
        return self._set(grid=_axes(sizes))

    def grid_divisors(self, *divisors: Any) -> Self:
        return self._set(grid=grid_from_divisors(_axes(divisors)))

    def cluster_size(self, *sizes: Any) -> Self:
        return self._set(cluster=_axes(sizes))

    def shared_memory(self, nbytes: ExprLike) -> Self:
        return self._set(shared=expr.wrap(nbytes))

    def template_args(self, *values: Any) -> Self:
        return self._append("template_args", map(template_argument, values))

    template_arg = template_type = template_types = template_args

    def define(self, name: str | Expr, value: ExprLike = None) -> Self:
        """A macro; a tunable alone gives the macro of its name. The first definition of a name holds."""
        if isinstance(name, Expr) and name.operator == "parameter":
            name, value = name.operands[0], name
        if not isinstance(name, str) or not re.fullmatch(r"[^\W\d]\w*(\([\w, .]*\))?", name):
            raise ArgumentError(f"{name!r} is not a name for a macro")
        defines = dict(self._definition.defines)
        defines.setdefault(name, expr.wrap(value))
        return self._set(defines=defines)

    def compiler_flags(self, *flags: ExprLike) -> Self:
        """A flag that evaluates to the empty string is dropped."""
        return self._append("flags", map(expr.wrap, flags))

    compiler_flag = compiler_flags

    def include_header(self, source: SourceLike) -> Self:
        return self._append("headers", [as_source(source)])

    def assertion(self, condition: ExprLike) -> Self:
        """A restriction for the tuning of captures only."""
        return self._append("assertions", [expr.wrap(condition)])

    def buffer_size(self, argument: Expr | int | str, length: ExprLike) -> Self:
        """The array must have this many elements, and a capture stores no more."""
        node = argument if isinstance(argument, Expr) else arg(argument)
        if node.operator != "argument":
            raise ArgumentError(f"buffer_size needs an argument of the kernel, not {node}")
        return self.buffers(Buffer(node.operands[0], expr.wrap(length)))

    def buffers(self, *buffers: Buffer) -> Self:
        if not all(isinstance(entry, Buffer) for entry in buffers):
            raise ArgumentError("buffers takes arguments with their lengths, such as arg(1)[arg(0)]")
        return self._set(buffers={**self._definition.buffers, **{entry.argument: entry.length for entry in buffers}})

    def argument_processor(self, processor: Processor) -> Self:
        """`processor(arguments, evaluate)` may edit the list before every launch. Artifacts do not hold it."""
        return self._append("processors", [processor])

    def tune_block_size(self, xs: Iterable[int], ys: Iterable[int] = (1,), zs: Iterable[int] = (1,)) -> Dim3:
        x, y, z = (self.tune(f"BLOCK_SIZE_{axis}", values) for axis, values in zip("XYZ", (xs, ys, zs), strict=True))
        self.block_size(x, y, z)
        return x, y, z

    def tune_define(self, name: str, values: Iterable[Value]) -> Expr:
        tunable = self.tune(name, values)
        self.define(tunable)
        return tunable

    def compile(self, config: Mapping[str, Value]) -> WisdomKernel:
        """The kernel in one configuration, which takes no wisdom."""
        kernel = WisdomKernel(self)
        kernel.source.definition.space.complete(config, kernel.source.default_target().attributes)
        return kernel.using(config=config)

    def definition(self) -> Definition:
        """What has been said so far, with defaults filled in. Later calls on the builder do not change it."""
        space, said = _copy_space(self, Space()), self._definition
        conditions = tuple(rule for rule in space.restrictions if rule.arguments())
        space.restrictions = [rule for rule in space.restrictions if not rule.arguments()]
        block = said.block or default_block(space) or (dim3(1) if said.grid or self._has_problem_size else None)
        grid = said.grid or default_grid(space, block, self._has_problem_size)
        return dataclasses.replace(said, space=space, conditions=conditions, block=block, grid=grid)


def _copy_space(original: Space, into: Space) -> Space:
    vars(into).update({name: copy.copy(vars(original)[name]) for name in vars(Space())})
    return into
