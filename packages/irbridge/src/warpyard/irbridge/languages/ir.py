"""LLVM IR made elsewhere. Constants reach it when it is linked, as the values of its external globals."""

from __future__ import annotations

from warpyard.core import files
from warpyard.core.directive_scanner import SEMICOLONS

from ..llvm.messages import Unit
from .driver import Language, Translation


class Text(Language):
    name, suffixes = "LLVM IR", (".ll",)
    syntax, function = SEMICOLONS, r'\bdefine\b[^@]*@"?([-\w$.]+)'

    def translate(self, job: Translation) -> Unit:
        return Unit(job.name, files.read_text(job.path))


class Bitcode(Language):
    name, suffixes = "LLVM bitcode", (".bc",)

    def translate(self, job: Translation) -> Unit:
        return Unit(job.name, files.read_bytes(job.path))


TEXT, BITCODE = Text(), Bitcode()
