"""A Triton function as the launcher's `Source`, for arguments of one form."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpyard.core import (
    DTYPES,
    Argument,
    ArgumentError,
    ArraySpec,
    Config,
    Expr,
    Guard,
    Param,
    Pointer,
    Scalar,
    Space,
    Target,
    TensorMap,
    Variant,
    WarpyardError,
    expr,
)
from warpyard.launcher import Source, Specialisation

from ..backend import private
from ..backend.recipe import launch_of
from ..backend.versions import checks_assertions, debugs
from ..dtype import ELEMENT_NAMES, signature_name
from . import forms
from .choices import Choice, Chooser, label_of, surroundings
from .code import Code, Compiler, Request
from .forms import Form

MAX_SWITCHES = 3
"""An artifact's general variants cover both values of this many heuristics."""


@dataclass(frozen=True)
class Leaf:
    """One of the launcher's arguments."""

    name: str
    form: Form
    path: tuple[int, ...]
    parameter: private.Parameter


@dataclass
class Payload:
    chooser: Chooser
    general: bool
    choices: dict[Config, tuple[Any, Choice, Choice]]
    """For each configuration: Triton's, what the pruning says of it, and all that follows from it."""


class TritonSource(Source):
    frontend = "arrange"
    tunes_on_first_call = True

    def __init__(
        self,
        declaration: private.Declaration,
        compiler: Compiler,
        grid: Any,
        shapes: Mapping[str, Form],
        options: Mapping[str, Any],
    ) -> None:
        """`shapes` has the form of each argument of a call. Those that are no parameter only make memory reachable."""
        self.declaration, self.compiler, self.grid, self.shapes = declaration, compiler, grid, shapes
        self.options, self.name = options, declaration.function.__name__
        self.skips_failures = len(declaration.configs) > 1
        places = {each.name: (at, each) for at, each in enumerate(declaration.parameters)}
        self.leaves = []
        for name, form in shapes.items():
            at, parameter = places.get(name, (-1, private.Parameter(name, False, False, "", False, False)))
            self.leaves += [Leaf(*leaf, parameter) for leaf in forms.leaves(name, form, (at,))]
        self.parameters = [leaf.name for leaf in self.leaves]
        if len(set(self.parameters)) < len(self.parameters):
            raise ArgumentError(f"{self.name}: the elements of a tuple are named NAME_0 and so on, as a parameter is")
        self._formulas: dict[Hashable, dict[Hashable, Any]] = {}

    def _argument(self, leaf: Leaf, value: Any) -> Argument:
        if isinstance(value, ArraySpec) and not leaf.parameter.constexpr:
            access: Any = "r" if leaf.parameter.read_only else "rw"
            rank = value.ndim if isinstance(leaf.form, forms.Descriptor) else None
            return Argument(leaf.name, "array", value.dtype.name, rank, access, contiguous=False)
        if leaf.parameter.constexpr or isinstance(leaf.form, forms.Constant) or not isinstance(value, int | float):
            return Argument(leaf.name, "constant")
        return Argument(leaf.name, "scalar", _scalar_type(value, leaf.parameter.annotation))

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        named = dict(zip(self.parameters or (), values, strict=True))
        signature = tuple(self._argument(leaf, named[leaf.name]) for leaf in self.leaves)
        kinds = [each.dtype or repr(named[each.name]) for each in signature]
        revision = private.identity_of(self.declaration.function)
        arrays = [(each.ndim, type(getattr(each, "owner", None))) for each in values if isinstance(each, ArraySpec)]
        family = (*kinds, *arrays, surroundings(self.grid), target)
        variable = {each.name for each in signature if each.kind == "scalar"}
        formulas = self._formulas.setdefault(family, {})
        chooser = Chooser(self.declaration, self.grid, self.shapes, named, variable, self.options, formulas)
        configs = chooser.configs()
        labels = [{} if config is None else label_of(config) for config, _ in configs]
        names = list(dict.fromkeys(itertools.chain(*labels)))
        choices: dict[Config, tuple[Any, Choice, Choice]] = {}
        for label, (config, start) in zip(labels, configs, strict=True):
            row = Config({name: label.get(name) for name in names})
            choices.setdefault(row, (config, start, chooser.settle(config, start)))
        space = Space()
        if names:
            space.tune_together(names, [list(row.values()) for row in choices])
        settled = [choice for _, _, choice in choices.values()]
        promises = () if general else [_promises(leaf, named[leaf.name]) for leaf in self.leaves]
        exact = repr(values) if any(choice.untraced for choice in settled) else ""
        key = family, general, revision, checks_assertions(), debugs(), repr((promises, settled)), exact
        forms_and_options = f"{list(self.shapes.values())} {sorted(self.options.items())}"
        tuning_key = f"{Path(self.compiler.origin.file).stem}.{self.name}<{','.join(map(str, kinds)):.120}>"
        return Specialisation(
            signature,
            space,
            tuning_key + _digest(f"{kinds} {forms_and_options}", 6),
            self._problem_size(signature),
            key,
            revision=_digest(revision, 16),
            payload=Payload(chooser, general, choices),
        )

    def _problem_size(self, signature: Sequence[Argument]) -> Any:
        """The integers among the autotuner's keys; without one, the size of the first array."""
        keys = [each.name for each in signature if each.name in self.declaration.keys and "int" in (each.dtype or "")]
        sizes = [
            expr.maximum(expr.argument(each.name), 1)
            for each in signature
            if each.name in keys and each.kind == "scalar"
        ]
        sizes = sizes or [expr.maximum(expr.numel(each.name), 1) for each in signature if each.kind == "array"][:1]
        return [*sizes[:2], expr.product(sizes[2:])]

    def build(self, specialisation: Specialisation, config: Config, target: Target) -> list[Variant]:
        payload: Payload = specialisation.payload
        if config not in payload.choices:
            raise ArgumentError(f"({config}) is not a configuration of {self.name} for these arguments")
        theirs, start, choice = payload.choices[config]
        variants = [self.variant(specialisation, choice, config, target)[0]]
        switches = choice.switches[:MAX_SWITCHES] if payload.general else []
        for answers in itertools.product((False, True), repeat=len(switches)):
            if (forced := dict(zip(switches, answers, strict=True))).items() <= choice.values.items():
                continue
            try:
                other = payload.chooser.settle(theirs, start, forced)
                variants.append(self.variant(specialisation, other, config, target)[0])
            except WarpyardError:  # The function may be written for only some of the combinations.
                continue
        return variants

    def variant(
        self, specialisation: Specialisation, choice: Choice, config: Config, target: Target
    ) -> tuple[Variant, Code]:
        payload: Payload = specialisation.payload
        values, request = payload.chooser.values, Request(options=self._options(choice))
        arguments = {each.name: each for each in specialisation.signature}
        guards, params = list(choice.guards), list[Param]()
        by_name = {leaf.name: leaf for leaf in self.leaves}

        def declare(name: str, form: Form) -> str:
            """The type of one leaf."""
            leaf, value, argument = by_name[name], values[name], arguments[name]
            is_one, is_multiple = (False, False) if payload.general else _promises(leaf, value)
            if argument.kind == "constant" or is_one:
                request.constants[leaf.path] = forms.restored(value, form)
                guards.append(_pinned(expr.argument(name), value))
                return "constexpr"
            if isinstance(form, forms.Descriptor):
                block = choice.blocks.get(name, form.block_shape)
                guards.append(Guard(expr.stride(name, -1) == 1, f"the rows of {name} must be contiguous"))
                guards.append(Guard(expr.alignment(name) >= 16, f"{name} must be aligned to 16 bytes"))
                params.append(_tensor_map(name, value, block, form.padding))
                return f"tensordesc<{signature_name(value.dtype)}{list(block)}>"
            if is_multiple:
                request.multiples[leaf.path] = 16
                what = expr.alignment(name) if argument.kind == "array" else expr.argument(name)
                guards.append(Guard(what % 16 == 0, f"{what} is a multiple of 16"))
            params.append(
                Pointer(name) if argument.kind == "array" else Scalar(str(argument.dtype), expr.argument(name))
            )
            if isinstance(form, forms.Retyped):
                return form.pointer_type
            pointer = "*k" if leaf.parameter.read_only else "*"
            return leaf.parameter.annotation or pointer * (argument.kind == "array") + signature_name(
                DTYPES[str(argument.dtype)]
            )

        declared = self.declaration.function.signature.parameters
        for at, parameter in enumerate(self.declaration.parameters):
            name = parameter.name
            if name in self.shapes and not (parameter.constexpr and isinstance(self.shapes[name], forms.Group)):
                request.types[name] = forms.assemble(name, self.shapes[name], declare)
                continue
            if name in self.shapes:
                value = forms.assemble(name, self.shapes[name], lambda each, form: forms.restored(values[each], form))
                guards += [_pinned(expr.argument(e.name), values[e.name]) for e in self.leaves if e.path[0] == at]
            elif (value := choice.values.get(name, declared[name].default)) is inspect.Parameter.empty:
                raise ArgumentError(f"{self.name}: the configuration ({config}) has no {name}")
            if parameter.constexpr or not isinstance(value, int | float):
                request.types[name], request.constants[at,] = "constexpr", value
            else:
                params.append(Scalar(_scalar_type(value, parameter.annotation), expr.wrap(value)))
                request.types[name] = signature_name(DTYPES[_scalar_type(value, parameter.annotation)])
        if choice.untraced:
            guards += _exactly(values)
        code = self.compiler.compile(request, target)
        launch = launch_of(choice.grid, params, code.facts, private.DESCRIPTOR_FLAGS)
        return dataclasses.replace(code.variant, config=config, launch=launch, guards=tuple(guards)), code

    def _options(self, choice: Choice) -> dict[str, Any]:
        names = {each.name for each in self.declaration.parameters}
        if stray := set(choice.values) - names - private.OPTIONS:
            raise ArgumentError(f"{self.name} has no parameter {min(stray)}, which its decorators set")
        given = self.declaration.options | {**self.options, **choice.values}
        options = {name: value for name, value in given.items() if name in private.OPTIONS and value is not None}
        if not options.get("debug"):  # The checker wants the kernel's own assertions, and lets integers wrap.
            options = {"sanitize_overflow": debugs(), **options, "debug": checks_assertions()}
        return options


