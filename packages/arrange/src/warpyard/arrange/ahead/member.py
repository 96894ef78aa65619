"""One kernel of a library, built from its declarations alone."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from warpyard.core import ArgumentError, ArraySpec, Artifact, DType, Target, Variant, WarpyardError, dtype
from warpyard.core.arrays import row_major_strides
from warpyard.launcher.frontends import Builds

from ..compiler.plan import Parameter
from ..errors import ArrangementError
from ..kernel import ArrangedKernel
from ..source import ArrangedSource

WHOLE, RAGGED, ODD = 256, 272, 257
"""Example sizes: a multiple of most tiles, one of 16 alone, and one of nothing."""


class Member:
    def __init__(self, kernel: ArrangedKernel, target: Target) -> None:
        plan = copy.copy(kernel.source.plan)
        self.plan, self.target = plan, target
        plan.compiled_sizes = {symbol for each in plan.parameters for size in each.tile for symbol in size.variables}
        plan.compiled_sizes &= set(plan.sizes)
        if unknown := [*plan.constants, *(symbol.name.partition("#")[0] for symbol in plan.compiled_sizes)]:
            raise ArrangementError(f"to build {plan.name} ahead of time, put an integer in place of {min(unknown)}")
        self.types = {each.name: self._type(each) for each in plan.parameters if not each.source.constexpr}
        plan.scalar_types = {each.name: self.types[each.name].name for each in self.scalars}
        self.source = ArrangedSource(plan, kernel.source.choices, checks_examples=False)
        for each in plan.parameters:
            if each.source.constexpr and each.source.value is None:
                raise ArrangementError(f"to build {plan.name} ahead of time, give the constexpr {each.name} a value")
            if each.jagged_dim:
                raise ArrangementError(f"{each.name} is jagged, which the C interface cannot describe")

    @property
    def scalars(self) -> list[Parameter]:
        return [each for each in self.plan.parameters if not each.rank and not each.source.constexpr]

    def _type(self, parameter: Parameter) -> DType:
        declared = parameter.source.dtype
        try:
            return dtype({int: "int64", float: "float32"}.get(declared, declared))
        except (ArgumentError, TypeError):
            raise ArrangementError(
                f"to build {self.plan.name} ahead of time, give {parameter.name} a dtype such as arrange.float32, "
                f"not {declared!r}"
            ) from None

    def example(self, size: int, transposed: Parameter | None = None) -> list[Any]:
        """Arguments with `size`, or a smaller upper bound, wherever the declarations leave a size open."""
        sizes = {symbol: min(size, symbol.detail.upper or size) for symbol in self.plan.sizes}
        values: list[Any] = []
        for each in self.plan.parameters:
            if each.source.constexpr:
                values.append(_value(each))
            elif not each.rank:
                values.append(1.0 if self.types[each.name].kind == "float" else 1)
            else:
                shape = [axis.size.evaluate(sizes) for axis in each.index_map.source]
                strides = list(row_major_strides(shape))
                if each is transposed:
                    strides[-2:] = 1, shape[-2]
                values.append(ArraySpec(shape, self.types[each.name], strides))
        return values

    def _cases(self) -> Iterator[Any]:
        """From the most promises to none."""
        examples = [self.example(WHOLE), self.example(RAGGED)]
        examples += [self.example(RAGGED, each) for each in self.plan.parameters if each.rank > 1]
        for values in [*examples, self.example(ODD)]:
            yield self.source.specialise(values, self.target, False)
        yield self.source.specialise(examples[0], self.target, True)

    def fingerprint(self) -> str:
        """Everything that the artifact depends on."""
        jobs = (self.source.build(case, case.space.default_config(), self.target) for case in self._cases())
        return "\n".join([repr(self.types), *(job.key for job in jobs)])

    def artifact(self, examples: int | None = None) -> Artifact:
        """With a variant for each example, or for only so many."""
        cases, builds = list(self._cases())[:examples], Builds(self.source)
        config = cases[0].space.default_config()
        variants: list[Variant] = []
        for case in cases:
            outcome = builds.one(case, config, self.target)
            if isinstance(outcome, WarpyardError):
                raise outcome
            variants += outcome
        first = cases[0]
        return Artifact(
            self.plan.name, "arrange", first.signature, tuple(dict.fromkeys(variants)), first.space, first.tuning_key
        )

    def baked(self, args: Sequence[Any]) -> list[Any]:
        """`args` with the constexpr scalars at the values that were built in."""
        return [_value(each) if each.source.constexpr else args[at] for at, each in enumerate(self.plan.parameters)]


def _value(parameter: Parameter) -> Any:
    return getattr(parameter.source.value, "value", parameter.source.value)  # It may be an enumeration's member.
