"""Debug metadata, read from the printed IR."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from . import text

_NODE = re.compile(r"^(!\d+) = (?:distinct )?!(\w*)[({](.*)[)}]$", re.MULTILINE)
_FIELD = re.compile(rf"(\w+): ({text.STRING}|[^,]*)")
# The device library and the languages' own libraries: a report should name the line that called into them.
_NOT_THE_USERS = re.compile(
    r"^/rustc/|/library/(core|alloc|std)/|/lib/(std|libcxx|include|compiler_rt)/|/irbridge/library/"
    r"|(^|/)warpyard\.(h|rs|zig)$|<unknown>|/include/c\+\+/"
)


class Metadata:
    """Nodes are referred to as the IR does, by `!12`."""

    def __init__(self, ir: str) -> None:
        self._nodes = {match[1]: (match[2], match[3]) for match in _NODE.finditer(ir)}
        self._fields: dict[str, dict[str, str]] = {}

    def kind(self, node: str | None) -> str:
        return self._nodes.get(node or "", ("", ""))[0]

    def fields(self, node: str | None) -> dict[str, str]:
        """Empty for a missing node or `null`."""
        if node is None or node not in self._nodes:
            return {}
        if node not in self._fields:
            self._fields[node] = dict(_FIELD.findall(self._nodes[node][1]))
        return self._fields[node]

    def name(self, node: str | None) -> str:
        return text.unescape(self.fields(node).get("name", ""))

    def items(self, node: str | None) -> list[str]:
        return text.split(self._nodes.get(node or "", ("", ""))[1])

    def of_kind(self, kind: str) -> Iterator[str]:
        return (node for node, (found, _) in self._nodes.items() if found == kind)

    def fresh(self) -> str:
        """The name for a node that is about to be added."""
        node = f"!{max((int(node[1:]) for node in self._nodes), default=0) + 1}"
        self._nodes[node] = ("", "")
        return node

    def path(self, file: str | None) -> str:
        fields = self.fields(file)
        return os.path.normpath(os.path.join(*(text.unescape(fields.get(k, "")) for k in ("directory", "filename"))))

    def _file_of(self, location: str) -> str:
        return self.path(self.fields(self.fields(location).get("scope")).get("file"))

    def users_location(self, location: str) -> str:
        """The innermost of the inlined calls behind `location` that stands in the user's own source."""
        while _NOT_THE_USERS.search(self._file_of(location)) and "inlinedAt" in self.fields(location):
            location = self.fields(location)["inlinedAt"]
        return location

    def where(self, instruction: str) -> str:
        """`file:line: ` for an instruction that has a location."""
        found = re.search(r"!dbg (!\d+)", instruction)
        if found is None or self.kind(found[1]) != "DILocation":
            return ""
        location = self.users_location(found[1])
        return f"{self._file_of(location)}:{self.fields(location)['line']}: "
