"""Reads the declarations of a CUDA C++ file's kernels. The preprocessor does not run first."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from warpyard.core.directive_scanner import C, Statement, statements
from warpyard.core.directives import Line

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
    spelling: tuple[str, ...]
    """All its tokens."""

    @property
    def type(self) -> str:
        """As it tells overloads apart."""
        words = self.spelling[: self.spelling.index("=")] if "=" in self.spelling else self.spelling
        return " ".join(word for word in words if word != self.name and not word.startswith(("__restrict", "__grid_")))


@dataclass(frozen=True)
class Declaration:
    name: str
    """With its namespaces."""
    line: int
    template: tuple[Declared, ...]
    parameters: tuple[Declared, ...]
    pragmas: tuple[Line, ...]
    file: str
    has_body: bool

    @property
    def signature(self) -> str:
        return f"({', '.join(parameter.type for parameter in self.parameters)})"

    def holders(self, type_name: str | None) -> list[int]:
        """The parameters from whose arrays a type parameter can be deduced: `T *`, and torch's accessors of `T`."""
        holds = re.compile(rf"{type_name} \*|.*PackedTensorAccessor\d* < {type_name} ,.*")
        return [at for at, entry in enumerate(self.parameters) if holds.fullmatch(" ".join(entry.words))]

    @property
    def alias(self) -> str:
        """C++ that names the type of a pointer to this overload `wy_overload`, in the kernel's own namespace."""
        scopes = self.name.split("::")[:-1]
        template = (
            f"template <{', '.join(' '.join(each.spelling) for each in self.template)}> " if self.template else ""
        )
        text = f"{template}using wy_overload = void (*){self.signature};"
        # The scanner cut `...`, `>=` and the like into their characters.
        text = re.sub(r"(?<=[-.<>=!&|]) (?=[.>=&|<])", "", text)
        return "".join(f"namespace {scope} {{ " for scope in scopes) + text + " }" * len(scopes)


@dataclass(frozen=True)
class Scan:
    kernels: tuple[Declaration, ...]
    text: str
    """The source with its pragmas inside comments, and every line where it was."""


@functools.lru_cache(maxsize=32)
def scan(text: str, file: str) -> Scan:
    kernels: list[Declaration] = []
    pieces: list[str] = []
    copied = 0
    for statement in statements(text, file):
        head = _kernel_head(statement.words) if "__global__" in statement.words else None
        if head is not None:
            name, template, parameters = head
            line = text.count("\n", 0, statement.tokens[0].start()) + 1
            qualified = "::".join([*_namespaces(statement), name])
            kernels.append(
                Declaration(
                    qualified, line, template, parameters, tuple(statement.directives), file, statement.end == "{"
                )
            )
        elif statement.directives:
            raise statement.directives[-1].error(0, "this pragma is not followed by a __global__ function")
        for pragma in statement.pragmas:
            pieces += [text[copied : pragma.start()], "/*", pragma[0].replace("*/", "* /").replace("/*", "/ *"), " */"]
            copied = pragma.end()
    return Scan(tuple(kernels), "".join(pieces) + text[copied:])


def find(request: str | None, main: str, texts: Mapping[str, str], exact: bool = False) -> list[Declaration]:
    """The overloads of a kernel, those with pragmas first. `texts` has the file called `main`, then its headers.

    The request is a name, with as many of its namespaces as are needed, and perhaps with its parameter types. Where
    several namespaces have it, the first with pragmas wins, unless it is `exact`. `None` asks for the only kernel.
    """
    name, opening, types = (request or "").replace(" ::", "::").partition("(")
    exact, name = exact or name.startswith("::"), name.strip().removeprefix("::")
    last = name.rpartition("::")[2]
    found = kernels_in({file: text for file, text in texts.items() if file == main or last in text})
    if not name:
        found = [kernel for kernel in found if kernel.file == main] or found
        return _overloads(found) if len({kernel.name for kernel in found}) == 1 else []
    matches = [kernel for kernel in found if kernel.name == name and exact]
    matches = matches or [kernel for kernel in found if f"::{kernel.name}".endswith(f"::{name}")]
    # A namespace that a macro or an including file opens is known to the caller alone.
    matches = matches or [replace(kernel, name=name) for kernel in found if f"::{name}".endswith(f"::{kernel.name}")]
    if opening:
        wanted = scan(f"__global__ void k({types};", main).kernels[0].signature
        matches = [kernel for kernel in matches if kernel.signature == wanted]
    return _overloads(matches)


def kernels_in(texts: Mapping[str, str]) -> list[Declaration]:
    having = {file: text for file, text in texts.items() if "__global__" in text or C.prefix.search(text)}
    return [kernel for file, text in having.items() for kernel in scan(text, file).kernels]


def _overloads(matches: Sequence[Declaration]) -> list[Declaration]:
    distinct: dict[tuple[int, str], Declaration] = {}
    ordered = sorted(matches, key=lambda kernel: not kernel.pragmas)
    for kernel in sorted(ordered, key=lambda kernel: not kernel.pragmas and not kernel.has_body):
        if kernel.name == ordered[0].name:
            distinct.setdefault((len(kernel.template), kernel.signature), kernel)
    return list(distinct.values())


def without_pragmas(text: str, file: str) -> str:
    return scan(text, file).text if C.prefix.search(text) else text


def _namespaces(statement: Statement) -> list[str]:
    heads = (
        scope.words[scope.words.index("namespace") + 1 :] for scope in statement.scopes if "namespace" in scope.words
    )
    return [word for head in heads for word in head if word.isidentifier() and word != "inline"]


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
    spelling = tuple(words)
    if "=" in words:
        words = words[: words.index("=")]
    is_array = words[-1:] == ["]"] and "[" in words
    while words[-1:] == ["]"] and "[" in words:
        words = words[: len(words) - 1 - words[::-1].index("[")]
    is_type = words[:1] in (["typename"], ["class"]) and len(words) == 2
    plain = [word for word in words if word not in _QUALIFIERS]
    named = (len(plain) > 1 or is_type) and plain[-1].isidentifier() and plain[-1] not in _TYPE_WORDS
    if named and plain[-2:-1] != ["::"]:
        return Declared(plain[-1], tuple(plain[:-1] + ["*"] * is_array), spelling)
    return Declared(None, tuple(plain + ["*"] * is_array), spelling)
