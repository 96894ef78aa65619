"""The disk cache. Entries appear whole or not at all, so processes share it without locks."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path

from warpyard.core import StorageError, __version__, files

from .. import settings

_DIGEST_BYTES = 32


def path_of(key: str) -> Path:
    digest = hashlib.sha256(f"{__version__}\n{key}".encode(errors="surrogateescape")).hexdigest()
    return settings.cache_dir() / "builds" / digest[:2] / digest[2:42]


def read(key: str) -> bytes | None:
    """A damaged entry counts as missing, and is then built again."""
    try:
        stored = path_of(key).read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == stored[:_DIGEST_BYTES] else None


def write(key: str, content: bytes) -> None:
    """A cache that cannot be written costs time, not the launch."""
    path = path_of(key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, hashlib.sha256(content).digest() + content)
    except (OSError, StorageError) as error:
        warnings.warn(f"this build is not cached: {error}. Free space or set WARPYARD_CACHE_DIR.", stacklevel=2)


def remember(key: str, produce: Callable[[], bytes]) -> bytes:
    content = read(key)
    if content is None:
        write(key, content := produce())
    return content
