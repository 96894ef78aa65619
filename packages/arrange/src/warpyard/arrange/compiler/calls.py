"""Calls: of Triton's functions, of Python's own, and of helpers."""

from __future__ import annotations

import ast
import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from ..symbolic.algebra import ZERO
from .addressing import rounded
from .code import DECLARED, EDGED, LIVE, Code, Touch, tidy
from .expressions import MAX_UNROLLED, attempt, is_static
from .facts import Facts
from .functions import Function
from .helpers import Helpers
from .printer import Printer
from .spans import Bounds
from .values import Language, Refusal, Runtime, as_dtype, bounds_of, is_index, is_scalar, known
from .views import Method, View

# An integer variable of known value is written as that constant, since shapes and axes must be constants. The
# exceptions are operands, which keep their type: the first argument of most functions, and every argument of some.
_NO_OPERAND = {"arange", "zeros", "full", "static_range", "static_assert", "static_print", "program_id"}
_ALL_OPERANDS = {"where", "maximum", "minimum", "clamp", "fma", "cdiv", "range", "store"}
# Where the shape goes, among the positional arguments.
_SHAPE_AT = {"zeros": 0, "full": 0, "broadcast_to": 1, "reshape": 1}
_BOUNDED = {"minimum": "min", "maximum": "max", "cdiv": "cdiv"}
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda a, b: -(-a // b),
    "next_power_of_2": rounded,
    "constexpr": lambda value: value,
}
_WRITES = re.compile("store|atomic|scatter|inline_asm")
_WIDENING = {"dot", "dot_scaled", "expand_dims", "broadcast", "broadcast_to", "reshape", "arange", "histogram"}
_RANGE_BOUNDS = ("arg1", "arg2", "step")
_COMMUTING = re.compile("atomic_(add|max|min|and|or|xor)")
_MASKED_WRITE = re.compile("store|atomic_(add|max|min|and|or|xor|xchg)")
_ON_TUPLES = (len, tuple, list, zip, enumerate, reversed)
_ON_BLOCKS = {abs: "tl.abs({})", bool: "({}) != 0", len: "len({})"}


@dataclass(frozen=True)
class Range:
    """The iterable of a run-time loop."""

    function: str
    arguments: tuple[Any, ...]
    keywords: str = ""

    @property
    def is_unrolled_here(self) -> bool:
        """Then its counter is a constant to helpers and tuples as well."""
        return self.function == "tl.static_range" and is_static(known(self.arguments))

    def __iter__(self) -> Any:
        if not is_static(known(self.arguments)):
            raise Refusal("this range is not known when the kernel is compiled, so only `for` can iterate over it")
        return iter(range(*known(self.arguments)))

    def __reversed__(self) -> Any:
        return reversed(list(itertools.islice(self, MAX_UNROLLED + 1)))


