"""The files beside a capture's JSON: raw or gzipped bytes, each known by its SHA-1."""

from __future__ import annotations

import gzip
import hashlib
import zlib
from pathlib import Path
from typing import Any

from warpyard.core import ArtifactError, StorageError, files

from .names import data_name

MAX_ARRAY_BYTES = 64 << 30
MAX_UNDECLARED_BYTES = 2 << 30
"""What a gzipped file may unpack to when its capture does not give the size, as Kernel Launcher's do not."""

_SAMPLE_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 24


def _sha1(content: Any) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


class DataWriter:
    """Equal contents share a file."""

    def __init__(self, directory: Path, key: str) -> None:
        self._directory, self._key = directory, key
        self._names: dict[str, str] = {}

    def add(self, content: bytes, suffix: str = ".bin") -> tuple[str, str]:
        """The file's name, and the hash of `content`."""
        digest = _sha1(content)
        if digest not in self._names:
            # Noise takes seconds per gigabyte to compress and hardly shrinks, so a sample decides.
            sample = content[:_SAMPLE_BYTES]
            if suffix == ".bin" and len(content) > 4096 and 2 * len(zlib.compress(sample, 1)) < len(sample):
                if len(packed := gzip.compress(content, 1, mtime=0)) < len(content):
                    content, suffix = packed, ".bin.gz"
            name = data_name(self._key, suffix)
            files.write_atomically(self._directory / name, content)
            self._names[digest] = name
        return self._names[digest], digest

    def discard(self) -> None:
        for name in self._names.values():
            (self._directory / name).unlink(missing_ok=True)


def read_data(directory: Path, name: str, digest: str | None, size: int | None = None) -> bytes | bytearray:
    if Path(name).name != name or "\0" in name:
        raise ArtifactError(f"a capture names the file {name!r}, but its files must lie in its data directory")
    path = directory / name
    if path.exists() and not path.is_file():
        raise ArtifactError(f"{path} is not a plain file")
    if name.endswith(".gz"):
        content: bytes | bytearray = _unpack(path, MAX_UNDECLARED_BYTES if size is None else size)
    else:
        content = files.read_bytes(path, MAX_ARRAY_BYTES if size is None else size)
    if size not in (None, len(content)) or digest not in (None, _sha1(content)):
        raise ArtifactError(f"{path} is damaged: it does not match the hash or the size in its capture")
    return content


def _unpack(path: Path, limit: int) -> bytearray:
    content = bytearray()
    try:
        with gzip.open(path) as stream:
            while chunk := stream.read(min(_CHUNK_BYTES, limit + 1)):
                content += chunk
                if len(content) > limit:
                    raise ArtifactError(f"{path} unpacks to more than {limit} bytes, the limit for this array")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ArtifactError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    return content
