"""Finds the kernels of a CUDA C++ file and the pragmas above them. The preprocessor does not run first."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from warpyard.core.directives import DirectiveError, Line

COMMENT = r"//(?:\\\n|.)*|/\*(?s:.*?)(?:\*/|\Z)"
STRING = r"""R"(?P<fence>[^\s()\\]{0,16})\((?s:.*?)(?:\)(?P=fence)"|\Z)|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""

_TOKEN = re.compile(
    rf"""(?P<comment>{COMMENT})|(?P<string>(?:u8|[uUL])?(?:{STRING}))"""
    rf"""|(?P<hash>\#(?:{COMMENT}|\\\n|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|.)*)"""
    r"|\d[\w.']*|\w+|::|[^\s\\]"
)
_PRAGMA = re.compile(r"#[ \t]*pragma(?:[ \t]|\\\n)+(kernel_launcher|kernel_tuner|kernel)\b")
_TYPE_WORDS = frozenset("bool char short int long float double signed unsigned void auto".split())
_QUALIFIERS = frozenset("const volatile struct enum typename class __restrict__ __restrict __grid_constant__".split())
_ATTRIBUTES = frozenset(
    "__launch_bounds__ __cluster_dims__ __block_size__ __maxnreg__ __attribute__ noexcept requires throw".split()
)


@dataclass(frozen=True)
class Declared:
    """A parameter of a kernel or of its template. `words` are the tokens of its type, less qualifiers."""

    name: str | None
    words: tuple[str, ...]


@dataclass(frozen=True)
class Declaration:
    name: str
    """With its namespaces."""
    line: int
    template: tuple[Declared, ...]
    parameters: tuple[Declared, ...]
    pragmas: tuple[Line, ...]


@dataclass(frozen=True)
class Scan:
    kernels: tuple[Declaration, ...]
    text: str
    """The source with its pragmas inside comments, and every line where it was."""

    def find(self, name: str) -> Declaration | None:
        """The first kernel of that name with pragmas, or else the first without."""
        name = name.removeprefix("::")
        matches = [kernel for kernel in self.kernels if f"::{kernel.name}".endswith(f"::{name}")]
        return min(matches, key=lambda kernel: not kernel.pragmas, default=None)


@functools.lru_cache(maxsize=32)
def scan(text: str, file: str) -> Scan:
    kernels: list[Declaration] = []
    pieces: list[str] = []
    copied = 0
    scopes: list[str] = []
    for pragmas, tokens, end in _statements(text, file):
        words = [token[0] for token in tokens]
        head = _kernel_head(words) if "__global__" in words else None
        if head is not None:
            name, template, parameters = head
            lines = tuple(_line(text, file, pragma) for pragma in pragmas)
            line = text.count("\n", 0, tokens[0].start()) + 1
            kernels.append(Declaration("".join(scopes) + name, line, template, parameters, lines))
        elif pragmas:
            raise _error(text, file, pragmas[-1], "this pragma is not followed by a __global__ function")
        if pragmas:
            start, stop = pragmas[0].start(), pragmas[-1].end() + 1
            pieces += [text[copied:start], "/*", text[start:stop].replace("*/", "* /").replace("/*", "/ *"), "*/"]
            copied = stop
        if end == "{":
            named = words[words.index("namespace") + 1 :] if "namespace" in words else []
            scopes.append("".join(f"{word}::" for word in named if word.isidentifier() and word != "inline"))
        elif end == "}" and scopes:
            scopes.pop()
    return Scan(tuple(kernels), "".join(pieces) + text[copied:])


