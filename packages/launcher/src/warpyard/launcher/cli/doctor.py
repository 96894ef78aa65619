"""`warpyard doctor`."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from dataclasses import asdict, replace
from importlib import metadata

import typer

from warpyard.core import WarpyardError, __version__

from .. import devices, frontends, settings
from ..devices import driver
from ..frontends import Finding
from .output import Json, print_json, print_table

_PARTS = {f"warpyard-{part}" for part in ("core", "launcher", "tile-dsl", "arrange", "irbridge")}


def _packages() -> Finding:
    found = {(entry.name or "").replace("_", "-"): entry.version for entry in metadata.distributions()}
    ours = {name: version for name, version in sorted(found.items()) if name == "warpyard" or name in _PARTS}
    detail = ", ".join(f"{name} {version}" for name, version in ours.items()) or f"{__version__}, from a source tree"
    if "warpyard" in ours and len(ours) > 1:
        remedy = f"the root and the parts own the same files: pip uninstall {' '.join(ours)}, then install one kind"
        return Finding("packages", False, detail, remedy, required=True)
    return Finding("packages", len(set(ours.values())) < 2, detail, "install them all from one release", required=True)


def _devices() -> Iterator[Finding]:
    try:
        count, reason = driver.count_devices()
        if not count:
            yield Finding("GPU", False, reason, "kernels still build, and run on the emulator")
    except WarpyardError as error:
        count = 0
        yield Finding("GPU", False, str(error), required=True)
    for ordinal in range(count):
        try:
            gpu = devices.gpu(ordinal)
        except WarpyardError as error:
            yield Finding(f"cuda:{ordinal}", False, str(error))
            continue
        detail = f"{gpu.name}, {gpu.target}, driver for CUDA {driver.version_text(gpu.driver_version)}"
        yield Finding(gpu.label, True, detail, required=True)
    yield Finding("emulator", True, str(devices.emulator().target))


def _compilers() -> Iterator[Finding]:
    from .. import toolchain

    try:
        paths = toolchain.library_paths()
        for name, (major, minor) in toolchain.library_versions().items():
            yield Finding(name, True, f"{major}.{minor}, {paths[name]}", required=True)
    except WarpyardError as error:
        yield Finding("compilers", False, str(error), required=True)


def _cache() -> Finding:
    folder = settings.cache_dir().absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    usable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return Finding("cache", usable, str(folder), "set WARPYARD_CACHE_DIR to a folder that can be written")


def _frontends() -> Iterator[Finding]:
    found = frontends.installed()
    for name, frontend in found.items():
        if isinstance(frontend, Exception):
            yield Finding(name, False, f"cannot be imported: {frontend}", "install it again", required=True)
            continue
        yield Finding(name, True, "installed")
        for finding in frontend.diagnose():
            yield replace(finding, subject=f"{name}: {finding.subject}")
    for name in sorted({"tile_dsl", "arrange", "irbridge"} - set(found)):
        yield Finding(name, False, "not installed", f"in a checkout: pip install ./packages/{name}")


def doctor(as_json: Json = False) -> None:
    """Say what is installed, what is missing, and how to get it. Fails if something essential is broken."""
    python = Finding("Python", True, f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    findings = [python, _packages(), *_devices(), *_compilers(), _cache(), *_frontends()]
    if as_json:
        print_json([asdict(finding) | ({"remedy": ""} if finding.ok else {}) for finding in findings])
    else:
        columns = {
            "subject": lambda f: f.subject,
            "state": lambda f: "ok" if f.ok else "BROKEN" if f.required else "missing",
            "detail": lambda f: f.detail + (f"; {f.remedy}" if f.remedy and not f.ok else ""),
        }
        print_table(findings, columns)
    if any(finding.required and not finding.ok for finding in findings):
        raise typer.Exit(1)
