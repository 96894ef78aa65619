"""An arranged application as the launcher's `Source`."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from warpyard.core import (
    Argument,
    ArgumentError,
    ArraySpec,
    Config,
    Expr,
    Scope,
    Target,
    TensorMap,
    WarpyardError,
    expr,
)
from warpyard.launcher import Job, Source, Specialisation
from warpyard.launcher.frontends import bind_by_name, broken_guard

from .arguments import Unbacked, check_values, expand_jagged, is_nested, with_named_types
from .backend import generated
from .backend.versions import checks_assertions, has_copy_engine
from .compiler.addressing import rounded
from .compiler.generate import MAPS, Module, generate
from .compiler.plan import Parameter, Plan
from .errors import ApplicationError
from .space import STAGES, WARPS, Choices, Work


@dataclass
class _Family:
    """What all calls with the same element types and compile-time values have in common."""

    base: Specialisation
    untouched: set[str]
    asserts: bool
    asked: dict[Expr, None] = field(default_factory=dict)
    """Every condition that any build has put to its arguments. Calls that answer alike get the same variants."""


class ArrangedSource(Source):
    frontend = "arrange"
    tunes_on_first_call = True

    def __init__(self, plan: Plan, choices: Choices, checks_examples: bool = True) -> None:
        """Without `checks_examples`, a variant may be built from arguments that it would itself refuse."""
        self._checks_examples = checks_examples
        self.plan, self.choices, self.name = plan, choices, plan.name
        self.parameters = plan.argument_names
        self.always_binds = any(parameter.jagged_dim for parameter in plan.parameters)
        self.unbacked = Unbacked()
        self._callers_names = [parameter.name for parameter in plan.parameters] + list(plan.constants)
        self._families: dict[Any, _Family] = {}

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        plan = self.plan
        if plan.named_sizes:
            args, kwargs = self._without_named_sizes(args, dict(kwargs))
        if self.always_binds and len(args) == len(plan.argument_names) and not any(map(is_nested, args)):
            return args
        args = with_named_types(bind_by_name(self.name, self._callers_names, {}, args, kwargs))
        return expand_jagged(plan, args) if self.always_binds else args

    def _without_named_sizes(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A constexpr symbol that is a tensor's size is read from the tensor, but may be passed as well."""
        plan, count = self.plan, len(self.plan.parameters)
        if len(args) == len(self._callers_names) + len(plan.named_sizes):
            kwargs |= dict(zip(sorted([*plan.constants, *plan.named_sizes]), args[count:], strict=True))
            args = args[:count]
        for name in plan.named_sizes.keys() & kwargs.keys():
            parameter, dim = plan.sizes[plan.named_sizes[name]]
            given = dict(zip(self._callers_names, args, strict=False)) | kwargs
            value, shape = kwargs.pop(name), tuple(getattr(given.get(parameter.name), "shape", ()))
            if len(shape) == parameter.rank and shape[dim] != value:
                raise ArgumentError(
                    f"{self.name}: {name} is {value}, but it is size {dim} of {parameter.name}, {shape}"
                )
        return args, kwargs

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        plan = self.plan
        named = dict(zip(plan.argument_names, values, strict=True))
        check_values(plan, named)
        constants = {*plan.constants, *(each.name for each in plan.parameters if each.source.constexpr)}
        kinds = [self._kind(name, value, name in constants) for name, value in named.items()]
        scope = Scope(arguments=named)
        sizes = [_size(named, *plan.sizes[symbol]) for symbol in plan.sizes if symbol in plan.compiled_sizes]
        identity = (*kinds, *sizes, target)
        if identity not in self._families:
            self._families[identity] = self._survey(named, constants, ",".join(map(str, [*kinds, *sizes])), target)
        family = self._families[identity]
        self.unbacked.refuse_if_used(self.name, named, family.untouched)
        answers = tuple(bool(condition.evaluate(scope)) for condition in list(family.asked))
        described = {name: _description(value) for name, value in named.items()}
        key = identity, general, answers, family.asserts and checks_assertions()
        return dataclasses.replace(family.base, key=key, payload=(described, general, family))

    def _kind(self, name: str, value: Any, constant: bool) -> str:
        if isinstance(value, ArraySpec):
            return value.dtype.name
        return repr(value) if constant or value is None else f"{self.plan.scalar_type(name, value)} scalar"

    def _survey(self, named: dict[str, Any], constants: set[str], kinds: str, target: Target) -> _Family:
        """Compiles the application to text, to learn what it reads, writes and needs."""
        plan, choices = self.plan, self.choices
        usual = self._first_module(named)
        modules, counts = [usual], usual.counts
        if plan.tunables:
            # Sizes that disagree show with the smallest tiles. They are refused whichever tiles the tuner would choose.
            counts = ()
            with contextlib.suppress(WarpyardError):  # The tuner passes over such a configuration, and says why.
                modules.append(generate(plan, named, choices.rows[0], True, {}))
                counts = modules[-1].counts
                modules += [generate(plan, named, choices.rows[-1], True, {})] if usual.decided else []
        sizes = {symbol: _size(named, *plan.sizes[symbol]) for symbol in plan.compiled_sizes}
        sizes |= {symbol: named[name] for name, symbol in plan.constants.items()}
        streamed = [each for name in usual.streamed for each in plan.parameters if each.name == name]

        def lanes(row: Mapping[str, int], parameter: Parameter) -> int:
            values = sizes | {symbol: row[name] for name, symbol in plan.tunables.items()}
            return math.prod(rounded(size.evaluate(values)) for size in parameter.tile)

        def largest(row: Mapping[str, int]) -> int:
            return max((lanes(row, each) for each in plan.parameters), default=1)

        def stages_that_fit(row: Mapping[str, int]) -> int:
            stage = sum(lanes(row, each) * named[each.name].dtype.itemsize for each in streamed)
            return max(target.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] // max(stage, 1), 1)

        work = Work(usual.multiplies, usual.is_one_pass, has_copy_engine(target), largest, stages_that_fit)
        space = choices.space(work)
        signature, untouched = [], set()
        for name, value in named.items():
            if isinstance(value, ArraySpec):
                uses = "".join(module.access.get(name, "r") for module in modules)
                untouched |= set() if uses else {name}
                access: Any = "r" if "w" not in uses else "rw" if "r" in uses else "w"
                signature.append(Argument(name, "array", value.dtype.name, value.ndim, access, contiguous=False))
            elif name in constants or value is None:
                signature.append(Argument(name, "constant"))
            else:
                signature.append(Argument(name, "scalar", plan.passed_type(name, named)))
        arrays = [(name, value.ndim) for name, value in named.items() if isinstance(value, ArraySpec) and value.ndim]
        structure = [[len(level) for level in each.index_map.levels] for each in plan.parameters]
        home = Path(plan.application.file).stem
        key = f"{home}.{plan.name}<{kinds}>{_digest(repr((structure, space.names)), 6)}"
        revision = _digest(re.sub(r"  # .*", "", usual.text), 16)
        base = Specialisation(tuple(signature), space, key, _problem_size(arrays), guards=counts, revision=revision)
        return _Family(base, untouched, any(module.asserts for module in modules))

    def _first_module(self, named: dict[str, Any]) -> Module:
        """That of the usual configuration, or else of the first that these constants allow."""
        try:
            return generate(self.plan, named, self.choices.usual, True, {})
        except WarpyardError:
            for row in self.choices.rows[:256]:
                try:
                    return generate(self.plan, named, row, True, {})
                except WarpyardError:
                    continue
            raise

    def module(self, specialisation: Specialisation, config: Mapping[str, Any]) -> Module:
        values, general, family = specialisation.payload
        with generated.parsing():  # Another configuration may be compiling meanwhile.
            return generate(self.plan, values, config, general, family.asked)

    def build(self, specialisation: Specialisation, config: Config, target: Target) -> Job:
        module = self.module(specialisation, config)
        values, _, family = specialisation.payload
        if self._checks_examples and (error := broken_guard(self.name, module.required, Scope(arguments=values))):
            raise error
        for argument in specialisation.signature:
            expected = "" if argument.name in family.untouched else argument.access
            if not set(module.access.get(argument.name, "")) <= set(expected):
                message = f"whether {argument.name} is read or written must not depend on one value of a meta symbol"
                raise ApplicationError(self.plan.application.origin.quote(message))
        fit = self.choices.stages is None
        mapped = any(isinstance(slot.param, TensorMap) for slot in module.slots)
        plain = self.module(specialisation, {**config, MAPS: 0}) if mapped and not fit else None
        debug = module.asserts and checks_assertions()
        request = generated.Request(module, target, config, config[WARPS], config[STAGES], fit, plain, debug)
        return generated.job(request)


def _size(named: Mapping[str, Any], parameter: Parameter, dim: int) -> int:
    value = named[parameter.name]
    if value is None or parameter.jagged_dim is None:
        return 0 if value is None else value.shape[dim]
    if dim == parameter.jagged_dim:
        return named[parameter.longest_name]
    return value.shape[dim - 1] if dim else named[parameter.offsets_name].shape[0] - 1


def _description(value: Any) -> Any:
    """Keeps no array alive."""
    return (
        ArraySpec(value.shape, value.dtype, value.strides, value.alignment) if isinstance(value, ArraySpec) else value
    )


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _problem_size(arrays: list[tuple[str, int]]) -> tuple[Expr, ...]:
    """The first array as a matrix, and the last one's elements. Each is rounded up, so that near sizes share wisdom."""
    if not arrays:
        return (expr.wrap(1),)
    (first, rank), (last, _) = arrays[0], arrays[-1]
    rows = expr.product(expr.size(first, dim) for dim in range(rank - 1))
    sizes = (expr.size(first, rank - 1), rows, expr.numel(last))
    return tuple(expr.next_power_of_2(size) * expr.minimum(size, 1) for size in sizes)
