"""Scalar expressions as C++. Every text returned is safe to use as an operand without further brackets."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from warpyard.core import Target

from ..casts import scalar_cast
from ..dtypes import float32, int32, int64
from ..program import Code, Const, Facts, Scalar, Var
from ..program.kinds import is_half
from ..program.scalar import DIVISIONS, MAX_DEPTH, PACKED, deep_parts, is_integral, is_pointer, limits, nodes, wrap
from . import prelude
from .values import ctype, from_bits, literal, to_bits

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "advance": "+"},
}
_WIDENED_DEPTH = 10
_PREFIX = {"neg": "-", "not": "!", "invert": "~"}
_LIBRARY_NAMES = {"abs": "fabs", "min": "fmin", "max": "fmax", "round": "rint"}
_MINUS_ZEROS, _ONES, _MINUS_ONES = "0x80008000u", "0x3f803f80u", "0xbf80bf80u"

Names = Mapping[Scalar, str]


class Printer:
    def __init__(self, facts: Facts, target: Target, wide: bool) -> None:
        self.facts, self.target, self.wide = facts, target, wide
        self.definitions: dict[str, str] = {}
        self.names: dict[Any, str] = {}
        self._count = 0

    def fresh(self, hint: str = "") -> str:
        """An identifier of its own. The number also keeps it clear of C++'s keywords and CUDA's names."""
        self._count += 1
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:40]
        return f"{stem if stem[:1].isalpha() else 't' + stem}_{self._count}"

    def name(self, var: Var) -> str:
        if var not in self.names:
            self.names[var] = self.fresh(var.name)
        return self.names[var]

    def call(self, function: str, *args: str) -> str:
        self.definitions.setdefault(function, prelude.FUNCTIONS[function])
        return f"{function}({', '.join(args)})"

    def packed(self, op: str, dtype: Any, *args: str) -> str:
        """`op` on words that each hold two 16-bit floats."""
        if dtype.short_name == "bf16" and self.target.number < 90 and op in ("add", "sub", "mul"):
            a, b = args  # Before Hopper, fma is the only bfloat16 arithmetic.
            op, args = "fma", {"add": (a, _ONES, b), "sub": (b, _MINUS_ONES, a), "mul": (a, b, _MINUS_ZEROS)}[op]
        return self.call(f"{op}_{dtype.short_name}x2", *args)

    def text(self, value: Any, given: Names | None = None) -> str:
        """`given` has the text of some nodes, such as those that stand for a tile's elements."""
        node = wrap(value)
        if given and node in given:
            return given[node]
        if isinstance(node, Const):
            return literal(node.value, node.dtype)
        if isinstance(node, Var):
            return self.name(node)
        if node.depth > 4 * MAX_DEPTH and not (given and all(arg in given for arg in node.args)):
            given = dict(given or {})
            for part in deep_parts(node):
                self.facts.of(part)
                given[part] = self.text(part, given)
        if self.wide and not given and node.op == "cast" and node.dtype == int64 and node.args[0].dtype == int32:
            return self._unbounded(node.args[0], _WIDENED_DEPTH)
        if node.op in DIVISIONS and is_integral(node.dtype):
            return self._division(node, given)
        args = [self.text(arg, given) for arg in node.args]
        op, dtype = node.op, node.dtype
        if isinstance(node, Code):
            return f"({node.template.format(*args)})"
        if op == "cast":
            return self.convert(args[0], node.args[0].dtype, dtype)
        if op == "select":
            return f"({args[0]} ? {args[1]} : {args[2]})"
        if is_half(dtype) and op in PACKED:
            return f"(u16){self.packed(op, dtype, *args)}"
        if op == "div" and dtype == float32 and given:
            return self.call("fast_divide", *args)
        if op in ("and", "or") and dtype.kind == "bool" and any(part.op in DIVISIONS for part in nodes(node.args[1])):
            return f"({args[0]} {_INFIX[op] * 2} {args[1]})"  # The left side may be what rules out a zero divisor.
        if given and op in ("add", "sub", "mul") and dtype.kind == "int":
            # The elements of a tile wrap around, as in NumPy; in C++ only unsigned arithmetic is sure to.
            return f"({ctype(dtype)})((u{dtype.nbits}){args[0]} {_INFIX[op]} (u{dtype.nbits}){args[1]})"
        if op in _INFIX:
            return f"({args[0]} {_INFIX[op]} {args[1]})"
        if op in _PREFIX:
            return f"({_PREFIX[op]}{args[0]})"
        return self._function(op, node.args[0].dtype, args)

    def _unbounded(self, node: Scalar, depth: int) -> str:
        """An int32 as it would be without overflow: `at = row * n` is multiplied again, in 64 bits."""
        if depth and isinstance(node, Var) and len(node.values) == 1 and self.facts.steady(node.values[0]):
            return self._unbounded(node.values[0], depth - 1)
        if depth and node.op in ("add", "sub", "mul"):
            return f"({f' {_INFIX[node.op]} '.join(self._unbounded(arg, depth - 1) for arg in node.args)})"
        return f"(i64){self.text(node)}"

    def _function(self, op: str, dtype: Any, args: list[str]) -> str:
        held = ctype(dtype)
        if op in ("mod", "floordiv"):
            return self.call(f"{op}_{held}", *args)
        if op == "abs" and dtype.kind == "uint":
            return args[0]
        if is_integral(dtype) or op.startswith("is"):
            return f"{op}({', '.join(f'({held}){arg}' for arg in args)})"
        if held == "float" and op == "exp":
            return self.call("fast_exp2", f"{args[0]} * 1.4426950408889634f")
        if held == "float" and op in ("exp2", "rsqrt"):
            return self.call(f"fast_{op}", *args)
        return f"{_LIBRARY_NAMES.get(op, op)}{'f' * (held == 'float')}({', '.join(args)})"

    def _division(self, node: Scalar, given: Names | None) -> str:
        a, b = (self.text(arg, given) for arg in node.args)
        top, bottom = (self.facts.of(arg) for arg in node.args)
        held, remainder = ctype(node.dtype), node.op == "mod"
        if 0 <= top.low and top.high < bottom.low:
            return a if remainder else literal(0, node.dtype)
        divisor = bottom.low if bottom.low == bottom.high else 0
        if divisor > 0 and divisor & divisor - 1 == 0 and (node.op != "div" or top.low >= 0):
            # Shifting and masking round towards minus infinity, as Python does.
            return (
                f"({a} & {literal(divisor - 1, node.dtype)})" if remainder else f"({a} >> {divisor.bit_length() - 1})"
            )
        if top.low >= 0 and bottom.low >= 0:
            unsigned = f"u{node.dtype.nbits}"
            return f"({held})(({unsigned}){a} {'%' if remainder else '/'} ({unsigned}){b})"
        return f"({a} / {b})" if node.op == "div" else self.call(f"{node.op}_{held}", a, b)

    def convert(self, text: str, src: Any, dst: Any) -> str:
        if src == dst:
            return text
        held = ctype(dst)
        if is_pointer(src) or is_pointer(dst):
            return f"({held})(u64){text}"
        if dst.kind == "bool" and ctype(src) != "u16" and (src.kind != "float" or src.nbits >= 32):
            return f"({text} != 0)"
        if is_integral(src) and is_integral(dst):
            fits = limits(dst)[0] <= limits(src)[0] and limits(src)[1] <= limits(dst)[1]
            return f"({held}){text}" if fits or dst.nbits >= 32 else from_bits(dst, f"(u32){text}")
        if is_half(src) and dst == float32:
            return self.call(f"widen_{src.short_name}", text)
        if src == float32 and is_half(dst):
            return self.call(f"round_{dst.short_name}", text)
        if dst.name in ("float32", "float64") and (is_integral(src) or src.nbits >= 32):
            return f"({held}){text}"
        function = scalar_cast(src, dst)
        self.definitions.setdefault(*function)
        return from_bits(dst, f"{function.name}({to_bits(src, text)})")
