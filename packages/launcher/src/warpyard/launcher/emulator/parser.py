"""PTX text to `Syntax`. One regular expression takes a whole statement, which keeps large modules quick to read."""

import math
import re

from .errors import Malformed, PtxError
from .literals import integer
from .syntax import Function, Location, Scope, Statement, Syntax, Variable
from .types import TYPES

MAX_TEXT = 64 * 2**20
MAX_LINES = 2**22 - 1
MAX_NESTING = 64
MAX_VARIABLE = 2**31
MAX_OPERAND_TEXT = 2**15

_NAME = r"[\w$%]+"
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|(/\*.*?(?:\*/|\Z))', re.S)
_MODULE_ITEM = re.compile(
    r"""\s*+(?:
        (?P<end>\Z)
      | \.(?:version\s+\d+\.\d+|address_size\s+(?P<bits>\d+))
      | \.target\s+(?P<target>\w+)(?P<options>(?:\s*,\s*\w+)*+)
      | \.file\s+(?P<file>\d{1,9})\s+(?P<path>(?:"(?:[^"\\\n]|\\.)*+"[ \t]*)++)(?:,\s*\d+)*+
      | \.section\s+[\w.]+\s*\{[^}]*+\}
      | \.pragma\b[^;]*+;
      | \.alias\s+(?P<alias>[\w$%]+)\s*,\s*(?P<aliased>[\w$%]+)\s*;
      | (?P<linkage>(?:\.(?:visible|extern|weak|common)\s+){0,2})(?:
            \.(?P<kind>entry|func)\b\s*+(?:\.attribute\s*\((?:[^()]|\([^()]*+\))*+\)\s*+)?
            (?:\((?P<results>[^()]*+)\))?\s*+(?P<name>[\w$%]++)\s*+(?:\((?P<parameters>[^()]*+)\))?
            (?P<directives>(?:\s*+\.pragma\b[^;]*+;|[^{;])*+)(?P<opener>[{;])
          | (?P<variable>\.(?:global|const|shared)\b[^;]*+);
        )
    )""",
    re.X,
)
_BODY_ITEM = re.compile(
    r"""\s*+(?:
        (?P<label>[\w$%]++)\s*+:(?!:)
      | (?:@\s*+(?P<guard>!?\s*+[\w$%]++)\s*+)?(?P<opcode>[a-z][\w.:]*+)(?P<operands>[^;]*+);
      | \.loc\s+(?P<loc>\d{1,9}\s+\d{1,9}\s+\d{1,9})
            (?:\s*,\s*function_name[^,\n]*+,\s*inlined_at\s+(?P<inlined>\d{1,9}\s+\d{1,9}\s+\d{1,9}))?
      | (?P<brace>[{}])
      | (?P<directive>\.[^;]*+);
      | (?P<empty>;)
    )""",
    re.X,
)
_QUALIFIER = re.compile(r"\s*+\.(?:align\s+(\w+)|attribute\s*\([^)]*+\)|([\w:]+))")
_DECLARATOR = re.compile(rf"\s*+({_NAME})\s*+(?:<\s*(\d{{1,9}})\s*>)?((?:\s*+\[[^\]]*+\])*+)\s*+")
_SPACES = ("reg", "param", "global", "const", "shared", "local")


def parse(text: str) -> Syntax:
    if len(text) > MAX_TEXT or text.count("\n") >= MAX_LINES:
        raise PtxError(f"The PTX is larger than the emulator's limit of {MAX_TEXT >> 20} MiB and {MAX_LINES} lines.")
    parser = _Parser(text.removeprefix("\ufeff").rstrip("\0").replace("\r\n", "\n"))
    try:
        parser.module()
    except Malformed as error:
        raise PtxError(f"Invalid PTX: {error}.\n    at {parser.syntax.quote(parser.line)}") from None
    return parser.syntax


def _blank_comment(match: re.Match[str]) -> str:
    return match[1] or " " + "\n" * (match[2] or "").count("\n")


def _unescape(quoted: str) -> str:
    """A `.file` string. Compilers write the bytes of a non-ASCII path as octal escapes."""
    raw = re.sub(
        rb"\\([0-3][0-7]{2}|.)",
        lambda match: bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1],
        quoted.encode(errors="replace"),
    )
    return raw.decode(errors="replace")


