"""Expressions: computed now where everything in them is known, and written out for Triton where not."""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..errors import UndefinedNameError
from ..symbolic.symbol import Symbol
from ..symbolic.tensor import Tensor
from .code import Code, Statement, assignment, names_in, parsed, tidy, walk
from .facts import Facts, on_host
from .functions import MISSING, Function, is_jit, is_users
from .plan import Parameter
from .printer import Printer
from .scopes import Frame, Local, Substituted, Unusable
from .spans import Bounds
from .values import Language, Refusal, Runtime, bounds_of, foreign, is_scalar, known, literal
from .views import View

MAX_UNROLLED = 4096

_TYPES = ("dtype", "type", "element_ty")

OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.MatMult: ("@", operator.matmul),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.Is: ("is", operator.eq),
    ast.IsNot: ("is not", operator.ne),
    ast.In: ("in", lambda item, items: item in items),
    ast.NotIn: ("not in", lambda item, items: item not in items),
    ast.USub: ("-", operator.neg),
    ast.UAdd: ("+", operator.pos),
    ast.Invert: ("~", lambda value: not value if isinstance(value, bool) else ~value),
}


def is_static(value: Any) -> bool:
    return all(map(is_static, value)) if isinstance(value, tuple) else not isinstance(value, Runtime | View)


