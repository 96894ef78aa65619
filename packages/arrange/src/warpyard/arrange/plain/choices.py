"""What a kernel's decorators and its grid function make of one call: configurations, heuristics' values and grids."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from warpyard.core import ArgumentError, ArraySpec, Expr, Guard, Scope, WarpyardError, expr
from warpyard.launcher.frontends import instance_of

from ..backend.lines import Origin
from ..backend.private import Declaration
from ..compiler.functions import closure_of
from . import forms, tracing
from .forms import Form
from .tracing import UNTRACEABLE, Decisions


@dataclass
class Choice:
    """One configuration, for one call."""

    values: dict[str, Any] = field(default_factory=dict)
    """The parameters and options that the configuration and the heuristics set."""
    guards: list[Guard] = field(default_factory=list)
    grid: tuple[Any, ...] = ()
    blocks: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The block shapes that the configuration's `pre_hook` gives to descriptors."""
    hook: Callable[[], None] | None = field(default=None, repr=False)
    """A `pre_hook` that does more than that, and so must run before each launch."""
    untraced: list[str] = field(default_factory=list, repr=False)
    """The user's functions that no expression stands for."""
    switches: list[str] = field(default_factory=list, repr=False)
    """The heuristics that are true or false by the sizes."""


def label_of(config: Any) -> dict[str, Any]:
    """A `triton.Config` as values that a tuning space can hold."""
    return {name: forms.constant(value).label for name, value in config.all_kwargs().items()}


def surroundings(grid: Any) -> str:
    """The numbers and shapes that a grid function takes from outside, which may change between calls."""
    if not inspect.isfunction(grid):
        return "[]"
    names = grid.__code__.co_names
    outside = [*map(grid.__globals__.get, names), *closure_of(grid).values()]
    outside += [getattr(each, "__dict__", {}).get(name) for each in outside for name in names]
    found = (getattr(each, "shape", each) for each in outside)
    return repr([each for each in found if isinstance(each, int | float | tuple | list | dict)])


