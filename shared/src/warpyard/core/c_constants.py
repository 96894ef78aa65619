"""Gives a tunable's value to the macro or constant of the same name in C or C++ source.

A `-D` flag is not enough: the file's own `#define BLOCK 128` would replace it, and `constexpr int BLOCK = 128` would
not compile. So the value is written where the file states its own, and every line stays where it was.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from .directive_scanner import C_COMMENT, C, Statement, Token, preprocessor_word, statements


@dataclass
class Uses:
    """What some source files do with a name."""

    defined: bool = False
    """A `#define` gives it a value."""
    always_defined: bool = False
    """That happens whichever way the files' `#if`s go."""
    tested: bool = False
    """An `#if` looks at it."""
    declared: bool = False
    """It is a constant or an enumerator, outside every function and class or inside the kernel."""
    places: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """Where its values stand, by the text of the file."""

    @property
    def wants_value(self) -> bool:
        return self.defined or self.tested or self.declared

    def needs_flag(self, asked: bool) -> bool:
        """Whether `-D` must define it too. Unless `asked`, that is avoided: it also reaches system headers."""
        if asked:
            return self.tested or self.defined or not self.declared
        return (self.tested or self.defined) and not self.always_defined


@functools.lru_cache(maxsize=256)
def uses_of(name: str, texts: tuple[str, ...], kernel: str = "") -> Uses:
    uses, word = Uses(), re.compile(rf"\b{re.escape(name)}\b")
    for text in filter(word.search, texts):
        constants = [place for statement in statements(text, "") for place in _initialisers(statement, name, kernel)]
        uses.declared |= bool(constants)
        uses.places[text] = [*constants, *_macro_values(text, name, uses)]
    uses.tested = bool(uses.places) and _is_tested(name, texts)
    return uses


def _is_tested(name: str, texts: tuple[str, ...]) -> bool:
    """Also through other macros, as in `#define CACHED read_only` and then `#if CACHED`."""
    names, pending = {name}, [name]
    while pending:
        word = re.compile(rf"\b{re.escape(pending.pop())}\b")
        for line in filter(word.search, (line for text in filter(word.search, texts) for _, line in _lines(text))):
            if preprocessor_word(line).startswith(("if", "elif")):
                return True
            if (macro := re.match(r"#\s*define\s+(\w+)", line)) and macro[1] not in names:
                names.add(macro[1])
                pending.append(macro[1])
    return False


@functools.lru_cache(maxsize=64)
def _lines(text: str) -> list[tuple[Token, str]]:
    """The preprocessor's, each also without its comments."""
    return [(token, re.sub(rf"{C_COMMENT}|\\\n", " ", token[0])) for token in C.tokens.finditer(text) if token["line"]]


def with_values(text: str, values: Iterable[tuple[Uses, str]]) -> str:
    edits = {place: value for uses, value in values for place in uses.places.get(text, ())}
    for (start, end), value in sorted(edits.items(), reverse=True):
        breaks = "\\\n" * text.count("\n", start, end)
        text = f"{text[:start]} {breaks}{' '.join(value.splitlines())}{text[end:]}"
    return text


def set_constants(
    texts: Mapping[str, str], values: Mapping[str, str], asked: Iterable[str], kernel: str = ""
) -> tuple[dict[str, str], dict[str, str]]:
    """The edited `texts`, and those of `values` that still need `-D`. `asked` names those meant to be macros anyway."""
    every, wanted = tuple(texts.values()), set(asked)
    uses = {name: uses_of(name, every, kernel) for name in values}
    pairs = [(uses[name], value) for name, value in values.items()]
    flags = {name: value for name, value in values.items() if uses[name].needs_flag(name in wanted)}
    return {key: with_values(text, pairs) for key, text in texts.items()}, flags


def _macro_values(text: str, name: str, uses: Uses) -> Iterator[tuple[int, int]]:
    """Each open `#if` is a `guard` that only asks whether a macro is still missing, or looks at the name's `value`."""
    word = re.escape(name)
    lines = _lines(text)
    conditions: list[str] = []
    for at, (token, line) in enumerate(lines):
        kind = preprocessor_word(line)
        if kind.startswith(("if", "el", "endif")):
            before = conditions.pop() if conditions and not kind.startswith("if") else ""
            missing = re.fullmatch(r"#\s*(?:ifndef\s+|if\s*!\s*defined\b[\s(]*)(\w+)[\s)]*", line)
            following = lines[at + 1][1] if at + 1 < len(lines) else ""
            if missing and (missing[1] == name or re.fullmatch(rf"#\s*define\s+{missing[1]}\s*", following)):
                conditions.append("guard")
            elif before == "value" or re.search(rf"\b{word}\b", re.sub(rf"(n?def|defined)[\s(]+{word}\b", "", line)):
                conditions += ["value"] * (kind != "endif")
            else:
                conditions += ["other"] * (kind != "endif")
        elif (head := re.match(rf"#\s*define\s+{word}\b(?!\()", token[0])) and "value" not in conditions:
            uses.defined = True
            uses.always_defined |= "other" not in conditions
            yield token.start() + head.end(), token.end()


def _initialisers(statement: Statement, name: str, kernel: str) -> Iterator[tuple[int, int]]:
    words = statement.words
    if name not in words:
        return
    is_enumerator = bool(statement.scopes) and "enum" in statement.scopes[-1].words
    if is_enumerator and {"class", "struct"} & set(statement.scopes[-1].words):
        return
    inner = [
        scope
        for scope in statement.scopes[: -1 if is_enumerator else None]
        if "namespace" not in scope.words and scope.words[-2:] != ["extern", '"C"']
    ]
    at = words.index(name)
    is_constant = {"const", "constexpr"} & set(words[:at]) and not {"(", "<", "*", "::"} & set(words[at - 1 : at])
    if words[at + 1 : at + 2] != ["="] or words[:at].count("(") > words[:at].count(")") or "template" in words:
        return
    if not (is_enumerator or is_constant) or (inner and kernel not in inner[0].words):
        return
    end, depth = at + 2, 0
    while end < len(words) and (depth or words[end] != ","):
        depth += (words[end] in "([") - (words[end] in ")]")
        end += 1
    # In the kernel, `const int threads = blockDim.x` is no constant.
    is_known = not inner or "constexpr" in words or not any(word[0].islower() for word in words[at + 2 : end])
    if end > at + 2 and is_known and statement.end != "{":
        yield statement.tokens[at + 2].start(), statement.tokens[end - 1].end()