class Calls(Helpers):
    program: Callable[[], str]
    """The program's place in the grid, which is not the order in which programs start."""

    def __init__(self, code: Code, facts: Facts, printer: Printer) -> None:
        super().__init__(code, facts, printer)
        self.writes_through_pointers = False
        self.discarded: ast.expr | None = None
        """The expression that the current statement evaluates for its effects alone."""
        sizes = (size for parameter in facts.plan.parameters for size in parameter.tile)
        self._tile_sizes = {size.substitute(facts.symbols).constant for size in sizes}

    def call(self, node: ast.Call) -> Any:
        receiver: list[Any] = []
        wanted = node is not self.discarded
        if isinstance(node.func, ast.Attribute):
            owner = self.evaluate(node.func.value)
            if node.func.attr in ("to", "cast") and isinstance(owner, int | float):
                function, receiver = Language("tl.cast"), [owner]
            elif node.func.attr.startswith("atomic_") and isinstance(owner, View):
                function, receiver = Language(f"tl.{node.func.attr}"), [owner]
            elif node.func.attr == "cdiv" and isinstance(owner, Runtime | View):
                function, receiver = Language("tl.cdiv"), [self.loaded(owner)]
            else:
                function = self.attribute(owner, node.func.attr)
        else:
            function = self.evaluate(node.func)
        position = len(self.code.block)
        keywords: dict[str, Any] = {}
        while isinstance(function, functools.partial | MethodType):
            if isinstance(function, MethodType):
                receiver, function = [function.__self__, *receiver], self.lift(function.__func__)
            else:
                receiver = [*self.lift(function.args), *receiver]
                keywords = {name: self.lift(value) for name, value in function.keywords.items()} | keywords
                function = self.lift(function.func)
        if isinstance(function, Function):
            args, named = self.arguments_for(function, node)
            return self.inline(function, [*receiver, *args], keywords | named, wanted)

        nodes = [*node.args, *(keyword.value for keyword in node.keywords)]
        name = function.name if isinstance(function, Language) else ""
        if name.startswith("atomic_") and not receiver:
            values = self._for_atomic(nodes)
        else:
            values = self._for_pointer(nodes) if name in ("load", "store") else self.in_order(nodes)
        args, named = self.split_arguments(node, values)
        args, keywords = [*receiver, *args], keywords | named
        if isinstance(function, Method):
            return attempt(function.call, *args, **keywords)
        if isinstance(function, Language):
            result = self._language(function, args, keywords)
            return result if wanted or not function.name.startswith("atomic_") else None
        if isinstance(function, Runtime):
            return self._method(function, position, args, keywords)
        return self._python(function, args, keywords)

    def _for_pointer(self, nodes: list[ast.expr]) -> list[Any]:
        """An array of rank 0 is its own address where Triton wants one."""
        first = self.evaluate(nodes[0]) if nodes and isinstance(nodes[0], ast.Name) else None
        if isinstance(first, View) and not first.array.parameter.rank:
            return [first.pointer(), *self.in_order(nodes[1:])]
        return self.in_order(nodes)

    def _for_atomic(self, nodes: list[ast.expr]) -> list[Any]:
        """A tile that comes first is the place to update, and is not loaded."""
        first, position = self.in_order(nodes[:1], load=False), len(self.code.block)
        rest = self.in_order(nodes[1:])
        return [*(each if isinstance(each, View) else self.kept(each, position) for each in first), *rest]

    def _atomic(self, name: str, args: list[Any], keywords: dict[str, Any]) -> Runtime:
        names = ["cmp", "val"] if name == "atomic_cas" else ["val"]
        order = [*names, "sem", "scope", "mask"] if name == "atomic_cas" else [*names, "mask", "sem", "scope"]
        view, given = args[0], dict(zip(order, args[1:], strict=False)) | keywords
        if len(given) != len(args) - 1 + len(keywords) or not set(names) <= set(given) <= set(order):
            raise Refusal(f"{name} takes a tile, then {' and '.join(names)}, and optionally mask, sem and scope")
        operands = [value if isinstance(value, float) else self.text(value) for value in map(given.pop, names)]
        options = {key: self.text(value) for key, value in given.items() if value is not None}
        self.needs_edges |= view.is_scattered
        call, result = view.atomic(name, operands, options)
        previous = self.code.temporary("previous", call, touch=view.touch(name if _COMMUTING.match(name) else "write"))
        return Runtime(result.replace("{0}", previous), scalar=view.is_scalar)

    def _without_dead_lanes(self, args: list[Any], keywords: dict[str, Any]) -> None:
        """Masks a write through the application's own pointers. A mask of its own decides at the array's edge."""
        self.needs_edges = True
        if self.marks_edges:
            own = args.pop(2) if len(args) == 3 else keywords.get("mask")
            marks = [f"({self.text(own)})", DECLARED] if own is not None else [LIVE]
            marks[-1] += f"({self.text(args[0])})"
            keywords["mask"] = Runtime(" & ".join(marks))

    def assertion(self, cond: Any, msg: Any = "", mask: Any = None) -> None:
        """Of the live lanes. Triton leaves it out unless it compiles for debugging."""
        self.needs_edges = True
        test = self.truth(known(cond))
        test = self.code.temporary("holds", f"tl.cast({self.text(test)}, tl.int1)")
        masks = [f"({self.text(self.truth(mask))})"] if mask is not None else []
        masks += [f"{LIVE}({test})"] * self.marks_edges
        message = f"{msg} ({self.code.origin.short})".strip().encode("ascii", "backslashreplace").decode()
        self.code.perform(f"tl.device_assert({test}, {message!r}{', mask=' * bool(masks)}{' & '.join(masks)})")

    def _arguments(self, args: list[Any], keywords: dict[str, Any]) -> str:
        named = [f"{name}={self.text(as_dtype(v) if 'dtype' in name else known(v))}" for name, v in keywords.items()]
        return ", ".join([*map(self.text, args), *named])

    def _rounded(self, shape: Any, whole: bool = True) -> Any:
        """A tile of 33 has 64 lanes, so a block made to its shape has too."""
        if isinstance(shape, tuple):
            return tuple(map(self._rounded, shape)) if whole or sum(size != 1 for size in shape) == 1 else shape
        return rounded(shape) if type(shape) is int and shape in self._tile_sizes else shape

    def _language(self, function: Language, args: list[Any], keywords: dict[str, Any]) -> Any:
        name = function.name
        if name == "cdiv":
            args += [keywords.pop(key) for key in ("x", "div", "y") if key in keywords]
        if name in _ON_CONSTANTS and is_static(known(tuple(args))):
            return attempt(_ON_CONSTANTS[name], *known(tuple(args)), **keywords)
        if name.startswith("atomic_") and args and isinstance(args[0], View):
            return self._atomic(name, args, keywords)
        if _MASKED_WRITE.fullmatch(name) and 1 <= len(args) <= 3:
            self._without_dead_lanes(args, keywords)
        if name == "device_assert":
            return attempt(self.assertion, *args, **keywords)
        if name not in _ALL_OPERANDS and not function.path.startswith("libdevice"):
            first = int(name not in _NO_OPERAND)
            args[first:] = known(tuple(args[first:]))
        if name in ("range", "static_range"):
            given = dict(zip(_RANGE_BOUNDS, args, strict=False)) | keywords
            one, two, step = (given.pop(each, None) for each in _RANGE_BOUNDS)
            ends = [one] if two is step is None else [0, one] if two is None else [one, two]
            return Range(function.path, (*ends, *[step] * (step is not None), *args[3:]), self._arguments([], given))
        if name in _SHAPE_AT:
            at, whole = _SHAPE_AT[name], name != "reshape"
            args[at : at + 1] = [self._rounded(shape, whole) for shape in args[at : at + 1]]
            keywords |= {"shape": self._rounded(known(keywords["shape"]), whole)} if "shape" in keywords else {}
        if name in ("zeros", "full", "cast"):
            args = list(map(as_dtype, args))
        if name == "arange" and len(args) == 2 and all(type(end) is int for end in args):
            end, args[1] = args[1], args[0] + self._rounded(args[1] - args[0])
            if self.marks_edges and end != args[1]:
                self.widens, lanes = True, f"tl.arange({args[0]}, {args[1]})"
                return Runtime(f"{EDGED}({lanes}, {lanes} < {end}, {lanes} < {end})")
        text = f"{self._ceiling(args) if name == 'cdiv' else function.path}({self._arguments(args, keywords)})"
        if name in _BOUNDED and len(args) == 2 and function.path.startswith(("tl.", "triton.")):
            bounds = bounds_of(args[0]).combine(_BOUNDED[name], bounds_of(args[1]))
            return Runtime(text, bounds, all(map(is_scalar, args)))
        if name in ("program_id", "num_programs"):
            ours = name == "program_id" and [*args, *known(tuple(keywords.values()))] == [0]
            return Runtime(self.program() if ours else text, Bounds(ZERO), scalar=True)
        if name in ("sum", "max", "min") and len(args) == 1 and not keywords:
            return Runtime(text, scalar=True)
        return self._in_place(name, text)

    def _ceiling(self, operands: list[Any]) -> str:
        """Triton's `cdiv` is right only for small numbers that are not negative, as sizes are."""
        bounds = [bounds_of(each) for each in operands]
        sizes = all(is_index(each) for each in operands) and all(b.nonnegative and b.high is not None for b in bounds)
        return "tl.cdiv" if sizes or all(map(self.triton_knows, operands)) else "ceiling_quotient"

    def _in_place(self, name: str, text: str) -> Runtime:
        """A call that touches memory is made where it stands, and once, however its value is used."""
        self.widens |= name in _WIDENING
        reads = name.startswith("load")
        if not reads and not _WRITES.search(name):
            return Runtime(text)
        self.writes_through_pointers |= not reads
        touch = None if "asm" in name else Touch("read" if reads else name if _COMMUTING.match(name) else "write")
        return Runtime(self.code.temporary("loaded" if reads else "previous", text, touch=touch))

    def _method(self, method: Runtime, position: int, args: list[Any], keywords: dict[str, Any]) -> Runtime:
        owner, _, name = method.text.rpartition(".")
        if not name.isidentifier() or not owner:
            raise Refusal(f"{method.text} is a value, and cannot be called")
        args = list(known(tuple(map(as_dtype, args) if name in ("to", "cast") else args)))
        if name in _SHAPE_AT and args:
            shape = self._rounded(args[0] if isinstance(args[0], tuple) else tuple(args), name != "reshape")
            args = [shape] if isinstance(args[0], tuple) else list(shape)
        owner = self.kept(Runtime(owner), position).text
        return self._in_place(name, tidy(f"({owner}).{name}({self._arguments(args, keywords)})"))

    def _python(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if function is range:
            return Range("range", tuple(args))
        if function is print:
            return Runtime(f"print({self._arguments(args, keywords)})")
        constants = known(tuple(args))
        if is_static(constants) and is_static(known(tuple(keywords.values()))):
            if any(isinstance(value, Function) for value in (*args, *keywords.values())):
                raise Refusal("a helper cannot be handed to one of Python's functions; use a comprehension")
            return self._settled(attempt(function, *constants, **{n: known(v) for n, v in keywords.items()}))
        if function in _ON_TUPLES and all(not isinstance(value, Runtime | View) for value in args):
            return self._settled(attempt(function, *args, **keywords))
        if function in (min, max, sum) and not keywords:
            operands = [*self.items(args[0]), *args[1:]] if len(args) == 1 or function is sum else args
            if function is sum:
                return functools.reduce(functools.partial(self.binary, ast.Add), operands)
            language = Language(f"tl.{function.__name__}imum")
            return functools.reduce(lambda a, b: self._language(language, [a, b], {}), operands)
        if function in (int, float) and len(args) == 1:
            return self._converted(function.__name__, args[0])
        if function in _ON_BLOCKS and len(args) == 1:
            return Runtime(tidy(_ON_BLOCKS[function].format(self.text(args[0]))), scalar=is_scalar(args[0]))
        raise Refusal(
            f"{getattr(function, '__name__', function)} is Python's, and takes only values that are known when the "
            "kernel is compiled; use the language module's functions on blocks"
        )

    def _converted(self, kind: str, value: Any) -> Any:
        """Python's `int` or `float`: 32 bits, or 64 where the value has them."""
        if kind == "int" and is_index(value):
            return value
        name = self.code.temporary("number", self.text(value))
        element = f"tl.{kind}64 if {name}.dtype.primitive_bitwidth == 64 else tl.{kind}32"
        return Runtime(f"tl.cast({name}, {element})", scalar=is_scalar(value))

    def _settled(self, result: Any) -> Any:
        return tuple(self.items(result)) if isinstance(result, zip | enumerate | reversed) else self.lift(result)
