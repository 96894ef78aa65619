"""The container of an artifact: a zip file with a versioned manifest and content-named members."""

from __future__ import annotations

import io
import json
import re
import zipfile
import zlib
from functools import cache
from typing import Any, TypeVar

from . import codec
from .errors import ArtifactError, WarpyardError

FORMAT = "warpyard-artifact"
VERSION = 2
MANIFEST = "manifest.json"
MAX_BYTES = 1 << 30
"""The limit on an archive, packed or unpacked."""
MAX_MANIFEST_BYTES = 64 << 20
MAX_MEMBERS = 65535
MAX_INFLATION = 200
"""The limit on a member's unpacked size over its packed size. PTX and cubins stay under 40."""
_SMALL = 1 << 20
"""Members up to this size may inflate by any factor."""

Record = TypeVar("Record")


def pack(record: Any) -> bytes:
    """The same record always gives the same bytes."""
    members: dict[str, bytes] = {}
    manifest = {"format": FORMAT, "version": VERSION, **codec.encode(record, type(record), members)}
    entries = {MANIFEST: json.dumps(manifest, separators=(",", ":")).encode(), **dict(sorted(members.items()))}
    if sum(map(len, entries.values())) > MAX_BYTES or len(entries[MANIFEST]) > MAX_MANIFEST_BYTES:
        raise ArtifactError(f"the artifact would exceed {MAX_BYTES} bytes; build fewer variants with configs=")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in entries.items():
            info = zipfile.ZipInfo(name)  # dated 1980, not today
            info.external_attr = 0o644 << 16
            too_even = len(content) > _SMALL and len(zlib.compress(content)) * MAX_INFLATION < 2 * len(content)
            archive.writestr(info, content, zipfile.ZIP_STORED if too_even else zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def unpack(data: bytes, kind: type[Record], label: str) -> Record:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return _read(archive, kind)
    except WarpyardError as error:
        raise ArtifactError(f"{label}: {error}") from None
    except RecursionError:
        raise ArtifactError(f"{label}: the manifest is nested too deeply") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        raise ArtifactError(
            f"{label} is truncated, damaged or not an artifact ({error}); copy or build it again"
        ) from None


def _read(archive: zipfile.ZipFile, kind: type[Record]) -> Record:
    entries = {info.filename: info for info in archive.infolist()}
    if len(entries) > MAX_MEMBERS or sum(info.file_size for info in entries.values()) > MAX_BYTES:
        raise ArtifactError(f"it unpacks to more than the limit of {MAX_BYTES} bytes in {MAX_MEMBERS} files")
    for name, info in entries.items():
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ArtifactError(f"member {name!r} is not a plain file name inside the archive")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ArtifactError(f"member {name} is neither stored nor deflated")
        if info.file_size > max(_SMALL, MAX_INFLATION * info.compress_size):
            raise ArtifactError(f"member {name} unpacks to over {MAX_INFLATION} times its size, which is the limit")

    @cache
    def member(name: str) -> bytes:
        if name not in entries:
            raise ArtifactError(f"the archive has no member {name!r}")
        with archive.open(name) as stream:
            return stream.read(entries[name].file_size + 1)

    if MANIFEST in entries and entries[MANIFEST].file_size > MAX_MANIFEST_BYTES:
        raise ArtifactError(f"the manifest is larger than the limit of {MAX_MANIFEST_BYTES} bytes")
    manifest = json.loads(member(MANIFEST))
    if not isinstance(manifest, dict) or manifest.pop("format", None) != FORMAT:
        raise ArtifactError("this zip file is not a Warpyard artifact")
    version = manifest.pop("version", None)
    if version not in (1, VERSION):
        raise ArtifactError(
            f"it has format version {version!r}, and this release reads versions 1 to {VERSION}; upgrade Warpyard"
        )
    if version == 1 and manifest.get("frontend") == "cuda":  # Version 1 had no field for it; the frontend implied it.
        manifest["wisdom_rules"] = "volume"
    return codec.decode(manifest, kind, member, "manifest")
