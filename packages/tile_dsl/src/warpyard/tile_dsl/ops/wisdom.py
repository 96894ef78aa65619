"""The wisdom that ships with the operators: JSON files of named tables, measured by the scripts in `benchmarks/`.

A row of a table is a problem size, its microseconds, and the values of the tunables.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from warpyard.core import Config, Record, Target, files

from ..surface import autotune

Row = Sequence[Any]


@cache
def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text())


def tables(path: Path) -> Mapping[str, Sequence[Row]]:
    return _read(path)["tables"]


def records(path: Path, table: str, names: str) -> list[Record]:
    """`names` lists the tunables as `autotune` takes them. A table that was never measured has no records."""
    device, tunables = _read(path)["device"], names.split(", ")
    return [
        Record(Config(dict(zip(tunables, values, strict=True))), tuple(size), time / 1e3, device, Target((9, 0), "a"))
        for size, time, values in tables(path).get(table, [])
    ]


def write(path: Path, device: str, measured: Mapping[str, Sequence[Row]]) -> None:
    """One row a line, so that a new measurement gives a readable difference."""
    parts = (f"{json.dumps(name)}: [\n" + ",\n".join(map(json.dumps, rows)) + "]" for name, rows in measured.items())
    files.write_atomically(path, f'{{"device": {json.dumps(device)}, "tables": {{{", ".join(parts)}}}}}\n')


def tunable(
    base: type,
    names: str,
    candidates: Sequence[Any],
    shipped: Callable[[], Sequence[Record]] | None = None,
    suffix: object = "",
) -> Any:
    """A script with a tuning space whose first candidate is the default. Users' wisdom is filed under its name."""
    members = {"tuning_records": staticmethod(lambda _: shipped())} if shipped else {}
    return autotune(names, candidates)(type(f"{base.__name__}{suffix}", (base,), members))
