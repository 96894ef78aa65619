"""Reading and writing whole files, with errors that name them."""

from __future__ import annotations

import os
from pathlib import Path

from .errors import StorageError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike, limit: int | None = None) -> bytes:
    try:
        size = os.stat(path).st_size
        if limit is None or size <= limit:
            return Path(path).read_bytes()
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    raise StorageError(f"{path} has {size} bytes; the limit is {limit}")


def read_text(path: PathLike, limit: int | None = None) -> str:
    """UTF-8 with or without a byte-order mark, with line ends as `\\n`."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise StorageError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8") from None


def write_atomically(path: PathLike, data: bytes | str) -> None:
    """Readers see the old file or the whole new one, even if this process is killed or the disk fills."""
    final = Path(path).resolve()
    scratch = final.parent / f".{os.urandom(8).hex()}.tmp"
    try:
        if final.is_char_device() or final.is_fifo():  # Renaming would replace /dev/null itself.
            scratch = final
        scratch.write_bytes(data.encode() if isinstance(data, str) else data)
        if scratch != final:
            os.replace(scratch, final)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if scratch != final and scratch.exists():
            scratch.unlink()
