"""T4, the format in which auto-tuners exchange results."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from warpyard.core import files

from .cache_file import encoded
from .trials import Result, Trials

_INVALIDITY = {
    "ok": "correct",
    "wrong": "correctness",
    "compile": "compile",
    "invalid": "constraints",
    "fault": "runtime",
    "timeout": "timeout",
}


def _entry(result: Result) -> dict[str, Any]:
    timed = result.ok and result.time is not None
    return {
        "timestamp": result.timestamp,
        "configuration": dict(result.config),
        "times": {
            "compilation": result.compile_time,  # Kernel Tuner's spelling
            "compilation_time": result.compile_time,  # the schema's
            "benchmark": sum(result.times),
            "framework": 0,
            "search_algorithm": 0,
            "validation": result.verification_time,
            "runtimes": list(result.times),
        },
        "invalidity": _INVALIDITY[result.status],
        "correctness": int(result.ok),
        "measurements": [{"name": "time", "value": result.time, "unit": "ms"}] if timed else [],
        "objectives": ["time"],
    }


def write_t4(path: files.PathLike, results: Trials) -> Path:
    document = {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds"},
        "results": [_entry(trial) for trial in results.trials],
    }
    files.write_atomically(path, encoded(Path(path), json.dumps(document, indent=1) + "\n"))
    return Path(path)
