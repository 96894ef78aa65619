"""The names of a capture's files, as Kernel Launcher forms them."""

from __future__ import annotations

import hashlib
import secrets
import string
from collections.abc import Sequence

from ..wisdom import sanitise

_LONGEST_STEM = 180


def _stem(key: str) -> str:
    stem = sanitise(key)
    if len(stem) <= _LONGEST_STEM:
        return stem
    return f"{stem[: _LONGEST_STEM - 13]}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"


def capture_name(key: str, problem_size: Sequence[int]) -> str:
    sizes = list(problem_size)
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes.pop()
    return f"{_stem(key)}_{'x'.join(map(str, sizes))}.json"


def data_name(key: str, suffix: str) -> str:
    return f"{_stem(key)}_{''.join(secrets.choice(string.digits + string.ascii_lowercase) for _ in range(8))}{suffix}"
