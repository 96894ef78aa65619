"""Which parameters of a PTX entry lead to the address of a store to global memory.

Each value has edges to the values that its address part comes from, and the search goes back from every store:

    ld.param.u64 %rd1, [k_param_0];     %rd1 -> parameter 0
    mul.wide.s32 %rd2, %r1, 4;          %rd2 -> nothing, as a product is no pointer
    add.s64 %rd3, %rd1, %rd2;           %rd3 -> %rd1, %rd2
    st.global.f32 [%rd3], %f1;          the search starts at %rd3, and finds parameter 0

A pointer that the kernel loads from global memory is not followed. Pointers that pass through local or shared memory
are followed together, so all of them count if one is stored through.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple

from .ptx_header import without_comments

_STATEMENT = re.compile(
    r"""\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$%]+)\s*(?:\((?P<params>[^)]*)\))?
      | \.(?:loc|file)\b[^\n]* | \.target\s+\w+(?:\s*,\s*\w+)* | \.section\b[^}]*
      | \.(?:reg|param|local|shared|global|const|pragma|alias|callprototype|calltargets|branchtargets)\b[^;]*
      | \.\w+
      | (?P<label>[\w$]+)\s*:(?!:)
      | (?P<guard>@!?[\w$%]+\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);""",
    re.VERBOSE,
)
_NAME = re.compile(r"(?<![\w.])[A-Za-z_$%][\w$]*")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_SPACE = re.compile(r"\.(global|shared|local|param|const)\b")
_STORE = re.compile(r"(st|atom|red|multimem\.(st|red)|wmma\.store|cp\.(reduce\.)?async\.bulk(?!\.prefetch))\.")
_SMALL_MASK = re.compile(r"\s*(\d{1,9}|0x[0-9a-fA-F]{1,8})U?\s*")

# The operands through which a pointer reaches the result.
_CARRIERS = {
    **dict.fromkeys(("mov", "cvta", "sub", "shfl"), (1,)),
    **dict.fromkeys(("add", "and", "or", "xor", "selp", "slct", "min", "max"), (1, 2)),
    "mad": (3,),
}
_MEMORY = "local and shared memory"


class Place(NamedTuple):
    """Where in an entry's parameters a pointer lies. `offset` is `None` for the parameter as a whole."""

    parameter: int
    offset: int | None


class _Call(NamedTuple):
    callee: str
    results: list[Hashable]
    arguments: list[list[Hashable]]


