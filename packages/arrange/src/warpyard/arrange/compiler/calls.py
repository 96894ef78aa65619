"""Calls: of Triton's functions, of Python's own, and of helpers, which are inlined."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from ..symbolic.algebra import ZERO
from .addressing import rounded
from .code import Code, Origin, Touch, tidy
from .conditions import Conditions
from .expressions import attempt, is_static
from .facts import Facts
from .functions import MISSING, Function
from .printer import Printer
from .scopes import Frame, Local
from .spans import Bounds
from .values import Language, Refusal, Runtime, as_dtype, bounds_of, is_index, is_scalar, known
from .views import Method, View

MAX_CALL_DEPTH = 32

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
_ON_TUPLES = (len, tuple, list, zip, enumerate, reversed)
_ON_BLOCKS = {abs: "tl.abs({})", bool: "({}) != 0", len: "len({})"}


@dataclass(frozen=True)
class Range:
    """The iterable of a run-time loop."""

    function: str
    arguments: tuple[Any, ...]
    keywords: str = ""

    def __iter__(self) -> Any:
        if not is_static(known(self.arguments)):
            raise Refusal("this range is not known when the kernel is compiled, so only `for` can iterate over it")
        return iter(range(*known(self.arguments)))


class Calls(Conditions):
    program: Callable[[], str]
    """The program's place in the grid, which is not the order in which programs start."""

    def __init__(self, code: Code, facts: Facts, printer: Printer) -> None:
        super().__init__(code, facts, printer)
        self.outlined: dict[Function, tuple[str, Code]] = {}
        """Functions that Triton itself calls, such as the operator of a scan, with their headers."""
        self._outlined_names: dict[Function, str] = {}
        self._call_depth = 0
        self.writes_through_pointers = False
        self.discarded: ast.expr | None = None
        """The expression that the current statement evaluates for its effects alone."""
        sizes = (size for parameter in facts.plan.parameters for size in parameter.tile)
        self._tile_sizes = {size.substitute(facts.symbols).constant for size in sizes}

    @abstractmethod
    def run(self, statements: list[ast.stmt]) -> None: ...

    def call(self, node: ast.Call) -> Any:
        receiver: list[Any] = []
        wanted = node is not self.discarded
        if isinstance(node.func, ast.Attribute):
            owner = self.evaluate(node.func.value)
            if node.func.attr in ("to", "cast") and isinstance(owner, int | float):
                function, receiver = Language("tl.cast"), [owner]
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
        if any(keyword.arg is None for keyword in node.keywords):
            raise Refusal("an application cannot pass **keywords; name each")

        nodes = [*node.args, *(keyword.value for keyword in node.keywords)]
        if isinstance(function, Function) and not function.by_value:
            values = self._by_name(nodes)
        else:
            name = function.name if isinstance(function, Language) else ""
            values = self._for_pointer(nodes) if name in ("load", "store") or "atomic" in name else self.in_order(nodes)
        split = len(values) - len(node.keywords)
        args = [*receiver, *values[:split]]
        keywords |= {str(keyword.arg): value for keyword, value in zip(node.keywords, values[split:], strict=True)}

        if isinstance(function, Function):
            return self._inline(function, args, keywords, wanted)
        if isinstance(function, Method):
            return attempt(function.call, *args, **keywords)
        if isinstance(function, Language):
            return self._language(function, args, keywords)
        if isinstance(function, Runtime):
            return self._method(function, position, args, keywords)
        return self._python(function, args, keywords)

    def _for_pointer(self, nodes: list[ast.expr]) -> list[Any]:
        """An array of rank 0 is its own address where Triton wants one."""
        first = self.evaluate(nodes[0]) if nodes and isinstance(nodes[0], ast.Name) else None
        if isinstance(first, View) and not first.array.parameter.rank:
            return [first.pointer(), *self.in_order(nodes[1:])]
        return self.in_order(nodes)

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
        if name in _ON_CONSTANTS and is_static(known(tuple(args))):
            return attempt(_ON_CONSTANTS[name], *known(tuple(args)), **keywords)
        if name not in _ALL_OPERANDS and not function.path.startswith("libdevice"):
            first = int(name not in _NO_OPERAND)
            args[first:] = known(tuple(args[first:]))
        if name in ("range", "static_range"):
            return Range(function.path, tuple(args), self._arguments([], keywords))
        if name in _SHAPE_AT:
            at, whole = _SHAPE_AT[name], name != "reshape"
            args[at : at + 1] = [self._rounded(shape, whole) for shape in args[at : at + 1]]
            keywords |= {"shape": self._rounded(known(keywords["shape"]), whole)} if "shape" in keywords else {}
        if name in ("zeros", "full", "cast"):
            args = list(map(as_dtype, args))
        if name == "arange" and len(args) == 2 and all(type(end) is int for end in args):
            args[1] = args[0] + self._rounded(args[1] - args[0])
        text = f"{'tl.cdiv' if name == 'cdiv' else function.path}({self._arguments(args, keywords)})"
        if name in _BOUNDED and len(args) == 2 and function.path.startswith(("tl.", "triton.")):
            bounds = bounds_of(args[0]).combine(_BOUNDED[name], bounds_of(args[1]))
            return Runtime(text, bounds, all(map(is_scalar, args)))
        if name in ("program_id", "num_programs"):
            ours = name == "program_id" and [*args, *known(tuple(keywords.values()))] == [0]
            return Runtime(self.program() if ours else text, Bounds(ZERO), scalar=True)
        if name in ("sum", "max", "min") and len(args) == 1 and not keywords:
            return Runtime(text, scalar=True)
        return self._in_place(name, text)

    def _in_place(self, name: str, text: str) -> Runtime:
        """A call that touches memory is made where it stands, and once, however its value is used."""
        if name != "load" and not _WRITES.search(name):
            return Runtime(text)
        self.writes_through_pointers |= name != "load"
        kind = "read" if name == "load" else "atomic" if "atomic" in name else "write"
        touch = None if "asm" in name else Touch(kind)
        return Runtime(self.code.temporary("loaded" if name == "load" else "previous", text, touch=touch))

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

    def _by_name(self, nodes: list[ast.expr]) -> list[Any]:
        """A variable is shared with the helper, a parameter keeps its levels, and anything else is a value."""
        values: list[Any] = []
        for node in nodes:
            slot = self.frame.find(node.id) if isinstance(node, ast.Name) else None
            if isinstance(node, ast.Name) and slot is None and self.frame.function.lookup(node.id) is MISSING:
                slot = self.frame.slots[node.id] = self.new_local(node.id)  # The helper may assign it.
            if slot is not None:
                values.append(slot)
                continue
            for value in self.in_order([node], load=False):
                if isinstance(value, Runtime):  # Computed once, and before the arguments that follow.
                    value, argument = self.new_local("argument"), value
                    self.set_local(value, argument)
                values.append(value)
        return values

    def _inline(self, function: Function, args: list[Any], keywords: dict[str, Any], wanted: bool) -> Any:
        if self._call_depth >= MAX_CALL_DEPTH:
            raise Refusal(f"helpers are inlined, so calls may nest only {MAX_CALL_DEPTH} deep")
        try:
            given = function.signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise Refusal(f"{function.name}(): {error}") from None
        frame = Frame(function, function.parent, base_depth=self.depth)
        for name, parameter in function.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                raise Refusal(f"{function.name} takes **{name}, which a helper cannot")
            if parameter.kind is parameter.VAR_POSITIONAL:
                value = tuple(each.value if isinstance(each, Local) else each for each in given.get(name, ()))
            else:
                value = given[name] if name in given else self.lift(parameter.default)
            if isinstance(value, Local | View):
                frame.slots[name] = value
            else:
                frame.slots[name] = local = self.new_local(name)
                self.set_local(local, value, constant=True)
        self._call_depth += 1
        result = self.enter(frame, wanted)
        self._call_depth -= 1
        return result

    def enter(self, frame: Frame, wanted: bool = True) -> Any:
        """Compiles the body of the frame's function here, and gives its result if that is `wanted`."""
        outer = getattr(self, "frame", frame), self.code.origin
        self.frame = frame
        with self.agreeing(frame.results if wanted else {}):
            self.run(frame.function.body)
        self.frame, self.code.origin = outer
        if not frame.results:
            return frame.result
        if not wanted:
            return None
        if frame.returns_none:
            raise Refusal(f"{frame.function.name} returns a value on some paths and none on others")
        values = tuple(self.usable(local, f"the result of {frame.function.name}") for local in frame.results)
        return values if isinstance(frame.result, tuple) else values[0]

    def define(self, node: ast.FunctionDef | ast.Lambda) -> Function:
        listed, kind = node.args, inspect.Parameter
        positional = [*listed.posonlyargs, *listed.args]
        defaults = [None] * (len(positional) - len(listed.defaults)) + listed.defaults
        rows: list[tuple[ast.arg | None, Any, ast.expr | None]] = [
            *((arg, kind.POSITIONAL_OR_KEYWORD, default) for arg, default in zip(positional, defaults, strict=True)),
            (listed.vararg, kind.VAR_POSITIONAL, None),
            *((arg, kind.KEYWORD_ONLY, d) for arg, d in zip(listed.kwonlyargs, listed.kw_defaults, strict=True)),
        ]
        parameters = [
            kind(arg.arg, how, default=kind.empty if default is None else self._frozen(default))
            for arg, how, default in rows
            if arg is not None
        ]
        outer = self.frame.function
        return Function(node, outer.file, inspect.Signature(parameters), outer.captured, outer.module, self.frame)

    def _frozen(self, node: ast.expr) -> Any:
        local = self.new_local("default")
        self.set_local(local, self.evaluate(node), constant=True)
        return local.value

    def outline(self, function: Function) -> str:
        if function not in self._outlined_names:
            name = self._outlined_names[function] = self.code.names.fresh(function.name)
            outer, self.code = self.code, Code(self.code.names, Origin(function.file, function.node.lineno))
            locals_ = {each: self.new_local(each) for each in function.signature.parameters}
            for local in locals_.values():
                local.value = Runtime(local.name)
            result = self.enter(Frame(function, None, dict(locals_), base_depth=self.depth))
            self.code.emit(f"return {self.text(result)}")
            self.outlined[function] = f"def {name}({', '.join(each.name for each in locals_.values())}):", self.code
            self.code = outer
        return self._outlined_names[function]
