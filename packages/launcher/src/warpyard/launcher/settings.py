"""The `WARPYARD_*` environment, read afresh at each use."""

from __future__ import annotations

import os
from pathlib import Path

from warpyard.core import ArgumentError, Target

_SWITCH = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}

overrides: dict[str, str] = {}
"""Values set from Python, by the variable's name. They come before the environment."""


def _read(name: str) -> str:
    return overrides.get(name) or os.environ.get(name, "").strip()


def _switch(name: str) -> bool | None:
    text = _read(name)
    if text and text.lower() not in _SWITCH:
        raise ArgumentError(f"{name} is {text!r}; set it to 0 or 1")
    return _SWITCH.get(text.lower())


def device() -> str | None:
    return _read("WARPYARD_DEVICE") or None


def target() -> Target | None:
    text = _read("WARPYARD_TARGET")
    return Target.parse(text) if text else None


def check() -> bool:
    return bool(_switch("WARPYARD_CHECK"))


def tune() -> bool | None:
    return _switch("WARPYARD_TUNE")


def cache_dir() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(_read("WARPYARD_CACHE_DIR") or home / "warpyard").expanduser()


def workers() -> int:
    """How many builds may run at once."""
    text = _read("WARPYARD_WORKERS")
    if text and not (text.isdecimal() and int(text) > 0):
        raise ArgumentError(f"WARPYARD_WORKERS is {text!r}; set it to a positive whole number")
    return int(text) if text else len(os.sched_getaffinity(0))
