"""Where wisdom is looked for, and which launches are captured."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from warpyard.core import ArgumentError
from warpyard.core.files import PathLike

from .messages import log

_PLAIN = ("CAPTURE", "TUNE")
_FORCED = ("CAPTURE_FORCE", "FORCE_CAPTURE", "TUNE_FORCE", "FORCE_TUNE")


@dataclass(frozen=True)
class CaptureRule:
    """`pattern` is matched against the whole tuning key, with `*` as the only wildcard."""

    pattern: str
    force: bool = False
    """Capture even when there is wisdom for this device and problem size."""
    skip_launches: int = 0

    def __post_init__(self) -> None:
        if self.skip_launches < 0:
            raise ArgumentError(f"skip_launches cannot be negative, and is {self.skip_launches}")

    def matches(self, key: str) -> bool:
        head, *rest = self.pattern.split("*")
        if not rest:
            return key == head
        # An atomic group takes each middle part at its first place, so many stars cannot make this slow.
        middle = "".join(f"(?>.*?{re.escape(part)})" for part in rest[:-1])
        return re.fullmatch(f"{re.escape(head)}{middle}.*{re.escape(rest[-1])}", key, re.S) is not None


class WisdomSettings:
    """`wisdom_dir` is a directory, or several in the order in which they are searched."""

    def __init__(
        self,
        wisdom_dir: PathLike | Iterable[PathLike] = ".",
        capture_dir: PathLike = ".",
        rules: Iterable[CaptureRule | str] = (),
    ) -> None:
        listed = [wisdom_dir] if isinstance(wisdom_dir, str | os.PathLike) else wisdom_dir
        self.wisdom_dirs = [Path(directory) for directory in listed]
        self.capture_dir = Path(capture_dir)
        self.rules = [CaptureRule(rule) if isinstance(rule, str) else rule for rule in rules]

    def capture_skips(self, key: str, exact: bool) -> int | None:
        """How many launches pass before the one that is captured; None if none is."""
        matching = [rule for rule in self.rules if rule.matches(key)]
        if not any(rule.force or not exact for rule in matching):
            return None
        return min(rule.skip_launches for rule in matching)

    def __repr__(self) -> str:
        return f"WisdomSettings({list(map(str, self.wisdom_dirs))}, {str(self.capture_dir)!r}, {self.rules})"


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(f"KERNEL_LAUNCHER_{name}") for name in names)), "")


def _patterns(text: str) -> list[str]:
    if text in ("0", "false", "FALSE"):
        return []
    return ["*"] if text in ("1", "true", "TRUE") else [pattern for pattern in re.split("[,|;]", text) if pattern]


@cache
def _skips(text: str) -> int | None:
    if re.fullmatch(r"\s*\+?[0-9]{1,18}\s*", text or "0"):
        return int(text or "0")
    log.warning("KERNEL_LAUNCHER_CAPTURE_SKIP is %r, not a number of launches; nothing will be captured", text)
    return None


def _from_environment() -> WisdomSettings:
    skips = _skips(_variable("CAPTURE_SKIP", "SKIP"))
    rules = [
        CaptureRule(pattern, name in _FORCED, skips)
        for name in _PLAIN + _FORCED
        for pattern in _patterns(_variable(name))
        if skips is not None
    ]
    directories = [".", *filter(None, re.split("[:;,]", _variable("WISDOM")))]
    return WisdomSettings(directories, _variable("CAPTURE_DIR", "DIR") or ".", rules)


_global: WisdomSettings | None = None
"""The environment decides until a program changes a global setting."""


def default_wisdom_settings() -> WisdomSettings:
    return _from_environment() if _global is None else copy.deepcopy(_global)


def _editable() -> WisdomSettings:
    global _global
    _global = _global or _from_environment()
    return _global


def set_global_wisdom_directory(directory: PathLike) -> None:
    _editable().wisdom_dirs = [Path(directory)]


def append_global_wisdom_directory(directory: PathLike) -> None:
    _editable().wisdom_dirs.append(Path(directory))


def set_global_capture_directory(directory: PathLike) -> None:
    _editable().capture_dir = Path(directory)


def add_global_capture_pattern(rule: CaptureRule | str) -> None:
    _editable().rules.append(CaptureRule(rule) if isinstance(rule, str) else rule)