def attempt(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs a piece of the user's Python."""
    try:
        return function(*args, **kwargs)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Refusal(f"{type(error).__name__}: {error}") from None


class Expressions(ABC):
    frame: Frame

    def __init__(self, code: Code, facts: Facts, printer: Printer) -> None:
        self.code, self.facts, self.printer = code, facts, printer
        self.locals: list[Local] = []
        self.depth = self.loop_depth = 0
        """How many run-time branches and loops, and how many of the loops alone, enclose this point."""
        self.streamed: list[Parameter] = []
        """One entry for each load in a loop: what a stage of Triton's pipeline may hold."""
        self.widens = False
        """Whether the application gives a block more dimensions, or multiplies matrices."""
        self.decided = False
        """Whether any code was skipped because of what is known."""
        self.marks_edges = self.needs_edges = False
        """Whether values say which of their lanes hang over a tile's edge, and whether a statement has asked."""

    @abstractmethod
    def call(self, node: ast.Call) -> Any: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def condition(self, node: ast.expr) -> Any: ...

    @abstractmethod
    def define(self, node: ast.FunctionDef | ast.Lambda) -> Function: ...

    @abstractmethod
    def outline(self, function: Function) -> str: ...

    def new_local(self, hint: str) -> Local:
        self.locals.append(Local(self.code.names.fresh(hint)))
        return self.locals[-1]

    def set_local(self, local: Local, value: Any, constant: bool = False) -> None:
        """A number becomes a typed scalar, as in Triton, unless it is to stay `constant`."""
        value = self.loaded(value)
        local.written = _has_text(value)
        if local.written:
            self.code.assign(local.name, self.text(value))
            value = value if constant and is_static(value) else _stored_in(local.name, value)
        local.value = value

    def set_aside(self, value: Any, hint: str = "value") -> Any:
        value = self.loaded(value)
        if isinstance(value, tuple):
            return tuple(self.set_aside(item, hint) for item in value)
        return replace(value, text=self.code.temporary(hint, value.text)) if isinstance(value, Runtime) else value

    def triton_knows(self, value: Any) -> bool:
        """Whether it is known once Triton compiles, as the type and the shape of a block are."""
        if not isinstance(value, Runtime):
            return is_static(value)
        constants = {local.name for local in self.locals if getattr(local.value, "static", False)}
        return value.static or _is_constant(parsed(value.text), constants)

    def lift(self, value: Any) -> Any:
        """The compiler's form of an object from outside the application."""
        value = foreign(value)
        if type(value) in (tuple, list):
            return tuple(map(self.lift, value))
        if isinstance(value, Symbol):
            size = value.term.substitute(self.facts.symbols)
            if not on_host(size):
                raise Refusal(f"the symbol {value} has no value here; name it directly in the application")
            constant = size.constant
            return Runtime(self.printer.name(size), Bounds.of(size), scalar=True) if constant is None else constant
        if isinstance(value, Tensor):
            raise Refusal("an application reaches tensors only through its parameters")
        value = getattr(value, "application", value) if type(value).__module__.startswith("warpyard.arrange") else value
        if is_users(value) or is_jit(value):
            return self.facts.plan.library.read(value.fn if is_jit(value) else value, is_jit(value))
        return value

    def loaded(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.loaded, value))
        return self._load(value) if isinstance(value, View) and value.loadable else value

    def _load(self, view: View) -> Runtime:
        if self.loop_depth:
            self.streamed.append(view.array.parameter)
        name = self.code.temporary(f"{view.array.parameter.local}_tile", view.load(), touch=view.touch("read"))
        return Runtime(name, scalar=view.is_scalar)

    def text(self, value: Any) -> str:
        if isinstance(value, View):
            value = self._load(value)
        if isinstance(value, Runtime):
            return value.text
        if isinstance(value, Language):
            return value.path
        if isinstance(value, Function):
            return self.outline(value)
        if isinstance(value, tuple):
            return f"({''.join(f'{self.text(item)}, ' for item in value)})"
        if isinstance(value, slice):
            return ":".join("" if end is None else self.text(end) for end in (value.start, value.stop, value.step))
        if value is None or isinstance(value, int | float | str):
            return literal(value)
        raise Refusal(f"a {type(value).__name__} cannot be used in a kernel; pass arrays and numbers as parameters")

    def in_order(self, nodes: Sequence[ast.expr], load: bool = True) -> list[Any]:
        """Left to right. A value is put aside if a helper further right changes what it is computed from."""

        def values() -> Iterator[Any]:
            for node in nodes:
                starred = isinstance(node, ast.Starred)
                found = self.items(self.evaluate(node.value)) if starred else [self.evaluate(node)]  # type: ignore[attr-defined]
                yield from map(self.loaded, found) if load else found

        return self._as_computed(values())

    def _as_computed(self, values: Iterator[Any]) -> list[Any]:
        computed = [(value, len(self.code.block)) for value in values]
        return [self.kept(value, position) for value, position in reversed(computed)][::-1]

    def kept(self, value: Any, position: int) -> Any:
        """`value` as it was when the current block had `position` statements."""
        if isinstance(value, tuple):
            return tuple(self.kept(item, position) for item in value)
        later = list(walk(self.code.block[position:]))
        if isinstance(value, View) and value.loadable and any(each.has_effect for each in later):
            with self.code.nested() as load:
                value = self._load(value)
            self.code.block[position:position] = load
            return value
        if not (
            later and isinstance(value, Runtime) and {each.defines for each in later} & names_in(parsed(value.text))
        ):
            return value
        name = self.code.names.fresh("earlier")
        self.code.block.insert(position, Statement(assignment(name, parsed(value.text)), self.code.origin))
        return replace(value, text=name)

    def items(self, value: Any) -> list[Any]:
        if isinstance(value, Runtime | View):
            raise Refusal("only a tuple or a range can be iterated here; for the rest, loop over a range and index")
        found = attempt(lambda: [item for item, _ in zip(value, range(MAX_UNROLLED + 1), strict=False)])
        if len(found) > MAX_UNROLLED:
            raise Refusal(f"at most {MAX_UNROLLED} items can be unrolled")
        return [self.lift(item) for item in found]

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._name(name)
            case ast.Tuple(elements) | ast.List(elements):
                return tuple(self.in_order(elements, load=False))
            case ast.Attribute(owner, name):
                return self.attribute(self.evaluate(owner), name)
            case ast.Subscript(owner, key):
                subject, position = self.evaluate(owner), len(self.code.block)
                index = self.loaded(self.evaluate(key))
                return self._subscript(subject if isinstance(subject, View) else self.kept(subject, position), index)
            case ast.Slice(lower, upper, step):
                return slice(*(None if end is None else known(self.evaluate(end)) for end in (lower, upper, step)))
            case ast.BinOp(left, kind, right):
                return self.binary(type(kind), *self.in_order([left, right]))
            case ast.Compare() | ast.BoolOp() | ast.IfExp() | ast.UnaryOp(ast.Not()):
                return self.condition(node)
            case ast.UnaryOp(kind, operand):
                return self._unary(type(kind), self.loaded(self.evaluate(operand)))
            case ast.Call():
                return self.call(node)
            case ast.Lambda():
                return self.define(node)
            case ast.NamedExpr(target, value):
                self.assign(target, self.evaluate(value))
                return self._name(target.id)
            case ast.ListComp(element, loops) | ast.GeneratorExp(element, loops):
                outer, self.frame = self.frame, Frame(self.frame.function, self.frame)
                made = tuple(self._as_computed(self._comprehend(element, loops)))
                self.frame = outer
                return made
        raise Refusal(f"`{ast.unparse(node):.60}` is not part of the language of applications")

    def _name(self, name: str) -> Any:
        slot = self.frame.find(name)
        if isinstance(slot, View):
            return slot
        if slot is not None and isinstance(slot.value, Substituted):
            outer, self.frame = self.frame, slot.value.frame
            value, self.frame = self.evaluate(slot.value.node), outer
            return value
        value = self.frame.function.lookup(name) if slot is None else slot.value
        if value is MISSING:
            raise UndefinedNameError(self.code.origin.quote(f"name {name!r} is not defined"))
        if isinstance(value, Unusable):
            raise Refusal(f"{name} {value.reason}")
        return self.lift(value) if slot is None else value

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, View) and (found := owner.attribute(name)) is not NotImplemented:
            return found
        if isinstance(owner, Language):
            return owner.member(name)
        if name == "value" and isinstance(owner, int | float):  # To Triton it would be a constexpr.
            return owner
        if isinstance(owner, Runtime | View):
            return Runtime(tidy(f"({self.text(owner)}).{name}"), static=name in _TYPES)
        return self.lift(attempt(self.facts.plan.library.attribute, owner, name))

    def _subscript(self, owner: Any, key: Any) -> Any:
        entries = key if isinstance(key, tuple) else (key,)
        if isinstance(owner, View):
            owner, entries = owner.subscript(entries)
            if not entries:
                return owner
        elif not isinstance(owner, Runtime):
            if isinstance(owner, tuple) and isinstance(known(key), Runtime) and self.triton_knows(key):
                return Runtime(tidy(f"{self.text(owner)}[{key.text}]"))
            if not is_static(known(key)):
                raise Refusal("the index of a tuple must be known when the kernel is compiled")
            return self.lift(attempt(operator.getitem, owner, known(key)))
        elif owner.scalar and slice(None) in entries:
            return owner  # Offsets that turn out to be the same in all lanes.
        self.widens |= None in entries
        text = tidy(f"({self.text(owner)})[{', '.join(map(self.text, known(entries)))}]")
        return Runtime(text, bounds_of(owner) if None in entries and not is_scalar(owner) else Bounds())

    def binary(self, kind: type, left: Any, right: Any) -> Any:
        symbol, function = OPERATORS[kind]
        if isinstance(left, tuple) or isinstance(right, tuple):
            if not any(isinstance(known(side), Runtime) for side in (left, right)):
                return attempt(function, *(side if isinstance(side, tuple) else known(side) for side in (left, right)))
        elif is_static(left) and is_static(right):
            if kind in (ast.Pow, ast.LShift) and isinstance(right, int) and right > MAX_UNROLLED:
                raise Refusal(f"{left} {symbol} {right} is too large")
            return attempt(function, left, right)
        if left is None or right is None:
            raise Refusal(f"an operand of {symbol} is None")
        if kind is ast.Pow and not (self.triton_knows(left) and self.triton_knows(right)):
            if type(right) is not int or not 1 <= right <= 8:
                raise Refusal("** takes a constant exponent from 1 to 8; for others use libdevice.pow")
            text = " * ".join([self.code.temporary("base", self.text(left))] * right)
        else:
            text = tidy(f"({self.text(left)}) {symbol} ({self.text(right)})")
        return Runtime(text, bounds_of(left).combine(symbol, bounds_of(right)), is_scalar(left) and is_scalar(right))

    def _unary(self, kind: type, operand: Any) -> Any:
        symbol, function = OPERATORS[kind]
        if not isinstance(operand, Runtime | View):
            return attempt(function, operand)
        if kind is ast.UAdd:
            return operand
        bounds = bounds_of(operand).combine("*", Bounds.of(-1)) if kind is ast.USub else Bounds()
        return Runtime(tidy(f"{symbol}({self.text(operand)})"), bounds, is_scalar(operand))

    def _comprehend(self, element: ast.expr, loops: Sequence[ast.comprehension]) -> Iterator[Any]:
        if not loops:
            yield self.evaluate(element)
            return
        names = [node.id for node in ast.walk(loops[0].target) if isinstance(node, ast.Name)]
        for item in self.items(self.evaluate(loops[0].iter)):
            self.frame.slots |= {name: self.new_local(name) for name in names}
            self.bind_item(loops[0].target, item)
            tests = [known(self.evaluate(test)) for test in loops[0].ifs]
            if not is_static(tuple(tests)):
                raise Refusal("the condition of a comprehension must be known when the kernel is compiled")
            if all(tests):
                yield from self._comprehend(element, loops[1:])

    def bind_item(self, target: ast.expr, item: Any) -> None:
        """Binds the variable of an unrolled loop, whose numbers stay constants."""
        self.assign(target, item)
        if isinstance(target, ast.Name) and is_static(item) and isinstance(slot := self.frame.slots[target.id], Local):
            slot.value = item


def _is_constant(node: ast.AST, constants: set[str]) -> bool:
    match node:
        case ast.Name(name):
            return name in constants or name in ("tl", "len", "int", "float")
        case ast.Attribute(attr=name) if name in (*_TYPES, "shape", "numel"):
            return True
        case ast.Call(ast.Attribute(ast.Name("tl"))):
            return False
    return all(_is_constant(child, constants) for child in ast.iter_child_nodes(node))


def _has_text(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_has_text, value))
    return value is None or isinstance(value, Runtime | Language | int | float | str)


def _stored_in(text: str, value: Any, element: bool = False) -> Any:
    """What reading a variable gives once `value` has been assigned to it."""
    if isinstance(value, tuple):
        return tuple(_stored_in(f"{text}[{at}]", item, True) for at, item in enumerate(value))
    if isinstance(value, Runtime):
        is_type = value.static and not value.scalar  # Assigned to a variable, a constant number is one no longer.
        return value if element and value.stable else Runtime(text, value.bounds, value.scalar, static=is_type)
    return Runtime(text, bounds_of(value), scalar=True) if type(value) in (int, float) and not element else value
