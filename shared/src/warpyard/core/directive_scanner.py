"""Finds the lines of launch directives in source text, and the declaration that each run of them stands before.

The text is cut into statements at every `;`, `{` and `}`. No preprocessor runs first. What a statement declares is for
the frontend to say.
"""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from .directive_syntax import Line
from .errors import CompileError

MAX_BRACES = 1024

C_COMMENT = r"//(?:\\\n|.)*|/\*(?s:.*?)(?:\*/|\Z)"
# A character has one letter or one escape, since Rust's lifetimes also start with a quote.
STRING = (
    r"""R"(?P<fence>[^\s()\\]{0,16})\((?s:.*?)(?:\)(?P=fence)"|\Z)"""
    r"""|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.[^'\n]{0,8}|[^'\\\n])'"""
)
_KEYWORDS = r"pragma(?:[ \t]|\\\n)+(?:kernel_launcher|kernel_tuner|kernel)\b"
_C_LINE = rf"""\#(?:{C_COMMENT}|\\\n|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|.)*"""

Token = re.Match[str]


@dataclass(frozen=True)
class Syntax:
    comment: str
    """A pattern for a comment."""
    opening: str = ""
    """A pattern for the start of a comment that holds directives. Without one, they are lines of C's preprocessor."""

    @functools.cached_property
    def prefix(self) -> re.Pattern[str]:
        return re.compile(rf"(?:{self.opening or '#'})[ \t]*{_KEYWORDS}")

    @functools.cached_property
    def tokens(self) -> re.Pattern[str]:
        line = rf"^[ \t]*{self.prefix.pattern}(?:\\\n|.)*" if self.opening else _C_LINE
        return re.compile(
            rf"(?P<line>{line})|(?P<comment>{self.comment})|(?:u8|[uUL])?(?:{STRING})|\d[\w.']*|\w+|::|[^\s\\]",
            re.MULTILINE,
        )


C = Syntax(C_COMMENT)
SLASHES = Syntax(r"//.*|/\*(?s:.*?)\*/", r"//[ \t]*\#?")
SEMICOLONS = Syntax(r";.*", r";+")


@dataclass
class Statement:
    scopes: tuple[Statement, ...] = ()
    """The statements whose braces enclose this one, outermost first."""
    tokens: list[Token] = field(default_factory=list)
    end: str = ""
    """`;`, `{` or `}`, or nothing at the end of the text."""
    directives: list[Line] = field(default_factory=list)
    pragmas: list[Token] = field(default_factory=list)
    """Where each of `directives` stands."""

    @functools.cached_property
    def words(self) -> list[str]:
        return [token[0] for token in self.tokens]

    @property
    def after_directives(self) -> str:
        return spelled([token for token in self.tokens if token.start() > self.pragmas[0].start()])


def spelled(tokens: list[Token]) -> str:
    """On one line and without comments, with a space wherever the source has a gap."""
    gaps = [0, *(later.start() > earlier.end() for earlier, later in zip(tokens, tokens[1:], strict=False))]
    return "".join(" " * gap + token[0] for gap, token in zip(gaps, tokens, strict=False))


def preprocessor_word(line: str) -> str:
    found = re.match(r"#\s*(\w*)", line)
    return found[1] if found else ""


def statements(text: str, file: str, syntax: Syntax = C) -> Iterator[Statement]:
    """`file` is for messages; without one there are no warnings."""
    current = Statement()
    parentheses = 0
    # Each branch of an #if may open the same function, so each starts from the braces that were open at the #if.
    branches: list[tuple[int, tuple[Statement, ...]]] = []
    for token in syntax.tokens.finditer(text):
        word = token[0]
        if token["comment"]:
            continue
        if not token["line"]:
            parentheses += (word == "(") - (word == ")")
            if word == ";" or (word in ("{", "}") and not (parentheses > 0 and _in_default_value(current, word))):
                current.end, scopes, parentheses = word, current.scopes, 0
                yield current
                if len(scopes) > MAX_BRACES:
                    line = text.count("\n", 0, token.start()) + 1
                    raise CompileError(f"{file or 'the source'}:{line}: braces are nested more than {MAX_BRACES} deep")
                current = Statement((*scopes, current) if word == "{" else scopes[:-1] if word == "}" else scopes)
            else:
                current.tokens.append(token)
        elif prefix := syntax.prefix.match(text, token.end() - len(word.lstrip())):
            current.directives.append(_line(text, file, syntax, prefix.end(), token.end()))
            current.pragmas.append(token)
        elif (kind := preprocessor_word(word)).startswith("if"):
            branches.append((token.start(), current.scopes))
        elif kind.startswith(("el", "endif")) and branches:
            start, scopes = branches.pop() if kind == "endif" else branches[-1]
            if kind != "endif":
                current.scopes = scopes
            if file and current.pragmas and current.pragmas[-1].start() > start and not current.tokens:
                where = f"{file}:{current.directives[-1].line}"
                warnings.warn(f"{where}: these directives count whatever the #if around them says", stacklevel=2)
    yield current


def _in_default_value(statement: Statement, brace: str) -> bool:
    """Whether a brace within parentheses belongs to a value, as in `Options o = {}`, and not to a lambda's body."""
    if brace == "{":
        return statement.tokens[-1][0] not in (")", "]", "(")
    return sum((token[0] == "{") - (token[0] == "}") for token in statement.tokens) > 0


def _line(text: str, file: str, syntax: Syntax, start: int, end: int) -> Line:
    before, content = text[text.rfind("\n", 0, start) + 1 : start], text[start:end]
    if syntax.opening:  # The directives continue in another comment, whose opening is no part of them.
        opening = rf"(?<=\n)[ \t]*(?:{syntax.prefix.pattern}|{syntax.opening})"
        content = re.sub(opening, lambda match: " " * len(match[0]), content)
    return Line(content, file, text.count("\n", 0, start) + 1, len(before) + 1, before)
