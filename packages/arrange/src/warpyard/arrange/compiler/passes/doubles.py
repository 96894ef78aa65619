"""Gives Python's floats all their 64 bits where they meet float64.

Triton makes a float32 of a Python float as soon as it is assigned, compared or passed, and of `int / int` too. Call
such a value *weak*: its type is only Triton's default. In a kernel that has no narrower floats, weak values simply are
float64. Otherwise each is computed in both widths, and its partner's type picks one while Triton compiles:

    step = 0.1                 step_wide = tl.full((), 0.1, tl.float64)
                               step = 0.1
    y = x + step               y = x + (step_wide if is_double(x) else step)
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Literal

from ..code import Code, Statement, assignment, parsed, walk

Kind = Literal["integer", "weak", "other"]
Kinds = dict[str, Kind]

_NARROW = re.compile(r"b?float(8\w*|16|32)|rand\w*")
_INTEGER_TYPE = re.compile(r"tl\.u?int\d+")
_COUNTS = {"program_id", "num_programs", "arange", "argmax", "argmin", "len", "cdiv", "ceiling_quotient"}
_MIXES = {"where", "minimum", "maximum", "clamp", "fma", "pow", "fmod", "atan2", "hypot", "copysign"}
_KEEPS = {"abs", "sum", "max", "min", "cumsum", "broadcast_to", "expand_dims", "reshape", "trans", "zeros_as"}
_REAL = set("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan tanh erf floor ceil sigmoid".split())


def widen(code: Code, parameters: Mapping[str, Kind], has_narrow_arrays: bool) -> None:
    """Weak `parameters` arrive as float64."""
    names = (node.attr for each in walk(code.root) for node in ast.walk(each.node) if isinstance(node, ast.Attribute))
    widths = _Widths(code, both=has_narrow_arrays or any(map(_NARROW.fullmatch, names)))
    kinds = dict(parameters)
    entry = []
    for name in [name for name, kind in kinds.items() if kind == "weak"]:
        if widths.both:
            entry += [(widths.twin(name), name), (name, f"tl.cast({name}, tl.float32)")]
        else:
            kinds[name] = "other"
    widths.run(code.root, kinds, write=True)
    code.root[:0] = [Statement(assignment(name, parsed(text)), code.origin) for name, text in entry]


def _parts(call: ast.Call) -> tuple[str, list[ast.expr]]:
    """The function's name, and its operands: for a method, the receiver is the first."""
    match call.func:
        case ast.Attribute(owner, name):
            return name, call.args if ast.unparse(owner) in ("tl", "tl.math", "libdevice") else [owner, *call.args]
    return ast.unparse(call.func), call.args


def _target_type(call: ast.Call) -> ast.expr | None:
    """The type that a conversion or a constructor gives its result."""
    name, args = _parts(call)
    at = {"cast": 1, "to": 1, "zeros": 1, "full": 2}.get(name)
    named = (each.value for each in call.keywords if each.arg == "dtype")
    return None if at is None else args[at] if at < len(args) else next(named, None)


def _join(kinds: list[Kind]) -> Kind:
    return "other" if "other" in kinds or not kinds else "weak" if "weak" in kinds else "integer"


