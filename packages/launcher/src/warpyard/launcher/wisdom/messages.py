"""Kernel Launcher's log: lines on standard error, at the level that `KERNEL_LAUNCHER_LOG` sets."""

from __future__ import annotations

import logging
import os
import sys

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING, "warning": logging.WARNING}


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "WARN" if record.levelno == logging.WARNING else record.levelname
        print(f"KERNEL_LAUNCHER [{level}] {record.getMessage()}", file=sys.stderr)


log = logging.getLogger("warpyard.wisdom")
log.addHandler(_StandardError())
log.propagate = False

_wanted = os.environ.get("KERNEL_LAUNCHER_LOG") or "info"
log.setLevel(_LEVELS.get(_wanted.lower(), logging.DEBUG))
if _wanted.lower() not in _LEVELS:
    log.warning("KERNEL_LAUNCHER_LOG is %r, not debug, info or warn; using debug", _wanted)