class _Flow:
    def __init__(self, entry: str) -> None:
        self.entry, self.function = entry, ""
        self.sources: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.stores: list[Hashable] = []
        self.formals: dict[str, tuple[list[str], list[str]]] = {}
        self.calls: list[_Call] = []
        self.parameters: dict[str, int] = {}
        """The entry's own, under their names and under those of registers that hold their addresses."""
        self.latest: dict[str, Hashable] = {}
        """The value that a name was last given since the last label. Any other name may hold any of its values."""
        self.described: list[Hashable] = []

    def begin(self, name: str, results: str, params: str) -> None:
        returned, taken = ([_NAME.findall(p)[-1] for p in text.split(",") if p.strip()] for text in (results, params))
        self.function, self.latest = name, {}
        self.parameters = {each: at for at, each in enumerate(taken)} if name == self.entry else {}
        self.formals[name] = returned, taken
        for each, at in self.parameters.items():
            self.sources[name, each].append(Place(at, None))

    def values(self, operand: str) -> list[Hashable]:
        return [self.latest.get(name, (self.function, name)) for name in _NAME.findall(operand)]

    def assign(self, name: str, sources: Iterable[Hashable], replaces: bool) -> Hashable:
        value = object()
        self.sources[value] = [*sources, *(() if replaces else self.values(name))]
        self.sources[self.function, name].append(value)
        self.latest[name] = value
        return value

    def step(self, opcode: str, operands: list[str], always: bool) -> None:
        operation, space = opcode.partition(".")[0], next(iter(_SPACE.findall(opcode)), "generic")
        bracket = next((at for at, operand in enumerate(operands) if operand[0] == "["), None)
        if operation == "call":
            self.call(operands)
        elif bracket is None:
            self.compute(opcode, operands, always)
        elif operation == "ld":
            self.load(opcode, space, operands, always)
        elif opcode.startswith("tensormap.replace") and ".global_address" in opcode:
            self.described = self.values(operands[1])
        elif opcode.startswith("tensormap.cp_fenceproxy"):  # It publishes a tensor map that the kernel has built.
            for value in self.values(operands[0]):
                self.sources[value] += self.described
        elif operation == "st" and space == "param":
            name = _NAME.findall(operands[0])[0]
            self.assign(name, self.values(operands[1]), replaces=name not in self.latest)
        else:
            if _STORE.match(opcode) and space in ("global", "generic"):
                self.stores += self.values(operands[bracket])[:1]
            if operation == "st" and space != "global":
                self.sources[_MEMORY] += self.values(operands[1])
            for name in _NAME.findall(operands[0]) if bracket else ():
                self.assign(name, (), always)

    def compute(self, opcode: str, operands: list[str], always: bool) -> None:
        operation = opcode.partition(".")[0]
        carriers = (1,) if re.fullmatch(r"cvt\.[us]64\.[us]64", opcode) else _CARRIERS.get(operation, ())
        if operation == "and" and _SMALL_MASK.fullmatch(operands[2]):  # A pointer's low bits are only an offset.
            carriers = ()
        sources = [value for at in carriers for value in self.values(operands[at])]
        for name in _NAME.findall(operands[0]):
            self.assign(name, sources, always)
            self.parameters.pop(name, None)
            if operation == "mov" and (source := operands[1].strip()) in self.parameters:
                self.parameters[name] = self.parameters[source]

    def load(self, opcode: str, space: str, operands: list[str], always: bool) -> None:
        base, _, displacement = (part.strip() for part in operands[1].strip("[]").partition("+"))
        sources: list[Hashable] = [] if space in ("global", "const") else [_MEMORY]
        if space == "param":
            sources = self.values(base)
        for at, name in enumerate(_NAME.findall(operands[0])):
            if space == "param" and base in self.parameters:
                known = opcode.endswith("64") and (displacement or "0").isdecimal()
                sources = [Place(self.parameters[base], int(displacement or 0) + 8 * at if known else None)]
            self.assign(name, sources, always)

    def call(self, operands: list[str]) -> None:
        results = _NAME.findall(operands.pop(0)) if operands[0][0] == "(" else []
        names = _NAME.findall(operands[1]) if operands[1:] and operands[1][0] == "(" else []
        arguments = [self.values(name) for name in names]
        for name in names:  # The next call has parameters of the same names.
            self.latest.pop(name, None)
        self.calls.append(_Call(operands[0].strip(), [self.assign(name, (), True) for name in results], arguments))

    def link(self) -> None:
        """A call through a pointer may reach any function with as many parameters."""
        for call in self.calls:
            for callee in [call.callee] if call.callee in self.formals else self.formals:
                returned, taken = self.formals[callee]
                if len(taken) == len(call.arguments) and callee != self.entry:
                    for formal, actual in zip(taken, call.arguments, strict=True):
                        self.sources[callee, formal] += actual
                    for result in call.results:
                        self.sources[result] += [(callee, name) for name in returned]


@lru_cache(maxsize=512)
def stored_through(ptx: str, entry: str) -> frozenset[Place]:
    """The pointers and tensor maps among the parameters of `entry` that some instruction stores through."""
    flow = _Flow(entry)
    for found in _STATEMENT.finditer(without_comments(ptx)):
        if found["kind"]:
            flow.begin(found["name"], found["results"] or "", found["params"] or "")
        elif found["label"]:
            flow.latest = {}
        elif found["opcode"] and (operands := _OPERAND.findall(found["operands"])):
            flow.step(found["opcode"], operands, always=not found["guard"])
    flow.link()
    reached, pending = set(), flow.stores
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += flow.sources.get(value, ())
    return frozenset(value for value in reached if isinstance(value, Place))
