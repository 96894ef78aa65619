"""Keeps the lanes that hang over the edge of a tile out of scatters and assertions.

Such a lane loads `other`, usually 0. Used as an index, it would store to element 0. So the translator marks each value
that has such lanes, and each place that must not see them. This pass gives every variable in between a mask:

    columns = edged(tl.load(...), lanes < 3, ...)     columns = tl.load(...)
                                                      columns_live = lanes < 3
    at = columns + 1                                  at = columns + 1
                                                      at_live = columns_live
    tl.store(out + at, value, mask=is_live(at))       tl.store(out + at, value, mask=at_live)

The value that is stored counts only for the lanes that rounded its tile up. Beyond its array's edge it is `other`,
which may be a term of a sum like any other.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ..code import DECLARED, EDGED, LIVE, Code, Statement, assignment, names_in, parsed, walk

_MOVES = {"expand_dims", "broadcast_to", "reshape", "ravel", "trans", "permute", "flip"}
_REDUCES = {"sum", "max", "min", "argmax", "argmin", "xor_sum"}
_KEEPS_FIRST = {"cast", "to", "load", "cumsum", "cumprod", "multiple_of", "max_contiguous"}
_LANE_BY_LANE = {
    *"where minimum maximum clamp fma abs floor ceil cdiv ceiling_quotient umulhi fdiv div_rn".split(),
    *"exp exp2 log log2 sqrt sqrt_rn rsqrt sin cos erf sigmoid rand randn randint".split(),
}


def resolve(code: Code, parameters: Sequence[str]) -> None:
    statements = list(walk(code.root))
    masks = {mark: _Masks(code, mark) for mark in (LIVE, DECLARED)}
    for mark in [mark for mark in masks if any(mark in each.calls for each in statements)]:
        masks[mark].find(statements)
        masks[mark].add(code.root, parameters)
    for each in walk(code.root):
        if each.calls & {EDGED, *masks}:
            each.rewrite(_Unmarker(masks).visit(each.node))


def _definitions(target: str, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    """Each element of a tuple counts as a variable."""
    if isinstance(value, ast.Tuple):
        for at, element in enumerate(value.elts):
            yield from _definitions(f"{target}[{at}]", element)
    elif not isinstance(value, ast.Constant) or isinstance(value.value, int | float):
        yield target, value


class _Masks:
    def __init__(self, code: Code, mark: str) -> None:
        self.code, self.mark = code, mark
        self.names: dict[str, str] = {}
        """The mask of each variable that may have dead lanes."""
        self.sums: set[Statement] = set()
        """Those that accumulate in a loop."""
        self.totals: dict[str, tuple[str, str]] = {}
        """For each variable that they assign, the masks of its starting value and of the terms so far."""

    def find(self, statements: list[Statement]) -> None:
        defined = [pair for each in statements if each.defines for pair in _definitions(each.defines, each.value)]
        count = -1
        while count != len(self.names):
            count = len(self.names)
            for name, value in defined:
                if name not in self.names and self.mask(value) is not None:
                    self.names[name] = self.code.names.fresh(f"{name}_{self.mark.removeprefix('is_')}")
        for loop in (each for each in statements if each.is_loop):
            for each in walk(loop.body or []):
                if each.defines in self.names and each.defines in each.reads and self._of_terms(each):
                    self.sums.add(each)
        for name in sorted({str(each.defines) for each in self.sums}):
            self.totals[name] = self.code.names.fresh(f"{name}_start"), self.code.names.fresh(f"{name}_terms")

    def _of_terms(self, statement: Statement) -> str | None:
        """The mask of what a statement adds to its own variable."""
        name = str(statement.defines)
        own = self.names.pop(name)
        mask, self.names[name] = self.mask(statement.value), own
        return mask

    def add(self, block: list[Statement], given: Sequence[str]) -> None:
        """`given` are the variables that have a value on entry: parameters, or a loop's counter."""
        entry = [pair for name in given if name in self.names for pair in self._set(name, None)]
        done = [_statement(*pair, block[0]) for pair in entry if block]
        for each in block:
            for suite in each.suites:
                self.add(suite, sorted(each.assigns))
            later = []
            for name, value in _definitions(each.defines, each.value) if each.defines else ():
                if name in self.names:
                    mask = self._of_terms(each) if each in self.sums else self.mask(value)
                    if mask is not None and each.defines in names_in(parsed(mask)):  # It is about to change.
                        done.append(_statement(self.code.names.fresh("earlier"), mask, each))
                        mask = done[-1].defines
                    later += self._accumulate(name, mask) if each in self.sums else self._set(name, mask)
            done += [each, *(_statement(*pair, each) for pair in later)]
        block[:] = done

    def _set(self, name: str, mask: str | None) -> list[tuple[str, str]]:
        found = [(self.names[name], _spread(mask, name))]
        if name in self.totals:
            start, terms = self.totals[name]
            found += [(start, _spread(self.names[name], name)), (terms, f"~{_spread(None, name)}")]
        return found

    def _accumulate(self, name: str, mask: str | None) -> list[tuple[str, str]]:
        """As in a reduction, a lane of what a loop accumulates is live if any term's is. The last may overhang."""
        start, terms = self.totals[name]
        return [(terms, f"{terms} | ({mask})"), (self.names[name], f"{start} & {terms}")]

    def mask(self, node: ast.expr) -> str | None:
        """Which lanes of `node` are live, in a shape that broadcasts to its own. `None` if all are."""
        match node:
            case ast.Name() | ast.Subscript(_, ast.Constant(int())):
                return self.names.get(ast.unparse(node))
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
                return self._all([left, right])
            case ast.BoolOp(_, parts):
                return self._all(parts)
            case ast.UnaryOp(_, operand):
                return self.mask(operand)
            case ast.IfExp(test, body, orelse) if self._all([body, orelse]):
                sides = (_spread(self.mask(each), ast.unparse(each)) for each in (body, orelse))
                return "(({}) if {test} else ({}))".format(*sides, test=ast.unparse(test))
            case ast.Subscript(owner, key) if whole := self._whole(owner):
                return ast.unparse(ast.Subscript(parsed(whole), key))
            case ast.Attribute(owner, "T") if whole := self._whole(owner):
                return f"({whole}).T"
            case ast.Call(ast.Name(name), [value, live, declared]) if name == EDGED:
                own = live if self.mark == LIVE else declared
                own_text = None if isinstance(own, ast.Constant) else f"({ast.unparse(own)})"
                return " & ".join(filter(None, [own_text, self.mask(value)])) or None
            case ast.Call(ast.Name(name), args, keywords):
                return self._of_call(name, args, keywords)
            case ast.Call(ast.Attribute(owner, name), args, keywords):
                home = ast.unparse(owner)
                if home == "libdevice":
                    return self._all(args)
                return self._of_call(name, args if home in ("tl", "tl.math") else [owner, *args], keywords)
        return None

    def _of_call(self, name: str, args: list[ast.expr], keywords: list[ast.keyword]) -> str | None:
        if name in _LANE_BY_LANE:
            return self._all([*args, *(each.value for each in keywords)])
        if not args or name in _KEEPS_FIRST:
            return self._all(args[:1])
        if name not in _MOVES | _REDUCES or not (whole := self._whole(args[0])):
            return None
        if name in _MOVES:
            return f"tl.{name}({', '.join([whole, *map(ast.unparse, [*args[1:], *keywords])])})"
        if any(each.arg == "return_indices" for each in keywords) or len(args) > 2:
            return None
        along = [*args[1:], *(each for each in keywords if each.arg in ("axis", "keep_dims"))]
        return f"(tl.max({', '.join([f'({whole}).to(tl.int32)', *map(ast.unparse, along)])}) != 0)"

    def _all(self, nodes: Sequence[ast.expr]) -> str | None:
        return " & ".join(dict.fromkeys(filter(None, map(self.mask, nodes)))) or None

    def _whole(self, node: ast.expr) -> str | None:
        """The mask in the very shape of `node`, as a variable's is."""
        mask = self.mask(node)
        return mask if mask is None or isinstance(node, ast.Name) else _spread(mask, ast.unparse(node))


class _Unmarker(ast.NodeTransformer):
    def __init__(self, masks: dict[str, _Masks]) -> None:
        self.masks = masks

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (mark := _mark(node)) == EDGED:
            return self.visit(node.args[0])
        if mark in self.masks:
            return self.visit(parsed(self.masks[mark].mask(node.args[0]) or "True"))
        self.generic_visit(node)
        node.keywords = [each for each in node.keywords if not (each.arg == "mask" and _is_true(each.value))]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        marked = _mark(node.right) in self.masks
        self.generic_visit(node)
        if marked and (_is_true(node.left) or _is_true(node.right)):
            return node.left if _is_true(node.right) else node.right
        return node


def _statement(name: str, text: str, beside: Statement) -> Statement:
    return Statement(assignment(name, parsed(text)), beside.origin)


def _mark(node: ast.expr) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def _is_true(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is True


def _spread(mask: str | None, value: str) -> str:
    """A variable keeps its shape through loops and branches, so its mask must too."""
    every = f"tl.full(({value}).shape, True, tl.int1)"
    return every if mask is None else f"{every} & {mask}"
