"""The kernel of a Triton function."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

from warpyard.core import ArgumentError, Artifact, UnsupportedError
from warpyard.launcher import Kernel
from warpyard.launcher.frontends import Builds, bind_by_name

from ..backend import private
from . import forms
from .choices import surroundings
from .code import Compiler
from .source import TritonSource


class TritonKernel(Kernel):
    """Called as the function is, less its grid and the parameters that its decorators set.

    A source serves arguments of one form under one set of the compiler's options, so a call first finds its *twin*:
    a copy of this kernel that has that source.
    """

    source: TritonSource

    def __init__(self, function: Any, grid: Any, options: Mapping[str, Any]) -> None:
        self._declaration = declaration = private.declaration_of(function)
        self._compiler, self._grid = Compiler(declaration.function), grid
        supplied = {name for config in declaration.configs for name in config.all_kwargs()}
        supplied |= {name for name, _ in declaration.heuristics}
        declared = declaration.function.signature.parameters
        if starred := [name for name, each in declared.items() if each.kind is each.VAR_POSITIONAL]:
            raise UnsupportedError(f"{declaration.function.__name__} takes *{starred[0]}; take a tuple instead")
        self._names = [name for name in declared if name not in supplied]
        if stray := set(options) - private.OPTIONS - set(self._names):
            raise ArgumentError(f"{min(stray)} is no option of Triton's, nor a parameter that a call may set")
        self._defaults = {
            name: each.default for name, each in declared.items() if each.default is not inspect.Parameter.empty
        }
        self._defaults |= options
        self._compiler_options = {name: value for name, value in options.items() if name in private.OPTIONS}
        self._sources: dict[Hashable, Builds] = {}
        self._surroundings = surroundings(grid)
        self._grid_may_change = self._surroundings != "[]" or bool(getattr(grid, "__closure__", None))
        self._tried: set[Hashable] = set()
        shapes = dict.fromkeys(self._names)
        super().__init__(TritonSource(declaration, self._compiler, grid, shapes, self._compiler_options))

    def _reset(self) -> None:
        super()._reset()
        self._twins: dict[Hashable, Self] = {}

    def twin_for(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], unseen: Mapping[str, Any] | None = None
    ) -> tuple[Self, tuple[Any, ...]]:
        """The twin, and the launcher's arguments. `unseen` are further ones, which the function does not get."""
        options = {name: value for name, value in kwargs.items() if name in private.OPTIONS}
        if options:
            kwargs = {name: value for name, value in kwargs.items() if name not in options or name in self._names}
        given = bind_by_name(self.name, self._names, self._defaults, args, kwargs)
        flat: list[Any] = []
        shapes = tuple([forms.flatten(value, flat) for value in (*given, *(unseen or {}).values())])
        if not (options or unseen or self.options.grid or any(shapes)):
            return self, tuple(flat)
        key = shapes, repr(options), self.options.grid, *(unseen or ())
        if key not in self._twins:
            if key not in self._sources:
                named = dict(zip([*self._names, *(unseen or ())], shapes, strict=True))
                grid, options = self.options.grid or self._grid, self._compiler_options | options
                self._sources[key] = Builds(TritonSource(self._declaration, self._compiler, grid, named, options))
            twin = copy.copy(self)
            twin._builds, twin.source = self._sources[key], self._sources[key].source  # type: ignore[assignment]
            twin.options = dataclasses.replace(self.options, grid=None)  # Scratch memory and clusters follow the grid.
            twin._reset()
            self._twins[key] = twin
        return self._twins[key], tuple(flat)

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if self._grid_may_change and self._surroundings != (now := surroundings(self._grid)):
            self._surroundings = now
            self.forget_choices()
        if kwargs or not self._warm.attempt(args):
            twin, flat = self.twin_for(args, kwargs)
            if not twin._warm.attempt(flat):
                twin._launch_untraced(flat)

    def _launch(self, args: tuple[Any, ...]) -> None:
        declaration = self._declaration
        if not (declaration.configs or declaration.heuristics or callable(self.source.grid)):
            return super()._launch(args)
        call = Kernel.call(self, *args)
        choices = {config: choice for config, (_, _, choice) in call.specialisation.payload.choices.items()}
        if hooks := {config: choice.hook for config, choice in choices.items() if choice.hook}:
            if (problem := (call.tuning_key, call.problem_size)) not in self._tried:  # The tuner copies what they make.
                self._tried.add(problem)
                for hook in hooks.values():
                    hook()
            if chosen := hooks.get(_Flat(self).variant(*args).config):
                chosen()
        super()._launch(args)
        if any(choice.untraced for choice in choices.values()):
            self.forget_choices()  # Such a function may read the arrays, so each launch must ask it again.

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        twin, flat = self.twin_for(args, kwargs)
        return Kernel.call(twin, *flat)

    def offline_call(self, /, *args: Any, **kwargs: Any) -> Any:
        twin, flat = self.twin_for(args, kwargs)
        return Kernel.offline_call(twin, *flat)

    def tune(self, /, *args: Any, **options: Any) -> Any:
        named = {name: options.pop(name) for name in (*self._names, *private.OPTIONS) if name in options}
        twin, flat = self.twin_for(args, named)
        for _, _, choice in Kernel.call(twin, *flat).specialisation.payload.choices.values():
            if choice.hook:
                choice.hook()
        return _Flat(twin).tune(*flat, **options)

    def build(self, /, *args: Any, configs: Iterable[Mapping[str, Any]] | None = None, **kwargs: Any) -> Artifact:
        twin, flat = self.twin_for(args, kwargs)
        for _, _, choice in Kernel.offline_call(twin, *flat).specialisation.payload.choices.values():
            if choice.untraced:
                raise UnsupportedError(
                    f"{choice.untraced[0]}\nAn artifact cannot hold that, so {self.name} can only be launched. Use "
                    "+ - * // %, comparisons, min, max and triton.cdiv, or compute the value outside and pass it"
                )
        return _Flat(twin).build(*flat, configs=configs)

    def clear(self) -> None:
        for builds in self._sources.values():
            builds.clear()
        super().clear()


class _Flat(Kernel):
    """A twin as a plain kernel, which takes the launcher's arguments."""

    def __init__(self, twin: TritonKernel) -> None:
        vars(self).update(vars(twin))
