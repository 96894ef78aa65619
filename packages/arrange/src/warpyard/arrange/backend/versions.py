"""Which Triton is installed, and what it is asked to compile for."""

from __future__ import annotations

import functools
import os
from importlib import metadata

from warpyard.core import Target, __version__
from warpyard.launcher.frontends import settings, toolchain

PTX_VERSION = 87
"""The lowest that serves every instruction that Triton emits, except that `sm_103a` needs 8.8."""


@functools.cache
def triton_version() -> str:
    return metadata.version("triton")


def all_versions() -> str:
    """Of everything between a Triton function and its cubin."""
    return str((__version__, triton_version(), toolchain.version(), PTX_VERSION))


def has_copy_engine(target: Target) -> bool:
    return capability_of(target) >= 90


def capability_of(target: Target) -> int:
    """Triton makes code for one architecture alone of capability 90 and up, so a portable target gets Ada's."""
    return target.number if target.suffix == "a" else min(target.number, 89)


def debugs() -> bool:
    return os.environ.get("TRITON_DEBUG", "").lower() in ("1", "true", "on", "y", "yes")


def checks_assertions() -> bool:
    return settings.check() or debugs()
