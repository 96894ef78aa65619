"""The functions and variables of a PTX module, and which of them an entry can reach."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from .mangling import demangle

_MARK = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*(?s:.*?)\*/|\.(?:version|target|address_size|file)\b[^\n]*|[{};]')
_FUNCTION = re.compile(r"\.(entry|func)\s*(?:\.attribute\s*\([^{]*?\)\)\s*)?(?:\([^)]*\))?\s*([\w$%]+)")
_VARIABLE = re.compile(
    r"\s*(?:\.(?:visible|weak|common)\s+)?\.(?P<space>global|const)\b[^=;]*?(?:\.v(?P<lanes>\d)\s+)?"
    r"\.(?P<kind>[busf])(?P<bits>\d+)\s+(?P<symbol>[\w$%]+)\s*(?P<axes>(?:\[\s*\d*\s*\]\s*)*)(?P<rest>=|;)"
)
_NAME = re.compile(r"(?<![\w.])[A-Za-z_$][\w$]*")
_COMPILERS_OWN = re.compile(
    r"\$|__(unnamed|cudart|nv|const|T\d)|_Z[TZ]|.*(\$|18cooperative_groups)|_ZN(St|4cuda|3cub|6thrust)"
)


@dataclass(frozen=True)
class Symbol:
    symbol: str
    name: str
    """As the source spells it, with its namespaces."""
    is_constant: bool
    nbytes: int
    initialised: bool
    """The compilers leave out an initialiser that is all zeros."""
    dtype: str | None
    """PTX tells the type of some scalars, but not their sign."""
    shape: tuple[int, ...] | None = None


class _Item(NamedTuple):
    start: int
    end: int
    text: str
    """Without comments."""


def _items(ptx: str) -> Iterator[_Item]:
    """The module's declarations and definitions."""
    start = copied = depth = 0
    pieces: list[str] = []
    for mark in _MARK.finditer(ptx):
        sign = mark[0][0]
        depth += (sign == "{") - (sign == "}")
        if sign in '/."':
            pieces.append(ptx[copied : mark.start()])
            copied = mark.end()
            if sign == "." and not depth:
                start, pieces = copied, []
        elif not depth and (
            sign == ";" or (sign == "}" and not ptx[mark.end() : mark.end() + 80].lstrip().startswith(";"))
        ):
            yield _Item(start, mark.end(), " ".join([*pieces, ptx[copied : mark.end()]]))
            start = copied = mark.end()
            pieces = []


def _symbol(item: _Item) -> str | None:
    if variable := _VARIABLE.match(item.text):
        return variable["symbol"]
    function = _FUNCTION.search(item.text.partition("{")[0])
    return function[2] if function else None


def _reached(items: list[_Item], *roots: str) -> dict[str, str]:
    """The text of each function and variable that `roots` name, or that those name in turn."""
    texts: dict[str, str] = {}
    for item in items:
        if symbol := _symbol(item):
            texts[symbol] = texts.get(symbol, "") + item.text
    found, pending = {}, list(roots)
    while pending:
        if (symbol := pending.pop()) in texts and symbol not in found:
            found[symbol] = texts[symbol]
            pending += set(_NAME.findall(texts[symbol]))
    return found


def without(ptx: str, entry: str, variable: str) -> str:
    """Less `variable`, and less every function that neither `entry` nor another variable needs."""
    items = list(_items(ptx))
    others = {found["symbol"] for item in items if (found := _VARIABLE.match(item.text))} - {variable}
    needed = _reached(items, entry, *others)
    keeps_functions = ".debug_info" in ptx  # Debugging information names them all.
    pieces, copied = [], 0
    for item in items:
        symbol = _symbol(item)
        if symbol == variable or not (symbol is None or symbol in needed or keeps_functions):
            pieces.append(ptx[copied : item.start])
            copied = item.end
    return "".join(pieces) + ptx[copied:]


@dataclass(frozen=True)
class Reach:
    variables: tuple[Symbol, ...] = ()
    """All that the user declared."""
    used: tuple[Symbol, ...] = ()
    """Those that the entry can reach."""
    has_grid_barrier: bool = False


@lru_cache(maxsize=512)
def reach_of(ptx: str, entry: str) -> Reach:
    if "%envreg" not in ptx and not re.search(r"(?<![\w.])\.(global|const)\s+\.(?!align\s+\d+\s+[^.\s])", ptx):
        return Reach()
    items = list(_items(ptx))
    reached = _reached(items, entry)
    declared = (found for item in items if (found := _VARIABLE.match(item.text)))
    variables = tuple(_variable(found) for found in declared if not _COMPILERS_OWN.match(found["symbol"]))
    variables = tuple(each for each in variables if not re.match(r"(cuda|cub|thrust|std)::", each.name))
    # Cooperative groups find the barrier's counter through this register, which only a cooperative launch sets.
    code = " ".join(reached.values())
    barrier = bool(re.search(r"%envreg[12]\b", code) and re.search(r"\b(atom|red)\.", code))
    return Reach(variables, tuple(each for each in variables if each.symbol in reached), barrier)


def _variable(found: re.Match[str]) -> Symbol:
    count = int(found["lanes"] or 1)
    for size in re.findall(r"\d+", found["axes"]):
        count *= int(size)
    kind = {"f": "float", "s": "int", "u": "int"}.get(found["kind"])
    name = re.sub(r"(\(anonymous namespace\)|_INTERNAL_\w+)::", "", demangle(found["symbol"]) or found["symbol"])
    return Symbol(
        found["symbol"],
        name,
        found["space"] == "const",
        count * int(found["bits"]) // 8,
        found["rest"] == "=",
        f"{kind}{found['bits']}" if kind and count == 1 else None,
    )