class _Widths:
    def __init__(self, code: Code, both: bool) -> None:
        self.code, self.both = code, both
        self.twins: dict[str, str] = {}
        self.kinds: Kinds = {}
        self.ahead: list[tuple[str, ast.expr]] | None = None
        """Assignments to put before the statement that is being rewritten, where it can have any."""

    def twin(self, name: str) -> str:
        if name not in self.twins:
            self.twins[name] = self.code.names.fresh(f"{name}_wide")
        return self.twins[name]

    def run(self, block: list[Statement], kinds: Kinds, write: bool) -> Kinds:
        """Follows the kinds of the variables through `block`, which it rewrites if `write`."""
        done: list[Statement] = []
        for each in block:
            kinds = kinds | dict.fromkeys(each.assigns, "integer") if isinstance(each.node, ast.For) else kinds
            while each.is_loop and kinds != (merged := _merged(kinds, self.run(each.body or [], kinds, False), kinds)):
                kinds = merged
            self.kinds = kinds
            defined = dict.fromkeys([] if each.suites else each.assigns, self._kind_of(each))
            if write:
                done += self._rewritten(each)
            if each.suites and (write or not each.is_loop):
                taken, other = (self.run(suite or [], kinds, write) for suite in (each.body, each.orelse))
                kinds = _merged(taken, other, taken | other)
            kinds = kinds | {name: kind if self.both or kind != "weak" else "other" for name, kind in defined.items()}
        if write:
            block[:] = done
        return kinds

    def _kind_of(self, statement: Statement) -> Kind:
        if statement.touch and statement.touch.place is not None:
            return "other" if statement.touch.place.array.dtype.kind == "float" else "integer"
        return self.kind(statement.value) if statement.defines else "other"

    def _rewritten(self, statement: Statement) -> list[Statement]:
        node, name = statement.node, statement.defines
        self.ahead = ahead = []
        if isinstance(node, ast.While):
            self.ahead = None
        weak = name is not None and isinstance(node, ast.Assign) and self._kind_of(statement) == "weak"
        if name is not None and weak and not self.both:
            node = assignment(name, self.wide(statement.value))
        else:
            if name is not None and weak:
                wide = self.wide(statement.value)
                ahead.append((self.code.names.fresh("wide"), wide))
            node = self._within(node)  # type: ignore[assignment]
        before = [Statement(assignment(target, value), statement.origin) for target, value in ahead]
        statement.rewrite(node)
        if name is None or not (weak and self.both):
            return [*before, statement]
        held = next(target for target, value in ahead if value is wide)
        return [*before, statement, Statement(assignment(self.twin(name), parsed(held)), statement.origin)]

    def kind(self, node: ast.expr) -> Kind:
        match node:
            case ast.Constant(float()) | ast.Call(ast.Name("float")):
                return "weak"
            case ast.Constant(int()) | ast.Compare() | ast.Subscript(ast.Attribute(attr="shape")):
                return "integer"
            case ast.Name(name):
                return self.kinds.get(name, "other")
            case ast.UnaryOp(_, operand) | ast.Subscript(operand, ast.Tuple() | ast.Slice() | ast.Constant(None)):
                return self.kind(operand)
            case ast.BinOp(left, operator, right):
                return _join([self.kind(left), self.kind(right), "weak" if type(operator) is ast.Div else "integer"])
            case ast.IfExp(_, body, orelse):
                return _join([self.kind(body), self.kind(orelse)])
            case ast.Call():
                name, args = _parts(node)
                element = _target_type(node)
                if isinstance(element, ast.IfExp) and ast.unparse(element.orelse) == "tl.float32":  # `float(n)`
                    return _join([self.kind(args[0]), "weak"])
                if name in _COUNTS or (element and _INTEGER_TYPE.fullmatch(ast.unparse(element))):
                    return "integer"
                if name in _MIXES:
                    return _join([self.kind(each) for each in args[name == "where" :]])
                if args and (name in _KEEPS or (name in _REAL and self.kind(args[0]) == "weak")):
                    return self.kind(args[0])
        return "other"

    def wide(self, node: ast.expr) -> ast.expr:
        """A weak or an integer value as float64."""
        if self.kind(node) == "integer":
            return parsed(f"tl.cast({ast.unparse(self._within(node))}, tl.float64)")
        match node:
            case ast.Name(name) if name in self.twins:
                return ast.Name(self.twins[name], ast.Load())
            case ast.UnaryOp(operator, operand):
                return ast.UnaryOp(operator, self.wide(operand))
            case ast.Subscript(owner, key):
                return ast.Subscript(self.wide(owner), key, ast.Load())
            case ast.BinOp(left, operator, right):
                return ast.BinOp(self.wide(left), operator, self.wide(right))
            case ast.IfExp(test, body, orelse):
                return ast.IfExp(self._within(test), self.wide(body), self.wide(orelse))  # type: ignore[arg-type]
            case ast.Call(ast.Attribute() | ast.Name("zeros_as")):
                name, args = _parts(node)
                if _target_type(node):
                    return self.wide(args[0])
                operands = range(name == "where", len(args) if name in _MIXES else 1)
                changed = [self.wide(each) if at in operands else self._within(each) for at, each in enumerate(args)]
                return _with_operands(node, changed)  # type: ignore[arg-type]
        return parsed(f"tl.full((), {ast.unparse(node)}, tl.float64)")  # A constant.

    def _within(self, node: ast.AST) -> ast.AST:
        """`node` with each weak operand as wide as what it meets."""
        match node:
            case ast.BinOp(left, operator, right) if self.kind(node) == "other":
                # Arithmetic is the one place where Triton itself lets a literal take its partner's type.
                left, right = self._meet([left, right], literals=False)
                return ast.BinOp(left, operator, right)
            case ast.Compare(left, operators, [right]):
                left, right = self._meet([left, right])
                return ast.Compare(left, operators, [right])
            case ast.IfExp(test, body, orelse):
                outer, self.ahead = self.ahead, None  # A side that is not taken may not even compile.
                sides = [self.wide(s) if not self.both and self.kind(s) == "weak" else s for s in (body, orelse)]
                node, self.ahead = ast.IfExp(*map(self._within, (test, *sides))), outer  # type: ignore[arg-type]
                return node
            case ast.Call() if self.kind(node) != "weak":
                return self._call(node)
        fields = {name: self._field(value) for name, value in ast.iter_fields(node)}
        return ast.copy_location(type(node)(**fields), node)

    def _field(self, value: object) -> object:
        if isinstance(value, list):
            return list(map(self._field, value))
        return self._within(value) if isinstance(value, ast.AST) else value

    def _call(self, node: ast.Call) -> ast.Call:
        name, args = _parts(node)
        element, first = _target_type(node), int(name == "where")
        if name in _MIXES and self.kind(node) == "other":
            changed = [*map(self._within, args[:first]), *self._meet(args[first:])]
            return _with_operands(node, changed)  # type: ignore[arg-type]
        converts = element is not None and all(each.arg != "bitcast" for each in node.keywords)
        if args and (name in ("load", "store") or name.startswith("atomic_")):
            element, converts = parsed(f"({ast.unparse(args[0])}).dtype.element_ty"), True
        is_wide = f"({ast.unparse(element)}).primitive_bitwidth == 64" if converts and element else None

        def fitted(value: ast.expr) -> ast.expr:
            plain = name == "full" and isinstance(value, ast.Constant)
            return self._either(value, is_wide if self.kind(value) == "weak" and not plain else None)

        keywords = [ast.keyword(each.arg, fitted(each.value)) for each in node.keywords]
        return _with_operands(ast.Call(node.func, node.args, keywords), list(map(fitted, args)))

    def _meet(self, operands: list[ast.expr], literals: bool = True) -> list[ast.expr]:
        kinds = [self.kind(each) for each in operands]
        weak = [
            kind == "weak" and (literals or not isinstance(getattr(each, "operand", each), ast.Constant))
            for each, kind in zip(operands, kinds, strict=True)
        ]
        done, tests = {}, []
        for at in (at for at, kind in enumerate(kinds) if kind == "other" and any(weak)):
            done[at] = self._named(self._within(operands[at]))  # type: ignore[arg-type]
            text = ast.unparse(done[at])
            tests.append(f"(isinstance({text}, tl.tensor) and ({text}).dtype == tl.float64)")
        test = " or ".join(tests) or "True"
        return [done.get(at) or self._either(each, test if weak[at] else None) for at, each in enumerate(operands)]

    def _named(self, value: ast.expr) -> ast.expr:
        """It is mentioned twice, which would double the text at each level of a polynomial."""
        if self.ahead is None or not self.both or isinstance(value, ast.Name | ast.Attribute | ast.Subscript):
            return value
        self.ahead.append((self.code.names.fresh("operand"), value))
        return ast.Name(self.ahead[-1][0], ast.Load())

    def _either(self, value: ast.expr, is_wide: str | None) -> ast.expr:
        if is_wide is not None and (is_wide == "True" or not self.both):
            return self.wide(value)
        narrow: ast.expr = self._within(value)  # type: ignore[assignment]
        return narrow if is_wide is None else ast.IfExp(parsed(is_wide), self.wide(value), narrow)


def _with_operands(call: ast.Call, operands: list[ast.expr]) -> ast.Call:
    if len(operands) == len(call.args):
        return ast.Call(call.func, operands, call.keywords)
    assert isinstance(call.func, ast.Attribute)
    return ast.Call(ast.Attribute(operands[0], call.func.attr, ast.Load()), operands[1:], call.keywords)


def _merged(a: Kinds, b: Kinds, names: Kinds) -> Kinds:
    """The kinds of `names` where two paths join."""
    return {name: kind if a.get(name, kind) == b.get(name, kind) else "other" for name, kind in names.items()}
