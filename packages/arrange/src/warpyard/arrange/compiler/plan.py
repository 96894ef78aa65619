"""What is known of a kernel when it is made: its parameters, and where each symbol gets its value."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpyard.core import ArraySpec

from ..errors import ArrangementError, ArrangementTypeError, UnboundSymbolError
from ..symbolic.algebra import Term, Variable, product
from ..symbolic.index_map import IndexMap
from ..symbolic.tensor import Tensor
from .functions import Library, is_users

FLOAT32_MAX = 3.4028235e38


@dataclass(frozen=True, eq=False)
class Parameter:
    """A parameter of the application, and the argument behind it."""

    name: str
    """As the launcher and the caller know it."""
    local: str
    """As the application knows it."""
    source: Tensor
    index_map: IndexMap

    @property
    def rank(self) -> int:
        return len(self.index_map.source)

    @property
    def jagged_dim(self) -> int | None:
        return self.source.jagged_dim

    @property
    def offsets_name(self) -> str:
        return f"{self.name}_offsets"

    @property
    def longest_name(self) -> str:
        return f"{self.name}_longest"

    @property
    def argument_names(self) -> list[str]:
        """A jagged tensor reaches the launcher as its values, its offsets and its greatest length."""
        return [self.name] if self.jagged_dim is None else [self.name, self.offsets_name, self.longest_name]

    @property
    def tile(self) -> list[Term]:
        """The sizes of the innermost level, unless that is the one spread over the programs."""
        return [axis.size for level in self.index_map.levels[1:][-1:] for axis in level]


class Plan:
    def __init__(self, application: Any, arranged: Sequence[Any], name: str | None, hints: Mapping[Variable, str]):
        """`hints` has names for symbols that the user left unnamed."""
        self.preset: dict[str, Any] = {}
        """Parameters of the application that `functools.partial` has filled."""
        while isinstance(application, functools.partial) and not application.args:
            self.preset = application.keywords | self.preset
            application = application.func
        application = (
            getattr(application, "__func__", application) if isinstance(application, staticmethod) else application
        )
        if not is_users(application):
            raise ArrangementTypeError(f"the application must be a Python function, not {application!r}")
        self.library = Library()
        self.application = self.library.read(application)
        self._signature = inspect.signature(application)  # A decorator's wrapper has that of what it wraps.
        self.name = name or self.application.name
        self.parameters = self._pair(arranged)
        positional = (each for each in self._signature.parameters.values() if each.kind is not each.KEYWORD_ONLY)
        self.by_position = list(itertools.takewhile(lambda n: n not in self.preset, (each.name for each in positional)))
        """The parameters that a call of the application can give by position."""

        self.scalar_types: Mapping[str, str] = {}
        """The types of scalars that are declared, rather than taken from their values."""
        self.sizes: dict[Variable, tuple[Parameter, int]] = {}
        """The symbols that are read from an argument, with the dimension."""
        for parameter in self.parameters:
            declared = parameter.source.declared_sizes
            for dim, axis in enumerate(parameter.index_map.source):
                for atom in (axis.size.atom, declared[dim].atom):
                    if isinstance(atom, Variable):
                        self.sizes.setdefault(atom, (parameter, dim))

        symbols = [symbol for parameter in self.parameters for symbol in parameter.index_map.symbols()]
        symbols = list(dict.fromkeys([*symbols, *self.library.symbols]))
        self._check(symbols)
        in_tiles = {symbol for each in self.parameters for size in each.tile for symbol in size.variables}
        self.compiled_sizes = {size for size in self.sizes if size.kind == "constexpr" or size in in_tiles}
        named = sorted((s for s in symbols if s.kind == "constexpr" and s.detail.serial is None), key=str)
        self.constants = {symbol.name: symbol for symbol in named if symbol not in self.sizes}
        """The constexpr symbols that the caller passes, in the order of their names."""
        self.named_sizes = {symbol.name: symbol for symbol in named if symbol in self.sizes}
        self.tunables = _name_tunables([s for s in symbols if s.kind == "meta"], {**self.library.symbols, **hints})

        self.argument_names = [name for each in self.parameters for name in each.argument_names] + list(self.constants)
        if repeated := {name for name in self.argument_names if self.argument_names.count(name) > 1}:
            raise ArrangementError(f"{self.name} has two launch parameters named {min(repeated)}; rename one")

    def _pair(self, arranged: Sequence[Any]) -> list[Parameter]:
        quote = self.application.origin.quote
        declared = self._signature.parameters.values()
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in declared):
            raise ArrangementError(quote("an application names each of its parameters; it cannot take * or **"))
        free = [each for each in declared if each.name not in self.preset]
        if len(arranged) > len(free) or any(each.default is inspect.Parameter.empty for each in free[len(arranged) :]):
            raise ArrangementError(
                quote(f"{self.name} takes {len(free)} parameters, but the arrangement gives {len(arranged)} tensors")
            )
        self.preset |= {each.name: each.default for each in free[len(arranged) :]}
        parameters: dict[int, Parameter] = {}
        for each, tensor in zip(free, arranged, strict=False):
            if not isinstance(tensor, Tensor):
                raise ArrangementTypeError(quote(f"parameter {each.name} needs an arranged Tensor, not {tensor!r}"))
            if earlier := parameters.get(tensor.identity):
                raise ArrangementError(
                    quote(f"{earlier.local} and {each.name} come from one Tensor; declare a Tensor for each argument")
                )
            source = tensor.source.substitute({})
            parameters[tensor.identity] = Parameter(
                source.given_name or each.name, each.name, source, tensor.index_map()
            )
        return list(parameters.values())

    def _check(self, symbols: list[Variable]) -> None:
        for symbol in symbols:
            name = symbol.name.partition("#")[0]
            if symbol.kind == "meta" and symbol in self.sizes:
                raise ArrangementError(f"the meta symbol {name} cannot be the size of {self.sizes[symbol][0].name}")
            if symbol.kind != "meta" and symbol not in self.sizes and symbol.detail.serial is not None:
                raise UnboundSymbolError(f"{self.name} uses {name}, of a tensor that the arrangement does not return")
            if symbol.kind == "plain" and symbol not in self.sizes:
                raise UnboundSymbolError(
                    f"nothing gives {name} a value; declare it constexpr=True to pass it, or meta=True to tune it"
                )

    def has_doubles(self, values: Mapping[str, Any]) -> bool:
        """Whether the application may compute in float64, so that Python's floats must keep all their bits."""
        kinds = (value.dtype.name if isinstance(value, ArraySpec) else value for value in values.values())
        return "float64" in self.library.mentions or any(kind in ("float64", "fp64") for kind in kinds)

    def passed_type(self, name: str, values: Mapping[str, Any]) -> str:
        """The type in which a scalar reaches the kernel."""
        kind = self.scalar_type(name, values[name])
        return "float64" if kind == "float32" and name not in self.scalar_types and self.has_doubles(values) else kind

    def scalar_type(self, name: str, value: Any) -> str:
        """As declared, or else Triton's choice for a Python number."""
        if name in self.scalar_types or isinstance(value, bool):
            return self.scalar_types.get(name, "bool")
        if isinstance(value, float):
            return "float64" if FLOAT32_MAX < abs(value) < math.inf else "float32"
        return "int32" if -(2**31) <= value < 2**31 else "int64" if value < 2**63 else "uint64"

    def tile_elements(self) -> list[Term]:
        return list(dict.fromkeys(product(parameter.tile) for parameter in self.parameters))


def _name_tunables(symbols: list[Variable], hints: Mapping[Variable, str]) -> dict[str, Variable]:
    """Names that are the same in every process, since wisdom is kept under them. Unnamed symbols come first."""
    named = {symbol.name: symbol for symbol in sorted(symbols, key=str) if symbol.detail.serial is None}
    unnamed: dict[str, Variable] = {}
    for count, symbol in enumerate(sorted(set(symbols) - set(named.values()), key=lambda s: s.detail.serial)):
        name = hints.get(symbol, "")
        while not name.isidentifier() or name in named or name in unnamed:
            name, count = f"BLOCK_SIZE_{count}", count + 1
        unnamed[name] = symbol
    return unnamed | named
