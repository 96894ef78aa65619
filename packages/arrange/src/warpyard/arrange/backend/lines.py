"""Points the line information of Triton's PTX at the user's source."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable

from ..compiler.code import Origin

__all__ = ["Origin", "relocated"]

_LOC = r"(?m)^[ \t]*\.loc\s.*"


def relocated(ptx: str, first: Origin, users: Callable[[str, int], Origin | None]) -> str:
    """`users` gives the user's line for one that Triton names, if there is one.

    An inlined function of Triton's own library thus takes the line of its call.
    """
    files = {
        int(number): os.fsdecode(codecs.escape_decode(name)[0])  # type: ignore[arg-type]
        for number, name in re.findall(r'\.file\s+(\d+)\s+"((?:[^"\\]|\\.)*)"', ptx)
    }
    by_name = {os.path.basename(file): file for file in reversed(files.values())}
    numbers: dict[str, int] = {}
    latest = first

    def relocate(match: re.Match[str]) -> str:
        nonlocal latest
        places = [
            (files.get(int(at), ""), n) for at, n in re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)", match[0])
        ]
        # Older LLVMs give the callers only in a comment, by the names of their files.
        callers = re.findall(r"@\[ (.*?):(\d+)", match[0])
        places += [(by_name.get(os.path.basename(name), ""), line) for name, line in callers]
        found = (users(file, int(line)) for file, line in places if file and int(line))
        latest = next(filter(None, found), latest)
        return f"\t.loc\t{numbers.setdefault(latest.file, len(numbers) + 1)} {latest.line} 0"

    # The debug sections after the code would no longer match it.
    code = re.split(r"^\s*\.(?:file|section)\s", ptx, maxsplit=1, flags=re.MULTILINE)[0]
    # Newer LLVMs count the lines of inline assembly as lines of the source. Only the first of them is right.
    code = re.sub(r"(?s)(// begin inline asm\n(?:\s*\.loc[^\n]*)?)(.*?// end inline asm)", _without_later_lines, code)
    code = re.sub(_LOC, relocate, code)
    return code + "".join(f'\t.file\t{number} "{_quotable(file)}"\n' for file, number in numbers.items())


def _without_later_lines(assembly: re.Match[str]) -> str:
    return assembly[1] + re.sub(_LOC, "", assembly[2])


def _quotable(path: str) -> str:
    """PTX is ASCII, and its strings take C's octal escapes."""
    data = path.encode(errors="surrogateescape")
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in data)
