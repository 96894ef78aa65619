"""Reading and editing IR as LLVM itself prints it. llvmlite cannot change instructions, conventions or metadata."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

NAME = r'(?:"[^"\n]*"|[-\w$.]+)'
STRING = r'"[^"\n]*"'


def unescape(literal: str) -> str:
    """The text of a name or string, quoted or not."""
    raw = re.sub(
        rb"\\([0-9A-Fa-f]{2}|\\)",
        lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]),
        literal.strip('"').encode(),
    )
    return raw.decode(errors="replace")


def quote(value: str) -> str:
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in value.encode()) + '"'


def symbol(name: str) -> str:
    return "@" + (name if re.fullmatch(r"[-A-Za-z$._][-\w$.]*", name, re.ASCII) else quote(name))


def mention(name: str) -> re.Pattern[str]:
    return re.compile(re.escape(symbol(name)) + r"(?![-\w$.])")


def replace_symbols(ir: str, replacements: Mapping[str, str]) -> str:
    """Puts text in place of each use of the named globals, leaving strings and inline assembly alone."""
    if not replacements:
        return ir
    return re.sub(f"@({NAME})|{STRING}", lambda m: replacements.get(unescape(m[1]), m[0]) if m[1] else m[0], ir)


def _outermost(source: str) -> Iterator[re.Match[str]]:
    """The commas, spaces and unmatched closing brackets that lie outside all brackets and strings."""
    depth = 0
    for token in re.finditer(rf"{STRING}|[][(){{}}<>, ]", source):
        if token[0] in "([{<":
            depth += 1
        elif token[0] in ")]}>" and depth:
            depth -= 1
        elif not depth and token[0][0] != '"':
            yield token


def split(source: str, separator: str = ",") -> list[str]:
    cuts = [-1, *(token.start() for token in _outermost(source) if token[0] == separator), len(source)]
    return [part for a, b in zip(cuts, cuts[1:], strict=False) if (part := source[a + 1 : b].strip())]


def until_closed(source: str) -> tuple[str, str]:
    """Splits the text after an opening parenthesis at its closing one."""
    end = next(token.start() for token in _outermost(source) if token[0] == ")")
    return source[:end], source[end + 1 :]


@dataclass(frozen=True)
class Operand:
    """A parameter or argument, such as `ptr noalias align 4 %x`."""

    type: str
    attributes: str
    value: str

    @staticmethod
    def parse(source: str) -> Operand:
        words = split(source, " ")
        width = 2 if words[1:] and words[1].startswith("addrspace(") else 1
        return Operand(" ".join(words[:width]), " ".join(words[width:-1]), words[-1])

    def has(self, attribute: str) -> bool:
        return any(word.partition("(")[0] == attribute for word in split(self.attributes, " "))

    def number(self, attribute: str) -> int:
        found = re.search(rf"\b{attribute}[ (](\d+)", self.attributes)
        return int(found[1]) if found else 0


@dataclass(frozen=True)
class Definition:
    """The first line of a function: `define PREFIX RETURNS @name(OPERANDS) SUFFIX {`."""

    line: str
    name: str
    prefix: tuple[str, ...]
    returns: str
    operands: tuple[Operand, ...]
    suffix: str

    @property
    def exported(self) -> bool:
        return not {"internal", "private"} & set(self.prefix)

    @property
    def subprogram(self) -> str | None:
        found = re.search(r"!dbg (!\d+)", self.suffix)
        return found[1] if found else None


def definitions(ir: str) -> dict[str, Definition]:
    found = {}
    for match in re.finditer(rf"^define ([^@\n]*)@({NAME})\((.*)\{{$", ir, re.MULTILINE):
        *prefix, returns = split(match[1], " ")
        operands, suffix = until_closed(match[3])
        name = unescape(match[2])
        found[name] = Definition(
            match[0], name, tuple(prefix), returns, tuple(map(Operand.parse, split(operands))), suffix.strip()
        )
    return found


def demangle(name: str) -> str:
    """The path of a plain C++ or Rust item (`_ZN2ns5scaleEPf` is `ns::scale`); any other name as it is."""
    start = re.match(r"_Z(N?)L?|_R((?:N\w)+)C(?:s[^_]*_)?", name)
    if start is None:
        return name
    parts: list[str] = []
    rest = name[start.end() :]
    while (length := re.match(r"\d+", rest)) and (start[1] or start[2] or not parts):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) or name
