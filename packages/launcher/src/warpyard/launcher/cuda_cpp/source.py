"""CUDA C++ as a source of variants."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from ..building.source import Job, Source, Specialisation, bind_by_name
from ..launching import binding
from . import constants, includes, overloads
from .compilation import Compilation, NameNotUsable, flags_and_macros, instantiation
from .definition import DEDUCED, Definition, with_names
from .signature import CType

if TYPE_CHECKING:
    from ..wisdom import WisdomSettings

MAX_PROBES = 4
"""How many configurations are asked for the parameter types, should the default not compile."""

_TORCH_TYPES = {"float16": "c10::Half", "bfloat16": "c10::BFloat16", "int64": "long"}


@dataclass(frozen=True)
class Instance:
    """A definition whose arguments have their names, and whose compile-time expressions hold only tunables."""

    definition: Definition
    types: tuple[CType, ...]


class CudaSource(Source):
    frontend = "cuda"
    wisdom_rules = "volume"

    def __init__(
        self,
        define: Callable[[], Definition],
        wisdom_settings: WisdomSettings | None = None,
        directives: Sequence[str] | None = None,
    ) -> None:
        """With `directives`, even with none, the kernel is described by its pragmas and then by those."""
        self._define, self._directives = define, directives
        self.wisdom_settings = wisdom_settings
        self.reload()

    def reload(self) -> None:
        """Reads the files. They are not looked at again, so edits and a change of directory cannot mix versions."""
        bare = self._define()
        self._files = includes.Files(bare.source, bare.headers, bare.unit, _constant_texts(bare.flags))
        unit = self._files.as_saved(_constant_texts(bare.flags), _constant_texts(bare.defines.values()))
        found = overloads.definitions_of(bare, unit, self._directives)
        self._overloads = [constants.bind_to_source(definition, unit) for definition in found]
        self.definition = self._overloads[0]
        self.name = self.definition.name.rpartition("::")[2]
        self.always_binds = bool(self.definition.processors)
        self.typed_scalars = len(found) > 1
        is_agreed = all(definition.parameters == self.definition.parameters for definition in found)
        self.parameters = self.definition.parameters if is_agreed else None
        self._type_names = _TORCH_TYPES if unit.libraries.is_extension else {}
        self._specialisations: dict[Any, Specialisation | WarpyardError] = {}

    @staticmethod
    def default_target() -> Target:
        return settings.target() or devices.named().target

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """The count is checked later, against the compiler's: macros may hide parameters from the scanner."""
        values = list(self._by_position(args, kwargs) if kwargs else args)
        for processor in self.definition.processors:
            processor(values, lambda node: self._evaluate(self.definition, expr.wrap(node), values))
        return tuple(values)

    def _by_position(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        for definition in self._overloads if self.parameters is None else ():
            if definition.parameters and set(definition.parameters[len(args) :]) == set(kwargs):
                return bind_by_name(self.name, definition.parameters, {}, args, kwargs)
        return super().bind(args, kwargs)

    def _evaluate(self, definition: Definition, node: Expr, values: Sequence[Any]) -> Any:
        known = definition.parameters or ()
        names = [known[at] if at < len(known) else f"arg{at}" for at in range(len(values))]
        plain = [view_of(value) if is_array(value) else binding.plain(value) for value in values]
        return with_names(node, self.name, names).evaluate(Scope(arguments=dict(zip(names, plain, strict=True))))

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        if len(self._overloads) == 1:
            return self._specialisation(self.definition, values, target)
        viable, errors = [], []
        for definition in self._overloads:
            try:
                viable.append(self._specialisation(definition, values, target))
            except WarpyardError as error:  # It may stand in a branch of an #if that is not taken.
                errors.append(error)
                if isinstance(error, CompileError) and not isinstance(error, NameNotUsable):
                    break
        if viable:
            return overloads.choose(self.name, viable, values)
        if not isinstance(errors[0], NameNotUsable):
            raise errors[0]
        return self._specialisation(dataclasses.replace(self.definition, is_overloaded=False), values, target)

    def _specialisation(self, definition: Definition, values: Sequence[Any], target: Target) -> Specialisation:
        template_args = tuple(self._template_args(definition, values))
        fixed = {
            leaf: self._fixed_value(definition, leaf, values, target)
            for node in definition.compile_time()
            for leaf in node.leaves()
            if leaf.operator != "parameter"
        }
        key = (target, repr(template_args), repr(fixed), definition.is_overloaded and definition.declaration)
        if key not in self._specialisations:
            try:
                self._specialisations[key] = self._specialise(definition, key, template_args, fixed, target)
            except NameNotUsable as error:
                self._specialisations[key] = error
        if isinstance(found := self._specialisations[key], WarpyardError):
            raise found
        return found

    def _template_args(self, definition: Definition, values: Sequence[Any]) -> Iterator[Expr]:
        """With the type parameters that were left out, as far as the arrays tell them."""
        declaration, given = definition.declaration, definition.template_args
        for wanted, node in itertools.zip_longest(declaration.template if declaration else (), given):
            if declaration is None or wanted is None or (node is not None and node is not DEDUCED):
                yield node
                continue
            arrays = [values[at] for at in declaration.holders(wanted.name) if at < len(values)]
            element = next((value.dtype for value in arrays if isinstance(value, ArraySpec)), None)
            if element is not None and element.c_name is not None:
                yield expr.wrap(self._type_names.get(element.name, element.c_name))
            elif node is DEDUCED:
                raise ArgumentError(
                    f"{self.name}: template parameter {wanted.name} has no value; pass a template argument, or an array"
                )
            else:
                return

    def _fixed_value(self, definition: Definition, leaf: Expr, values: Sequence[Any], target: Target) -> Any:
        if leaf.operator == "problem_size":
            return self._evaluate(definition, definition.problem_size[leaf.operands[0]], values)
        if leaf.operator != "device_attribute":
            return self._evaluate(definition, leaf, values)
        device = devices.at_hand(target)
        return (device if device.target.capability == target.capability else target).attributes[leaf.operands[0]]

    def _specialise(
        self, given: Definition, key: Any, template_args: Sequence[Expr], fixed: Mapping[Expr, Any], target: Target
    ) -> Specialisation:
        def fix(node: Expr) -> Expr:
            return node.substitute(lambda leaf: fixed.get(leaf, leaf))

        definition = dataclasses.replace(
            given,
            template_args=tuple(map(fix, template_args)),
            defines={name: fix(node) for name, node in given.defines.items()},
            flags=tuple(map(fix, given.flags)),
            constants={name: fix(node) for name, node in given.constants.items()},
        )
        definition, probed, types = self._probe(definition, target)
        names = list(definition.parameters or ())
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
                    compilation, types = compilation.settled()
                    return dataclasses.replace(definition, compiler=compilation.compiler), compilation, types
            except (CompileError, ExpressionError) as error:
                errors.append(error)
                is_slow_repeat = "with nvcc" in str(error) and str(error) in map(str, errors[:-1])
                if is_slow_repeat or re.search("No such file|open source file", str(error)):
                    break
        # A function of the host may have the kernel's name.
        if isinstance(errors[0], NameNotUsable) and definition.declaration and not definition.is_overloaded:
            with contextlib.suppress(NameNotUsable):
                return self._probe(dataclasses.replace(definition, is_overloaded=True), target)
        raise errors[0]

    def compilation(self, definition: Definition, config: Config, target: Target) -> Compilation:
        scope = Scope(config)
        flags, macros = flags_and_macros(definition, scope)
        unit, macros = constants.apply(definition, scope, self._files.unit(flags, list(macros.values())), macros)
        rest = includes.split_include_flags(flags)[2]
        alias = definition.declaration.alias if definition.declaration and definition.is_overloaded else ""
        kernel, spare = instantiation(definition, scope), constants.spare_tunables(definition, config)
        return Compilation(unit, kernel, tuple(rest), macros, target, definition.compiler, alias, spare)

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


def _constant_texts(nodes: Iterable[Expr]) -> list[str]:
    return [str(node.value) for node in nodes if node.is_constant]
