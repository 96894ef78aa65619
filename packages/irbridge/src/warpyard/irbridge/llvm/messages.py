"""What passes between the caller and the LLVM child."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Member = tuple[str, str, int, int]
"""A run of scalars in a struct: name, element type (or `pointer`), offset and count."""


class Refusal(Exception):
    """The input cannot become a kernel. The caller raises the text as a `CompileError`."""


@dataclass(frozen=True)
class Unit:
    """One file's IR: bitcode, or text."""

    name: str
    code: bytes | str = field(repr=False)
    host: bool = False
    """Compiled for this machine's CPU on purpose, to be retargeted."""
    folder: str = ""
    """Where the compiler ran. Line information names files relative to it."""


@dataclass(frozen=True)
class Parameter:
    """A kernel parameter, as far as debug information and IR attributes tell."""

    name: str
    kind: Literal["array", "scalar", "struct"]
    spelling: str
    dtype: str | None = None
    also: tuple[str, ...] = ()
    writable: bool = True
    nullable: bool = True
    alignment: int = 1
    """Of the address for an array, and of the value for a struct."""
    size: int = 0
    """The bytes of a struct, or those that a reference promises to be there."""
    members: tuple[Member, ...] = ()
    """Empty for a struct that can be given only as bytes, such as one with a union or bit fields."""


@dataclass(frozen=True)
class Entry:
    name: str
    symbol: str
    """The name in the PTX."""
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Request:
    units: tuple[Unit, ...]
    names: tuple[str, ...] = ()
    """The kernels wanted; none means all that the naming rule finds."""
    constants: dict[str, Any] = field(default_factory=dict)
    """Values for the external constants that the IR declares."""
    processor: str = "sm_80"
    ptx_version: int = 80
    libdevice: str | None = None
    stub_undefined: bool = False
    stop_after: Literal["signatures", "ir", "ptx"] = "ptx"


@dataclass(frozen=True)
class Result:
    entries: tuple[Entry, ...]
    notes: tuple[str, ...] = ()
    ir: str = ""
    bitcode: bytes = b""
    ptx: str = ""