def _statements(text: str, file: str) -> Iterator[tuple[list[re.Match[str]], list[re.Match[str]], str]]:
    """The pragmas and tokens up to each `;`, `{` or `}`, and which of those it was."""
    pragmas: list[re.Match[str]] = []
    tokens: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text):
        if token["comment"]:
            continue
        if not token["hash"]:
            if token[0] in (";", "{", "}") and not (token[0] != ";" and _inside_kernel_parameters(tokens)):
                yield pragmas, tokens, token[0]
                pragmas, tokens = [], []
            else:
                tokens.append(token)
        elif (prefix := _PRAGMA.match(token[0])) is not None:
            if pragmas and not re.match(rf"[^k]*{prefix[1]}\b", pragmas[0][0]):
                raise _error(text, file, token, "the pragmas of one kernel must share one prefix")
            pragmas.append(token)
            if any(earlier[0] in ("template", "__global__") for earlier in tokens):
                raise _error(text, file, token, "a kernel's pragmas go above its whole declaration")
            tokens = []
        elif pragmas and not tokens:
            raise _error(text, file, token, "no other # line may come between a kernel's pragmas and the kernel")
    yield pragmas, tokens, ""


def _inside_kernel_parameters(tokens: Sequence[re.Match[str]]) -> bool:
    words = [token[0] for token in tokens]
    return "__global__" in words and words.count("(") > words.count(")")


def _line(text: str, file: str, token: re.Match[str]) -> Line:
    prefix = _PRAGMA.match(token[0])
    start = token.start() + (prefix.end() if prefix else 0)
    before = text[text.rfind("\n", 0, start) + 1 : start]
    return Line(text[start : token.end()], file, text.count("\n", 0, start) + 1, len(before) + 1, before)


def _error(text: str, file: str, token: re.Match[str], message: str) -> DirectiveError:
    return _line(text, file, token).error(0, message)


def _kernel_head(words: list[str]) -> tuple[str, tuple[Declared, ...], tuple[Declared, ...]] | None:
    """Name, template parameters and parameters; `None` for an explicit instantiation or specialisation."""
    template: list[list[str]] = []
    at = 0
    if "template" in words[: words.index("__global__")]:
        at = words.index("template") + 1
        if words[at] != "<" or words[at + 1] == ">":
            return None
        template, at = split_list(words, at)
    found = None
    while at < len(words):
        if words[at] != "(":
            at += 1
            continue
        first = at - 1
        items, at = split_list(words, at)
        if words[first].isidentifier() and words[first] not in _ATTRIBUTES:
            name = words[first]
            while first >= 2 and words[first - 1] == "::":
                first -= 2
                name = f"{words[first]}::{name}"
            found = name, [item for item in items if item != ["void"]]
    return found and (found[0], tuple(map(_declared, template)), tuple(map(_declared, found[1])))


def split_list(words: Sequence[str], opening: int) -> tuple[list[list[str]], int]:
    """The items between the bracket at `opening` and its partner, and the position after that."""
    items: list[list[str]] = [[]]
    open_brackets = [words[opening]]
    at = opening + 1
    while at < len(words):
        word = words[at]
        at += 1
        # Within parentheses or brackets of their own, < and > compare.
        if word in ("(", "[", "{") or (word == "<" and (len(open_brackets) == 1 or open_brackets[-1] == "<")):
            open_brackets.append(word)
        elif word in (")", "]", "}"):
            while len(open_brackets) > 1 and open_brackets[-1] == "<":
                open_brackets.pop()
            open_brackets.pop()
        elif word == ">" and open_brackets[-1] == "<":
            open_brackets.pop()
        if not open_brackets:
            break
        if word == "," and len(open_brackets) == 1:
            items.append([])
        else:
            items[-1].append(word)
    return [item for item in items if item], at


def _declared(words: list[str]) -> Declared:
    if "=" in words:
        words = words[: words.index("=")]
    is_array = words[-1:] == ["]"] and "[" in words
    while words[-1:] == ["]"] and "[" in words:
        words = words[: len(words) - 1 - words[::-1].index("[")]
    is_type = words[:1] in (["typename"], ["class"]) and len(words) == 2
    plain = [word for word in words if word not in _QUALIFIERS]
    named = (len(plain) > 1 or is_type) and plain[-1].isidentifier() and plain[-1] not in _TYPE_WORDS
    if named and plain[-2:-1] != ["::"]:
        return Declared(plain[-1], tuple(plain[:-1] + ["*"] * is_array))
    return Declared(None, tuple(plain + ["*"] * is_array))
