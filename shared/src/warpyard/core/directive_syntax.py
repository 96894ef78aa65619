"""The tokens and expressions of one line of launch directives."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from . import expr
from .errors import CompileError, ExpressionError
from .expr import Expr

MAX_NESTING = 64
MAX_NODES = 10_000

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\\\n|//(?:\\\n|.)*|/\*(?s:.*?)\*/)
      | (?P<number>\.?\d(?:[eE][+-]\d|[\w.])*)
      | (?P<name>[^\W\d]\w*)
      | (?P<string>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')
      | (?P<mark>\|\||&&|<<|>>|[<>=!]=|.)""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", '"': '"', "'": "'", "\\": "\\"}

# Loosest first. Unlike in C, the six comparisons share one level.
_LEVELS = ("||", "&&", "|", "^", "&", "< > <= >= == !=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {operator: level for level, row in enumerate(_LEVELS) for operator in row.split()}
_ARITY = {"round": 1, "ceil": 1, "floor": 1, "float": 1, "next_power_of_2": 1, "div_ceil": 2, "min": 2, "max": 2}

Item = TypeVar("Item")


class DirectiveError(CompileError, ValueError):
    """A launch directive is malformed."""


@dataclass(frozen=True)
class Line:
    """The text after `#pragma kernel`, which starts at `line` and `column` (both from 1) and may run over lines."""

    text: str
    file: str = "<directives>"
    line: int = 1
    column: int = 1
    prefix: str = ""
    """What precedes the text on its line, for error messages."""

    def error(self, offset: int, message: str) -> DirectiveError:
        row = self.text.count("\n", 0, offset)
        start = self.text.rfind("\n", 0, offset) + 1
        before = ("" if row else self.prefix) + self.text[start:offset]
        after = self.text[offset:].partition("\n")[0]
        column = offset - start + (1 if row else self.column)
        before, after = before[-120:].expandtabs(), after[:120]
        return DirectiveError(
            f"{self.file}:{self.line + row}:{column}: {message}\n  {before}{after}\n  {' ' * len(before)}^"
        )


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    offset: int

    def __str__(self) -> str:
        return "the end of the line" if self.kind == "end" else repr(self.text[:40])


class Parser:
    """Reads one line. `resolve` gives a name's expression, or raises `ExpressionError`."""

    def __init__(self, line: Line, resolve: Callable[[str], Expr]) -> None:
        self._line = line
        self._resolve = resolve
        self._matches = (match for match in _TOKEN.finditer(line.text) if match.lastgroup != "skip")
        self._nesting = 0
        self.token = Token("end", "", 0)
        self.advance()

    def error(self, message: str, token: Token | None = None) -> DirectiveError:
        return self._line.error((token or self.token).offset, message)

    def advance(self) -> Token:
        passed, match = self.token, next(self._matches, None)
        if match is None:
            self.token = Token("end", "", len(self._line.text.rstrip()))
        else:
            self.token = Token(str(match.lastgroup), match[0], match.start())
        return passed

    def accept(self, text: str) -> bool:
        found = self.token.text == text
        if found:
            self.advance()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.error(f"expected {text!r}, not {self.token}")

    def name(self) -> Token:
        if self.token.kind != "name":
            raise self.error(f"expected a name, not {self.token}")
        return self.advance()

    def separated(self, item: Callable[[], Item]) -> list[Item]:
        """One or more items between commas, and the closing parenthesis."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        self.expect(")")
        return items

    def expression(self) -> Expr:
        first = self.token
        try:
            result = self._nested(self._conditional)
        except ExpressionError as error:
            raise self.error(str(error), first) from None
        if _exceeds(result, MAX_NODES):  # Each `set` can double the size of the one before.
            raise self.error(f"this expression has more than {MAX_NODES} terms", first)
        return result

    def _nested(self, parse: Callable[[], Expr]) -> Expr:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self.error(f"this expression is nested more than {MAX_NESTING} deep")
        result = parse()
        self._nesting -= 1
        return result

    def _conditional(self) -> Expr:
        condition = self._binary(0)
        if not self.accept("?"):
            return condition
        if_true = self.expression()
        self.expect(":")
        return expr.ifelse(condition, if_true, self.expression())

    def _binary(self, loosest: int) -> Expr:
        left = self._primary()
        while (level := _PRECEDENCE.get(self.token.text, -1)) >= loosest:
            left = expr.apply(self.advance().text, left, self._binary(level + 1))
        return left

    def _primary(self) -> Expr:
        token = self.advance()
        if token.kind == "number":
            return expr.wrap(self._number(token))
        if token.kind == "string":
            return expr.wrap(re.sub(r"\\(.)", lambda match: self._escape(match[1], token), token.text[1:-1]))
        if token.text in ("+", "-", "!"):
            return expr.apply(token.text, self._nested(self._primary))
        if token.text == "(":
            inner = self.expression()
            self.expect(")")
            return inner
        if token.text in ("'", '"'):
            raise self.error("this string does not end", token)
        if token.kind != "name":
            raise self.error(f"expected an expression, not {token}", token)
        if self.accept("("):
            return self._call(token)
        try:
            return self._resolve(token.text)
        except ExpressionError as error:
            raise self.error(str(error), token) from None

    def _call(self, name: Token) -> Expr:
        if name.text not in _ARITY:
            raise self.error(f"unknown function {name}; the functions are {', '.join(_ARITY)}", name)
        operands = self.separated(self.expression)
        if len(operands) != _ARITY[name.text]:
            raise self.error(f"{name.text} takes {_ARITY[name.text]} operand(s), not {len(operands)}", name)
        return expr.apply(name.text, *operands)

    def _number(self, token: Token) -> int | float:
        text = token.text.lower()
        try:
            value = int(text, 16) if text.startswith("0x") else int(text) if text.isdigit() else float(text)
        except ValueError:
            raise self.error(f"{token} is not a number; write it without a suffix", token) from None
        if isinstance(value, int) and value >= 2**63:
            raise self.error(f"{token} does not fit in 64 bits", token)
        return value

    def _escape(self, character: str, token: Token) -> str:
        if character not in _ESCAPES:
            raise self.error(f"unknown escape \\{character} in this string", token)
        return _ESCAPES[character]


def _exceeds(root: Expr, limit: int) -> bool:
    pending = [root]
    for _ in range(limit):
        pending += (part for part in pending.pop().operands if isinstance(part, Expr))
        if not pending:
            return False
    return True
