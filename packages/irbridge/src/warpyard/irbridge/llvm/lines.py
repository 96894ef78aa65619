"""Cuts debug information down to the `.file` and `.loc` lines that the emulator's reports and profilers use."""

from __future__ import annotations

import os
import re

from . import text
from .metadata import Metadata

MIRROR = "/warpyard-sources"
"""The folder, inside a scratch folder, under which the user's files are copied."""


def relative_files(ir: str, folder: str) -> str:
    """Names the user's files relative to `folder`, so that no scratch path reaches an artifact."""
    metadata = Metadata(ir)

    def rename(match: re.Match[str]) -> str:
        path = metadata.path(match[1])
        if path.startswith(folder.partition(MIRROR)[0] + MIRROR):
            path = os.path.relpath(path, folder)
        return f'{match[1]} = !DIFile(filename: {text.quote(path)}, directory: "")'

    return re.sub(r"^(!\d+) = !DIFile\(.*$", rename, ir, flags=re.MULTILINE)


def only_lines(ir: str) -> str:
    """Drops variables and types from the output; with them the PTX would be a `debug` target, left unoptimised."""
    ir = re.sub(r"^\s+#dbg_\w+\(.*\n", "", ir, flags=re.MULTILINE)
    return re.sub(
        r"^(!\d+ = distinct !DICompileUnit\(.*emissionKind: )\w+", r"\1DebugDirectivesOnly", ir, flags=re.MULTILINE
    )


def point_at_user(ir: str) -> str:
    """Gives each instruction that was inlined from a library the location of the user's call."""
    metadata = Metadata(ir)
    locations: dict[str, str] = {}

    def relocate(match: re.Match[str]) -> str:
        if not match["start"]:
            locations.clear()
            return match[0]
        location = metadata.users_location(match["location"])
        # Instruction selection merges a load into its bitcast, and would report the access at the line of the use.
        if cast := re.search(rf"= bitcast .*(%{text.NAME}) to ", match["start"]):
            location = locations.get(cast[1], location)
        locations[match["start"].split(None, 1)[0]] = location
        return match["start"] + location

    return re.sub(r"^(?P<start>  .*, !dbg )(?P<location>!\d+)|^define ", relocate, ir, flags=re.MULTILINE)


def used_files(ptx: str) -> str:
    """Drops the files that no line refers to, and names library files without the folder that they are installed in."""
    used = set(re.findall(r"^\s*\.loc\s+(\d+)", ptx, re.MULTILINE))

    def tidy(match: re.Match[str]) -> str:
        name = re.sub(r"^/.*/(?:irbridge/library|lib(?=/(?:std|libcxx|include)/))/", "", match[2])
        name = name.replace('\\"', "\\042")  # The assembler ends a string at any quote, escaped or not.
        return f'\t.file\t{match[1]} "{name}"\n' if match[1] in used else ""

    return re.sub(r'^[ \t]*\.file\s+(\d+) "(.*)"\n', tidy, ptx, flags=re.MULTILINE)