def _scalar_type(value: float, annotation: str) -> str:
    if annotation:
        return "uint64" if annotation.startswith("*") else ELEMENT_NAMES[annotation]
    if isinstance(value, bool | float):
        return "bool" if isinstance(value, bool) else "float32"
    return "int32" if -(2**31) <= value < 2**31 else "int64" if value < 2**63 else "uint64"


def _promises(leaf: Leaf, value: Any) -> tuple[bool, bool]:
    """As Triton would specialise: whether the value is 1, and whether it or its address is a multiple of 16."""
    parameter, number = leaf.parameter, value.address if isinstance(value, ArraySpec) else value
    if type(number) is not int or parameter.annotation == "u1" or parameter.annotation.startswith(("fp", "bf")):
        return False, False
    is_one = parameter.specialises and not parameter.annotation and number is value and value == 1
    return is_one, parameter.specialises_alignment and number % 16 == 0


def _pinned(what: Expr, value: Any) -> Guard:
    same = what != what if isinstance(value, float) and math.isnan(value) else what == value
    return Guard(same, f"{what} is compiled in as {value!r}")


def _exactly(values: Mapping[str, Any]) -> Iterator[Guard]:
    """What an untraceable function gave is known to be right only for the same numbers and shapes."""
    for name, value in values.items():
        if isinstance(value, ArraySpec):
            yield from (_pinned(expr.size(name, at), size) for at, size in enumerate(value.shape))
        elif isinstance(value, int):
            yield _pinned(expr.argument(name), value)


def _tensor_map(name: str, array: ArraySpec, block: Sequence[int], padding: str) -> TensorMap:
    axes = range(array.ndim)[::-1]
    sizes = tuple(expr.size(name, at) for at in axes)
    strides = tuple(expr.stride(name, at) * array.dtype.itemsize for at in axes[1:])
    return TensorMap(name, array.dtype.name, sizes, strides, tuple(block)[::-1], nan_fill=padding == "nan")


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:length]