class _Parser:
    def __init__(self, text: str) -> None:
        self.syntax = Syntax(text)
        self.text = _COMMENT.sub(_blank_comment, text)
        self.position = 0
        self.line = 1
        self._counted = 0

    def _take(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        match = pattern.match(self.text, self.position)
        rest = match[0] if match else self.text[self.position :]
        start = self.position + len(rest) - len(rest.lstrip())
        self.line += self.text.count("\n", self._counted, start)
        self._counted = start
        if match is None:
            raise Malformed(f"expected {expected}" if rest.strip() else "the text ends inside a function")
        self.position = match.end()
        return match

    def module(self) -> None:
        syntax = self.syntax
        while (item := self._take(_MODULE_ITEM, "a directive, a variable or a function"))["end"] is None:
            if item["bits"] not in (None, "64"):
                raise Malformed("only .address_size 64 is supported")
            if item["target"]:
                syntax.target, syntax.debug = item["target"], "debug" in item["options"]
            elif item["file"]:
                parts = re.findall(r'"((?:[^"\\]|\\.)*)"', item["path"])
                syntax.files[int(item["file"])] = _unescape("/".join(filter(None, parts)))
            elif item["alias"]:
                if item["aliased"] not in syntax.functions:
                    raise Malformed(f"{item['aliased']} is not a function")
                syntax.functions[item["alias"]] = syntax.functions[item["aliased"]]
            elif item["variable"]:
                for variable in self._declare(item["variable"], syntax.scope):
                    variable.extern = "extern" in item["linkage"]
            elif item["kind"]:
                self._function(item)
        if not syntax.target:
            raise Malformed("there is no .target directive")

    def _function(self, item: re.Match[str]) -> None:
        scope = Scope(self.syntax.scope)
        parameters, results = (
            [
                variable
                for text in (item[part] or "").split(",")
                if text.strip()
                for variable in self._formal(text, scope)
            ]
            for part in ("parameters", "results")
        )
        directives = {
            name: tuple(integer(value) for value in values.split(",") if value.strip())
            for name, values in re.findall(r"\.(\w+)([\d\s,]*)", item["directives"])
        }
        function = Function(item["name"], item["kind"] == "entry", self.line, scope, parameters, results, directives)
        known = self.syntax.functions.get(function.name)
        if item["opener"] == "{":
            if known and known.body is not None:
                raise Malformed(f"{function.name} is defined twice")
            function.body = self._body(Scope(scope))
        if known is None or known.body is None:
            self.syntax.functions[function.name] = function

    def _formal(self, text: str, scope: Scope) -> list[Variable]:
        variables = self._declare(text, scope)
        if len(variables) != 1 or variables[0].space not in ("param", "reg"):
            raise Malformed(f"{text.strip()[:40]!r} is not a parameter")
        return variables

    def _body(self, scope: Scope) -> list[Statement]:
        body: list[Statement] = []
        seen: dict[tuple[str, ...], Location] = {}
        location: Location | None = None
        depth, label = 1, ""
        while depth:
            item = self._take(_BODY_ITEM, "an instruction, a label or a declaration")
            kind = item.lastgroup
            if kind == "operands":
                if len(item["operands"]) > MAX_OPERAND_TEXT:
                    raise Malformed(f"the operands are longer than {MAX_OPERAND_TEXT} characters")
                body.append(Statement(item["guard"], item["opcode"], item["operands"], self.line, scope))
                if location:
                    self.syntax.locations[self.line] = location
            elif kind == "label":
                label = item["label"]
                if label in scope.labels:
                    raise Malformed(f"the label {label} is defined twice")
                scope.labels[label] = len(body)
            elif kind in ("loc", "inlined"):
                place, caller = tuple(item["loc"].split()), tuple((item["inlined"] or "").split())
                inlined_at = seen.get(caller, (int(caller[0]), int(caller[1]), None)) if caller else None
                location = seen[place] = (int(place[0]), int(place[1]), inlined_at)
            elif kind == "brace":
                depth += 1 if item["brace"] == "{" else -1
                if depth > MAX_NESTING:
                    raise Malformed(f"braces nest deeper than {MAX_NESTING}")
                scope = Scope(scope) if item["brace"] == "{" else scope.parent or scope
            elif kind == "directive":
                self._directive(item["directive"], scope, label)
        return body

    def _directive(self, text: str, scope: Scope, label: str) -> None:
        if text.startswith(".branchtargets"):
            scope.branch_tables[label] = [name.strip() for name in text.removeprefix(".branchtargets").split(",")]
        elif not text.startswith((".pragma", ".callprototype", ".calltargets")):
            self._declare(text, scope)

    def _declare(self, text: str, scope: Scope) -> list[Variable]:
        text, _, initialiser = text.partition("=")
        words, alignment, position = [], 0, 0
        while qualifier := _QUALIFIER.match(text, position):
            position = qualifier.end()
            words.append((qualifier[2] or "").partition("::")[0])
            if qualifier[1] and "ptr" not in words:  # after .ptr, the alignment is that of the pointee
                alignment = integer(qualifier[1])
        type_name = next((word for word in words if word in TYPES), None)
        if type_name is None or words[0] not in _SPACES:
            raise Malformed(f"{text.strip()[:60]!r} is not a declaration that the emulator knows")
        if alignment & (alignment - 1) or not 0 <= alignment <= 2**16:
            raise Malformed(f"the alignment {alignment} is not a power of two up to 65536")
        space = words[0]
        width = next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
        element = TYPES[type_name].itemsize * width
        variables = []
        for part in text[position:].split(","):
            declarator = _DECLARATOR.fullmatch(part)
            if declarator is None:
                raise Malformed(f"{part.strip()[:40]!r} is not a name")
            name, count, extents = declarator.groups()
            unsized = (initialiser.count(",") + 1) if initialiser else 0
            shape = [integer(n) if n.strip() else unsized for n in re.findall(r"\[([^\]]*)\]", extents)[:16]]
            size = element * math.prod(shape)
            if not 0 <= size <= MAX_VARIABLE:
                raise Malformed(f"{name} has {size} bytes; the limit is {MAX_VARIABLE}")
            variable = Variable(name, space, type_name, size, alignment or element, self.line, initialiser or None)
            variables.append(variable)
            if space != "reg":
                scope.variables[name] = variable
            elif count:
                scope.ranges[name] = (type_name, int(count))
            elif width > 1:
                scope.vectors[name] = width
                scope.registers.update({f"{name}.{axis}": type_name for axis in "xyzw"[:width]})
            else:
                scope.registers[name] = type_name
            if space in ("global", "const"):
                self.syntax.statics.append(variable)
        return variables
