"""What an instruction's implementation sees of its statement, and the table that finds the implementation.

An implementation runs once, when its function is first needed. It asks for readers and writers of the operands and
returns a closure over them, so that no text is looked at while the kernel runs.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from . import literals
from .errors import Malformed, NotEmulated
from .lanes import CARRIERS, Lanes
from .signals import Op, Reader, Writer
from .special import special_register
from .symbols import Symbols
from .syntax import Statement, Variable
from .types import BOOL, S64, TYPES, U32, U64, UNSIGNED, Array

Builder = Callable[["Instruction"], Op | list[Op] | None]
BUILDERS: dict[str, Builder] = {}

_OPERAND = re.compile(r"\{[^}]*+\}|\[[^\]]*+\]|\([^()]*+\)(?=\s*(?:,|$))|[^,\s][^,]*+")
_NAME_AND_OFFSET = re.compile(r"\s*+([A-Za-z_$%][\w$]*+)\s*+([-+].*)?", re.S)
_ARRAY_ELEMENT = re.compile(r"([\w$%]+)\[([^\]]+)\]")


def instruction(*names: str) -> Callable[[Builder], Builder]:
    """Registers an implementation. A name may take in leading modifiers, as `cp.async.bulk` does; the longest wins."""

    def register(builder: Builder) -> Builder:
        BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


@lru_cache(4096)
def _split_opcode(opcode: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    words = opcode.split(".")
    length = next((n for n in range(min(len(words), 5), 0, -1) if ".".join(words[:n]) in BUILDERS), 0)
    rest = words[length:]
    return ".".join(words[:length]), tuple(w for w in rest if w not in TYPES), tuple(w for w in rest if w in TYPES)


def split_operands(text: str) -> list[str]:
    return [operand.rstrip() for operand in _OPERAND.findall(text)]


def listed(text: str) -> list[str]:
    """The items between a pair of braces or parentheses."""
    return [part.strip() for part in text[1:-1].split(",") if part.strip()]


class Instruction:
    def __init__(self, statement: Statement, code: Symbols) -> None:
        self.name, modifiers, self.types = _split_opcode(statement.opcode)
        self.modifiers = list(modifiers)
        self.operands = split_operands(statement.operands)
        self.statement, self.scope, self.code = statement, statement.scope, code
        self.uses: list[int] = []
        self.address_uses: list[int] = []
        self.defines: list[int] = []
        self.borrows: list[int] = []
        """Registers that it goes on reading after it has been issued."""
        self.may_wait = False
        """Set by an implementation whose closures can return a signal."""

    def build(self) -> list[Op]:
        if not self.name:
            raise NotEmulated
        ops = BUILDERS[self.name](self)
        if self.modifiers:
            raise NotEmulated
        return ops if isinstance(ops, list) else [ops] if ops else []

    # Modifiers. Each is consumed when asked for; one that nobody asks for makes the instruction unsupported.

    def flag(self, name: str) -> bool:
        if name not in self.modifiers:
            return False
        self.modifiers.remove(name)
        return True

    def choice(self, *names: str, default: str = "") -> str:
        for modifier in self.modifiers:
            if modifier in names:
                self.modifiers.remove(modifier)
                return modifier
        return default

    def one_of(self, *names: str) -> str:
        if chosen := self.choice(*names):
            return chosen
        raise NotEmulated

    def ignore(self, pattern: re.Pattern[str]) -> None:
        self.modifiers = [modifier for modifier in self.modifiers if not pattern.fullmatch(modifier)]

    @property
    def type(self) -> str:
        if not self.types:
            raise Malformed("the instruction has no type")
        return self.types[0]

    def expect(self, *counts: int) -> None:
        if len(self.operands) not in counts:
            raise Malformed(f"expected {' or '.join(map(str, counts))} operands, found {len(self.operands)}")

    # Operands, each given by position or as text.

    def text(self, operand: int | str) -> str:
        if isinstance(operand, str):
            return operand
        if operand >= len(self.operands):
            raise Malformed(f"operand {operand + 1} is missing")
        return self.operands[operand]

    def register(self, operand: int | str) -> int | None:
        return self.code.register(self.text(operand), self.scope)

    def variable(self, name: str) -> Variable | None:
        return next((scope.variables[name] for scope in self.scope.outwards() if name in scope.variables), None)

    def integer(self, operand: int | str) -> int:
        return literals.integer(self.text(operand))

    def elements(self, operand: int | str) -> list[str]:
        """The parts of `{a, b}` or of a vector register; any other operand is its own only part."""
        text = self.text(operand)
        if text[0] == "{":
            return listed(text)
        width = next((scope.vectors[text] for scope in self.scope.outwards() if text in scope.vectors), 0)
        return [f"{text}.{axis}" for axis in "xyzw"[:width]] or [text]

    def source(self, operand: int | str, type_name: str) -> Reader:
        text, carrier = self.text(operand), TYPES[type_name]
        key = self.code.register(text, self.scope)
        if key is None:
            return self._other_source(text, type_name)
        self.uses.append(key)
        held = CARRIERS[key & 7]
        if (held is BOOL) != (carrier is BOOL) or held.itemsize < carrier.itemsize:
            raise Malformed(f"{text} cannot be read as .{type_name}")
        if held.itemsize > carrier.itemsize:
            low = UNSIGNED[carrier.itemsize]
            return lambda lanes: lanes[key].view(held).astype(low).view(carrier)

        def read(lanes: Lanes) -> Array:
            value = lanes[key]
            return value if value.dtype is carrier else value.view(carrier)

        return read

    def _other_source(self, text: str, type_name: str) -> Reader:
        carrier = TYPES[type_name]
        if carrier is BOOL and text.startswith("!") and self.register(name := text[1:].strip()) is not None:
            negated = self.source(name, "pred")
            return lambda lanes: ~negated(lanes)
        if text.startswith("{") and len(parts := self.elements(text)) == 1 and not parts[0].startswith("{"):
            return self.source(parts[0], type_name)
        if text[0] not in "0123456789-" and (wide := special_register(text) or self._symbol(text)):
            bits = carrier if carrier is BOOL else UNSIGNED[min(carrier.itemsize, 8)]
            return lambda lanes: wide(lanes).astype(bits, copy=False).view(carrier)
        value = literals.constant(text, type_name)
        return lambda lanes: value

    def _symbol(self, text: str) -> Reader | None:
        """The address, as int64, that `name`, `name+offset` or `name[index]` stands for."""
        if (element := _ARRAY_ELEMENT.fullmatch(text)) and (array := self.variable(element[1])):
            return self.code.address_of(array, literals.integer(element[2]) * TYPES[array.type].itemsize)
        if not (match := _NAME_AND_OFFSET.fullmatch(text)):
            return None
        if variable := self.variable(match[1]):
            return self.code.address_of(variable, literals.integer(match[2] or "0"))
        return self.code.function_address(match[1])

    def sources(self, operand: int | str, type_name: str, count: int | None = None) -> list[Reader]:
        return [self.source(part, type_name) for part in self._counted(operand, count)]

    def targets(self, operand: int | str, type_name: str, count: int | None = None) -> list[Writer]:
        return [self.target(part, type_name) for part in self._counted(operand, count)]

    def _counted(self, operand: int | str, count: int | None) -> list[str]:
        parts = self.elements(operand)
        if not parts or count not in (None, len(parts)):
            raise Malformed(f"expected {count or 'some'} elements in {self.text(operand)[:40]}")
        return parts

    def target(self, operand: int | str, type_name: str) -> Writer:
        """A register wider than the type receives the value extended, by its sign if it has one."""
        text, carrier = self.text(operand).strip("{} \t"), TYPES[type_name]
        if text == "_":
            return lambda lanes, value: None
        key = self.code.register(text, self.scope)
        if key is None:
            raise Malformed(f"{text[:40]!r} is not a declared register")
        self.defines.append(key)
        held = CARRIERS[key & 7]
        if (held is BOOL) != (carrier is BOOL) or held.itemsize < carrier.itemsize:
            raise Malformed(f"{text} cannot be written as .{type_name}")
        if held.itemsize > carrier.itemsize:
            bits = carrier if carrier.kind == "i" else UNSIGNED[carrier.itemsize]
            return lambda lanes, value: lanes.__setitem__(key, value.view(bits).astype(held))
        return lambda lanes, value: lanes.__setitem__(key, value)

    def target_pair(self, operand: int, type_name: str) -> tuple[Writer, Writer | None]:
        """The `d|p` form, whose predicate is optional."""
        first, _, second = self.text(operand).partition("|")
        return self.target(first or "?", type_name), self.target(second, "pred") if second else None

    def address(self, operand: int | str) -> Reader:
        """`[base+offset]` as int64. A 32-bit base wraps at 32 bits."""
        text = self.text(operand)
        if text[0] != "[" or text[-1] != "]":
            raise Malformed(f"expected an address in brackets, found {text[:40]!r}")
        text = text[1:-1].strip()
        match = _NAME_AND_OFFSET.fullmatch(text)
        if match is None:
            return self.source(text or "?", "s64")
        key = self.code.register(match[1], self.scope)
        if key is None:
            return self._symbol(text) or self.source(text, "s64")
        self.address_uses.append(key)
        offset = literals.integer(match[2] or "0")
        if CARRIERS[key & 7] is U64:
            base, step = self.source(match[1], "s64"), np.array([offset % 2**64], U64).view(S64)
            return (lambda lanes: base(lanes) + step) if offset else base
        base, step = self.source(match[1], "u32"), np.array([offset % 2**32], U32)
        return lambda lanes: (base(lanes) + step).astype(S64)

    def map(self, function: Callable[..., Any], result: str, *types: str) -> Op:
        """The whole of a lane-by-lane instruction `d, a, b, ...`."""
        self.expect(len(types) + 1)
        readers = [self.source(position, type_name) for position, type_name in enumerate(types, 1)]
        write = self.target(0, result)
        if len(readers) == 1:
            (a,) = readers
            return lambda lanes: write(lanes, function(a(lanes)))
        if len(readers) == 2:
            a, b = readers
            return lambda lanes: write(lanes, function(a(lanes), b(lanes)))
        if len(readers) == 3:
            a, b, c = readers
            return lambda lanes: write(lanes, function(a(lanes), b(lanes), c(lanes)))
        return lambda lanes: write(lanes, function(*[read(lanes) for read in readers]))
