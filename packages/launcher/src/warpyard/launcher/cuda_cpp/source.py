"""CUDA C++ as a source of variants."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from warpyard.core import (
    Argument,
    ArgumentError,
    ArraySpec,
    CompileError,
    Config,
    Expr,
    ExpressionError,
    Guard,
    Launch,
    Param,
    Pointer,
    Scalar,
    Scope,
    Struct,
    Target,
    WarpyardError,
    expr,
)
from warpyard.core.recipe import expressions

from .. import devices, settings
from ..arrays import is_array, view_of
from ..building.source import Job, Source, Specialisation
from ..launching import binding
from . import constants, includes
from .compilation import Compilation, flags_and_macros, instantiation
from .declarations import scan
from .definition import Definition, with_names
from .includes import KernelSource, Unit
from .signature import CType

if TYPE_CHECKING:
    from ..wisdom import WisdomSettings

MAX_PROBES = 4
"""How many configurations are asked for the parameter types, should the default not compile."""


@dataclass(frozen=True)
class Instance:
    """A definition whose arguments have their names, and whose compile-time expressions hold only tunables."""

    definition: Definition
    types: tuple[CType, ...]


class CudaSource(Source):
    frontend = "cuda"
    wisdom_rules = "volume"

    def __init__(self, define: Callable[[], Definition], wisdom_settings: WisdomSettings | None = None) -> None:
        self._define = define
        self.wisdom_settings = wisdom_settings
        self.reload()

    def reload(self) -> None:
        """Reads the files. They are not looked at again, so edits and a change of directory cannot mix versions."""
        self.definition = definition = self._define()
        self.name = definition.name.rpartition("::")[2]
        self.always_binds = bool(definition.processors)
        flags = [str(node.value) for node in definition.flags if node.is_constant]
        self._source = definition.source
        if definition.unit is None:
            self._source = definition.source.read(includes.split_include_flags(flags)[0])
        self._declaration = scan(self._source.content or "", self._source.file_name).find(definition.name)
        if self._declaration is not None:
            self.parameters = [entry.name or f"arg{at}" for at, entry in enumerate(self._declaration.parameters)]
        self._units: dict[Any, Unit] = {}
        self._specialisations: dict[Any, Specialisation] = {}
        unit = self._unit(flags, [str(node.value) for node in definition.defines.values() if node.is_constant])
        self.definition = constants.bind_to_source(definition, unit)

    @staticmethod
    def default_target() -> Target:
        return settings.target() or devices.named().target

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """The count is checked later, against the compiler's: macros may hide parameters from the scanner."""
        values = list(super().bind(args, kwargs) if kwargs else args)
        for processor in self.definition.processors:
            processor(values, lambda node: self._evaluate(expr.wrap(node), values))
        return tuple(values)

    def _evaluate(self, node: Expr, values: Sequence[Any]) -> Any:
        known = self.parameters or ()
        names = [known[at] if at < len(known) else f"arg{at}" for at in range(len(values))]
        plain = [view_of(value) if is_array(value) else binding.plain(value) for value in values]
        return with_names(node, self.name, names).evaluate(Scope(arguments=dict(zip(names, plain, strict=True))))

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        deduced = tuple(self._deduced(values))
        fixed = {
            leaf: self._fixed_value(leaf, values, target)
            for node in self.definition.compile_time()
            for leaf in node.leaves()
            if leaf.operator != "parameter"
        }
        key = (target, deduced, repr(fixed))
        if key not in self._specialisations:
            self._specialisations[key] = self._specialise(key, deduced, fixed, target)
        return self._specialisations[key]

    def _deduced(self, values: Sequence[Any]) -> Iterator[str]:
        """Type parameters that were left out, from the arrays passed for `T *`."""
        if self._declaration is None:
            return
        for wanted in self._declaration.template[len(self.definition.template_args) :]:
            pairs = zip(self._declaration.parameters, values, strict=False)
            arrays = [
                value for entry, value in pairs if entry.words == (wanted.name, "*") and isinstance(value, ArraySpec)
            ]
            if not arrays or arrays[0].dtype.c_name is None:
                return
            yield arrays[0].dtype.c_name

    def _fixed_value(self, leaf: Expr, values: Sequence[Any], target: Target) -> Any:
        if leaf.operator == "problem_size":
            return self._evaluate(self.definition.problem_size[leaf.operands[0]], values)
        if leaf.operator != "device_attribute":
            return self._evaluate(leaf, values)
        device = devices.at_hand(target)
        return (device if device.target.capability == target.capability else target).attributes[leaf.operands[0]]

    def _specialise(
        self, key: Any, deduced: Sequence[str], fixed: Mapping[Expr, Any], target: Target
    ) -> Specialisation:
        def fix(node: Expr) -> Expr:
            return node.substitute(lambda leaf: fixed.get(leaf, leaf))

        definition = dataclasses.replace(
            self.definition,
            template_args=(*map(fix, self.definition.template_args), *map(expr.wrap, deduced)),
            defines={name: fix(node) for name, node in self.definition.defines.items()},
            flags=tuple(map(fix, self.definition.flags)),
            constants={name: fix(node) for name, node in self.definition.constants.items()},
        )
        definition, probed, types = self._probe(definition, target)
        names = list(self.parameters or ())
        if len(names) != len(types) or len(set(names)) != len(names):
            names = [f"arg{at}" for at in range(len(types))]
        definition = definition.named(names)
        self._check_uses(definition, dict(zip(names, types, strict=True)))
        lengths = [definition.buffers.get(name) for name in names]
        guards = list(itertools.chain.from_iterable(map(CType.guards, types, names, lengths)))
        guards += [Guard(rule, f"its restriction {rule} does not hold") for rule in definition.conditions]
        for leaf, value in fixed.items():
            node = definition.problem_size[leaf.operands[0]] if leaf.operator == "problem_size" else leaf
            node = with_names(node, self.name, names)
            guards.append(Guard(node == value, f"it was compiled for {node} = {value!r}"))
        return Specialisation(
            tuple(map(CType.argument, types, names, lengths)),
            definition.space,
            definition.tuning_key,
            definition.problem_size,
            key,
            tuple(guards),
            revision=probed.key[:16],
            payload=Instance(definition, types),
        )

    def _check_uses(self, definition: Definition, types: Mapping[str, CType]) -> None:
        for name, length in definition.buffers.items():
            if not types[name].is_pointer:
                raise ArgumentError(f"{self.name}: {name} is given a length, but is no pointer: {types[name].spelling}")
            if length.parameters():
                raise ExpressionError(f"{self.name}: the length of {name}, {length}, cannot use a tunable")
        sizes = (definition.problem_size, definition.block, definition.grid, definition.cluster, definition.shared)
        for node in expressions((sizes, definition.conditions, tuple(definition.buffers.values()))):
            for name in (leaf.operands[0] for leaf in node.leaves() if leaf.operator == "argument"):
                if types[name].is_pointer or types[name].scalar is None:
                    raise ExpressionError(f"{self.name}: {node} needs a number, but {name} is a {types[name].spelling}")

    def _probe(self, definition: Definition, target: Target) -> tuple[Definition, Compilation, tuple[CType, ...]]:
        configs = itertools.chain([definition.space.default_config()], definition.space.configs(target.attributes))
        errors: list[WarpyardError] = []
        tried = set()
        for config in itertools.islice(configs, MAX_PROBES + 1):
            try:
                compilation = self.compilation(definition, config, target)
                if compilation.key not in tried:
                    tried.add(compilation.key)
                    return definition, compilation, compilation.types()
            except (CompileError, ExpressionError) as error:
                if mended := constants.with_missing_macros(definition, str(error)):
                    return self._probe(mended, target)
                errors.append(error)
        raise errors[0]

    def compilation(self, definition: Definition, config: Config, target: Target) -> Compilation:
        scope = Scope(config)
        flags, macros = flags_and_macros(definition, scope)
        unit, macros = constants.apply(definition, scope, self._unit(flags, list(macros.values())), macros)
        rest = includes.split_include_flags(flags)[2]
        return Compilation(unit, instantiation(definition, scope), tuple(rest), macros, target)

    def _unit(self, flags: Sequence[str], macros: Sequence[str]) -> Unit:
        if self.definition.unit is not None:
            return self.definition.unit
        directories, first, rest = includes.split_include_flags(flags)
        values = [*macros, *(flag.partition("=")[2] for flag in rest if flag.startswith("-D"))]
        named = tuple(value for value in values if value.startswith(('"', "<")))
        key = (tuple(directories), tuple(first), named)
        if key not in self._units:
            headers = [*map(KernelSource, first), *self.definition.headers]
            self._units[key] = includes.gather(self._source, headers, directories, named)
        return self._units[key]

    def build(self, specialisation: Specialisation, config: Config, target: Target) -> Job:
        definition, types = specialisation.payload.definition, specialisation.payload.types

        def bound(sizes: Sequence[Expr] | None) -> Any:
            return sizes and tuple(size.bind(config) for size in sizes)

        sizes = bound(definition.grid), bound(definition.block), bound(definition.cluster)
        launch = Launch(*sizes, definition.shared.bind(config), params=tuple(map(_param, specialisation.signature)))
        compilation = self.compilation(definition, config, target)
        return Job(f"{compilation.key} {types} {launch}", partial(compilation.variant, types, config, launch))


def _param(argument: Argument) -> Param:
    if argument.kind == "scalar":
        return Scalar(str(argument.dtype), expr.argument(argument.name))
    return Pointer(argument.name) if argument.kind == "array" else Struct(argument.name)