class Chooser:
    """For one call. `formulas` is kept between calls with the same element types and constants."""

    def __init__(
        self,
        declaration: Declaration,
        grid: Any,
        shapes: Mapping[str, Form],
        values: Mapping[str, Any],
        variable: set[str],
        fixed: Mapping[str, Any],
        formulas: dict[Hashable, Any],
    ) -> None:
        """`variable` names the scalars that are not compiled in, and `fixed` has the compiler's options."""
        self.declaration, self.grid, self.shapes, self.values = declaration, grid, shapes, values
        self.variable, self.fixed, self.formulas = variable, fixed, formulas
        self.scope = Scope(arguments=values)

    def _meta(self, decisions: Decisions | None, chosen: Mapping[str, Any], real: bool = False) -> dict[str, Any]:
        """The arguments by name: as stand-ins under `decisions`, else as numbers, and if `real` the caller's arrays."""

        def leaf(name: str, form: Form) -> Any:
            value = self.values[name]
            if isinstance(value, ArraySpec):
                owner = getattr(value, "owner", None)
                theirs = instance_of(owner, "torch", "Tensor") or instance_of(owner, "numpy", "ndarray")
                own = real and theirs and not isinstance(form, forms.Descriptor)
                value = owner if own else tracing.Tensor(name, value, decisions)
            elif name in self.variable and decisions is not None:
                node = expr.argument(name)
                value = tracing.Traced(node != 0 if isinstance(value, bool) else node, decisions, type(value))
            return forms.restored(value, form)

        return {name: forms.assemble(name, form, leaf) for name, form in self.shapes.items()} | {**self.fixed, **chosen}

    def _apply(self, function: Callable[[Any], Any], what: str, user: Any, choice: Choice) -> tuple[Any, Any]:
        """The function's value for these arguments, and a formula for all arguments if it has one."""
        key = what, repr([forms.constant(value) for value in choice.values.values()]), repr(choice.blocks)
        if key in self.formulas and self.formulas[key] is not UNTRACEABLE:
            try:
                return tracing.evaluate(self.formulas[key], self.scope), self.formulas[key]
            except WarpyardError:
                pass  # The function itself says what is wrong.

        def meta(decisions: Decisions | None, real: bool = False) -> dict[str, Any]:
            found = self._meta(decisions, choice.values, real)
            for name, block_shape in choice.blocks.items():
                found[name].block_shape = list(block_shape)
            return found

        try:
            value = function(meta(None, real=True))
        except Exception as error:
            raise ArgumentError(_quote(user, f"{what} raised {type(error).__name__}: {error}")) from error
        value = tuple(value) if isinstance(value, list | tuple) else value
        if key not in self.formulas:
            formula = tracing.trace(lambda decisions: function(meta(decisions)))
            self.formulas[key] = formula if _agrees(formula, value, self.scope) else UNTRACEABLE
        if self.formulas[key] is UNTRACEABLE:
            choice.untraced.append(_quote(user, f"{what} is more than arithmetic on the arguments and their shapes"))
        return value, self.formulas[key]

    def _heuristics(self, choice: Choice, chosen: slice, forced: Mapping[str, bool]) -> None:
        for name, function in self.declaration.heuristics[chosen]:
            value, formula = self._apply(function, f"the heuristic for {name}", function, choice)
            if isinstance(value, ArraySpec | tracing.Tensor) or hasattr(value, "data_ptr"):
                raise ArgumentError(_quote(function, f"the heuristic for {name} gives a tensor; pass it in the call"))
            if isinstance(formula, Expr | tuple):
                choice.switches += [name] * isinstance(value, bool)
                value = {name: value, **forced}[name]
                pairs = zip(formula, value, strict=True) if isinstance(formula, tuple) else [(formula, value)]
                message = f"it was built for {name}={value!r}, which its heuristic does not give here"
                choice.guards += [Guard(part == own, message) for part, own in pairs if isinstance(part, Expr)]
            choice.values[name] = value

    def configs(self) -> list[tuple[Any, Choice]]:
        """Those that the autotuner's pruning keeps, each with what that depends on. `None` stands for no autotuner."""
        declared, prune = self.declaration.configs, self.declaration.prune
        if prune is None or len(declared) < 2:
            return [(config, Choice()) for config in declared or [None]]
        outer, kept = Choice(), list[Any]()
        self._heuristics(outer, slice(self.declaration.before_tuning), {})
        positional = {each.name for each in self.declaration.parameters if not each.constexpr}

        def keeps(meta: dict[str, Any]) -> list[bool]:
            named = {name: value for name, value in meta.items() if name not in positional}
            kept[:] = prune(list(declared), meta, **named)
            if any(all(config is not each for each in declared) for config in kept):
                return [UNTRACEABLE]
            return [any(config is each for each in kept) for config in declared]

        flags, formula = self._apply(keeps, "early_config_prune", prune, outer)
        if formula is UNTRACEABLE:  # It may have made configurations of its own.
            keeps(self._meta(None, outer.values, real=True))
            found = [(config, Choice(untraced=list(outer.untraced))) for config in kept]
        else:
            message = "early_config_prune drops this configuration"
            found = [
                (config, Choice(guards=[Guard(condition, message)] if isinstance(condition, Expr) else []))
                for config, flag, condition in zip(declared, flags, formula, strict=True)
                if flag
            ]
        if not found:
            raise ArgumentError(_quote(prune, "early_config_prune leaves no configuration"))
        return found

    def settle(self, config: Any, start: Choice, forced: Mapping[str, bool] | None = None) -> Choice:
        """`forced` overrides heuristics, for the variants that serve other arguments."""
        choice, outside = (
            Choice(guards=list(start.guards), untraced=list(start.untraced)),
            self.declaration.before_tuning,
        )
        self._heuristics(choice, slice(outside), forced or {})
        if config is not None:
            choice.values |= config.all_kwargs()
            if config.pre_hook is not None:
                self._hook(config.pre_hook, choice)
        self._heuristics(choice, slice(outside, None), forced or {})
        grid = self.grid
        if callable(grid):
            value, formula = self._apply(grid, "the grid function", grid, choice)
            grid = value if formula is UNTRACEABLE else formula
        if not isinstance(grid, Sequence) or not 1 <= len(grid) <= 3:
            raise ArgumentError(_quote(self.grid, f"a grid is a tuple of one to three sizes, not {grid!r}"))
        choice.grid = tuple(map(expr.wrap, grid))
        return choice

    def _hook(self, hook: Callable[[Any], None], choice: Choice) -> None:
        described = [name for name, form in self.shapes.items() if isinstance(form, forms.Descriptor)]
        meta, chosen = self._meta(None, choice.values), dict(choice.values)
        try:
            hook(meta)
        except Exception:  # It needs the arrays themselves, as one that zeroes an output does.
            choice.hook = lambda: hook(self._meta(None, chosen, real=True))
            choice.untraced.append(_quote(hook, "the pre_hook does more than set the block shapes of descriptors"))
        choice.blocks = {name: tuple(meta[name].block_shape) for name in described}


def _agrees(formula: Any, value: Any, scope: Scope) -> bool:
    """A function that looks at the types of its stand-ins may have taken another way with them."""
    try:
        return (
            formula is not UNTRACEABLE and bool(tracing.evaluate(formula, scope) == value) and value != (UNTRACEABLE,)
        )
    except (WarpyardError, RuntimeError, ValueError):
        return False


def _quote(function: Any, message: str) -> str:
    code = getattr(function, "__code__", None)
    return message if code is None else Origin(code.co_filename, code.co_firstlineno).quote(message)
