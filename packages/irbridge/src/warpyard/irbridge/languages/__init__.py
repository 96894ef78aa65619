"""The drivers that turn each language into unoptimised LLVM IR.

Unoptimised, because the optimisers of Rust and Zig do not know that a barrier must not be copied into branches.
"""

from __future__ import annotations

import os

from warpyard.core import CompileError

from .c import CPP, C
from .driver import Compiler, Language, Translation
from .ir import BITCODE, TEXT
from .rust import RUST
from .zig import ZIG

__all__ = ["COMPILED", "SUFFIXES", "Compiler", "Language", "Translation", "language_of"]

COMPILED = (C, CPP, RUST, ZIG)
SUFFIXES = {suffix: language for language in (*COMPILED, TEXT, BITCODE) for suffix in language.suffixes}


def language_of(path: str) -> Language:
    suffix = os.path.splitext(path)[1]
    if suffix.lower() not in SUFFIXES:
        raise CompileError(f"cannot tell the language of {path}; irbridge reads {', '.join(SUFFIXES)}")
    return CPP if suffix == ".C" else SUFFIXES[suffix.lower()]
