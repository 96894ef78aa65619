"""PTX constants: numbers in every notation, and the integer expressions that inline assembly writes."""

import ast
import operator
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from . import floats
from .errors import Malformed
from .types import TYPES, UNSIGNED, Array

_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|\d{1,22})U?\b")
_DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_BITS = re.compile(r"(-?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_LONGEST_EXPRESSION = 200
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    ast.Mod: operator.mod,
    ast.LShift: lambda a, b: a << (b & 63),
    ast.RShift: lambda a, b: a >> (b & 63),
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


def _number(digits: str) -> int:
    return int(digits, 8) if digits[0] == "0" and digits.isdigit() else int(digits, 0)


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_evaluate(node.operand))
    raise ValueError


@lru_cache(4096)
def integer(text: str) -> int:
    text = text.strip().replace("WARP_SZ", "32")
    try:
        if plain := _INTEGER.fullmatch(text):
            return _number(plain[1])
        decimal = _INTEGER.sub(lambda match: str(_number(match[1])), text[: _LONGEST_EXPRESSION + 1])
        if len(text) > _LONGEST_EXPRESSION or re.search(r"[^-+*/%<>&|^~()\d\s]|\d\s*\(", decimal):
            raise ValueError
        return _evaluate(ast.parse(" ".join(decimal.split()), mode="eval").body)
    except (ValueError, SyntaxError, KeyError, ZeroDivisionError):
        raise Malformed(f"{text[:40]!r} is neither a declared name nor a constant") from None


@lru_cache(4096)
def constant(text: str, type_name: str) -> Array:
    """The operand `text` as one element of the type. The array is shared, so it is read-only."""
    with np.errstate(all="ignore"):
        value = _constant(text, type_name, TYPES[type_name])
    value.flags.writeable = False
    return value


def _constant(text: str, type_name: str, carrier: np.dtype[Any]) -> Array:
    if bits := _BITS.fullmatch(text):
        real = np.frombuffer(struct.pack("<Q", int(bits[2] or bits[3], 16)), "f4" if bits[2] else "f8", 1)
        real = -real if bits[1] else real
    elif _DECIMAL.fullmatch(text):
        real = np.array([float(text)])
    elif type_name == "pred":
        return np.array([integer(text) != 0])
    elif carrier.kind == "f" and not text.lower().startswith("0x"):
        real = np.array([float(integer(text))])
    else:
        raw = (integer(text) % 2 ** (8 * carrier.itemsize)).to_bytes(carrier.itemsize, "little")
        return np.frombuffer(raw, carrier).copy()
    if type_name in ("f16", "bf16"):
        return floats.narrow(real.astype(np.float64), type_name)
    if carrier.itemsize not in (4, 8):
        raise Malformed(f"{text} is not a constant of type .{type_name}")
    return real.astype(f"f{carrier.itemsize}").view(UNSIGNED[carrier.itemsize]).view(carrier)
