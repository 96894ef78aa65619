"""Tuning results on disk, and the choice among them."""

from .directories import load_best_config, load_records, process_wisdom_file
from .file import read_wisdom, sanitise, write_wisdom
from .messages import log
from .selection import WisdomResult
from .settings import (
    CaptureRule,
    WisdomSettings,
    add_global_capture_pattern,
    append_global_wisdom_directory,
    default_wisdom_settings,
    set_global_capture_directory,
    set_global_wisdom_directory,
)
from .store import ranked, records_of

__all__ = [
    "CaptureRule",
    "WisdomResult",
    "WisdomSettings",
    "add_global_capture_pattern",
    "append_global_wisdom_directory",
    "default_wisdom_settings",
    "load_best_config",
    "load_records",
    "log",
    "process_wisdom_file",
    "ranked",
    "read_wisdom",
    "records_of",
    "sanitise",
    "set_global_capture_directory",
    "set_global_wisdom_directory",
    "write_wisdom",
]
