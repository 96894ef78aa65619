"""Zig 0.10's casts and calling conventions, in which cutransform's kernels are written, for a current compiler.

Only spellings that a current Zig rejects are changed, and every token stays on its line.
"""

import re
from dataclasses import dataclass

_CASTS = {
    **{name: name for name in ("intCast", "floatCast", "bitCast", "ptrCast", "truncate")},
    "intToFloat": "floatFromInt",
    "floatToInt": "intFromFloat",
    "intToPtr": "ptrFromInt",
    "intToEnum": "enumFromInt",
}
_RENAMED = {"@ptrToInt": "@intFromPtr", "@boolToInt": "@intFromBool", "@enumToInt": "@intFromEnum", "@fabs": "@abs"}
_CONVENTIONS = {"C": "c", "Naked": "naked", "Inline": '@"inline"', "PtxKernel": "kernel", "Kernel": "kernel"}
_TOKEN = re.compile(
    r"""//.*|\\\\.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    r"|callconv\(\s*\.(?P<convention>\w+)\s*\)|@(?P<builtin>\w+)\s*\(|@?\w+|\s+|."
)


@dataclass
class _Bracket:
    start: int
    """The position of the token that opens it."""
    cast: str | None
    comma: int | None = None
    rewritten: bool = False


def modernised(code: str) -> str:
    """`@intCast(T, x)` becomes `@as(T, @intCast(x))`, `callconv(.C)` becomes `callconv(.c)`, and so on."""
    tokens: list[str] = []
    brackets: list[_Bracket] = []
    for match in _TOKEN.finditer(code):
        token, inner = match[0], brackets[-1] if brackets else None
        if inner and inner.cast and not token.isspace() and not token.startswith("//"):
            if inner.comma is None and token == ",":
                inner.comma = len(tokens)
            elif inner.comma is not None and not inner.rewritten and token != ")":  # Else it is a trailing comma.
                tokens[inner.start] = "@as(" + "\n" * tokens[inner.start].count("\n")
                tokens[inner.comma] = f", @{inner.cast}("
                inner.rewritten = True
        if match["convention"] in _CONVENTIONS:
            token = token.replace(f".{match['convention']}", f".{_CONVENTIONS[match['convention']]}")
        elif match["builtin"] or token in ("(", "[", "{"):
            brackets.append(_Bracket(len(tokens), _CASTS.get(match["builtin"])))
            if (name := f"@{match['builtin']}") in _RENAMED:
                token = token.replace(name, _RENAMED[name])
        elif token in (")", "]", "}") and brackets and brackets.pop().rewritten:
            token += ")"
        tokens.append(token)
    return "".join(tokens)
