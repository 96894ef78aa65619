"""Which record suits a device and a problem size."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

from warpyard.core import Config, ExpressionError, Record, Space, Target

from .file import Size


class WisdomResult(IntEnum):
    Ok = 0
    ProblemSizeMismatch = 1
    DeviceMismatch = 2
    NotFound = 3


def volume_distance(wanted: Size, recorded: Size) -> float:
    """Kernel Launcher's rule."""
    return abs(math.prod(wanted) - math.prod(recorded))


def axis_distance(wanted: Size, recorded: Size) -> float:
    """For a matrix product, 16 x 4096 is near 32 x 4096, and far from 4096 x 16 although the volumes are equal."""
    return round(sum(abs(math.log2(max(a, 1) / max(b, 1))) for a, b in zip(wanted, recorded, strict=True)), 9)


def valid_records(records: Iterable[Record], space: Space, attributes: Mapping[str, int]) -> list[Record]:
    """Those that are in `space`, with its defaults for tunables that they lack and its spelling of 1, 1.0 and true."""
    spellings = {entry.name: {value: value for value in entry.values} for entry in space.parameters()}
    verdicts: dict[Config, Config | None] = {}
    found = []
    for record in records:
        if record.config not in verdicts:
            config = {**space.default_config(), **record.config}
            try:
                valid = space.is_valid(config, attributes)
            except ExpressionError:
                valid = False
            verdicts[record.config] = Config({n: spellings[n][v] for n, v in config.items()}) if valid else None
        if (known := verdicts[record.config]) is not None:
            found.append(dataclasses.replace(record, config=known))
    return found


def rank(
    origins: Sequence[Sequence[Record]], device_name: str, target: Target | None, size: Size, by_volume: bool
) -> list[tuple[Record, WisdomResult]]:
    """Best first. Times are compared within one origin only: an earlier origin wins among equally near records."""
    distance = volume_distance if by_volume else axis_distance

    def match(record: Record) -> WisdomResult:
        if record.device_name != device_name:
            return WisdomResult.DeviceMismatch
        return WisdomResult.Ok if tuple(record.problem_size) == size else WisdomResult.ProblemSizeMismatch

    def strangeness(record: Record) -> int:
        if record.device_name == device_name:
            return 0
        if record.target is None or target is None or record.target.capability[0] != target.capability[0]:
            return 2
        return int(record.target.capability != target.capability)

    scored = [
        ((match(record), strangeness(record), distance(size, record.problem_size), origin, record.time), record)
        for origin, records in enumerate(origins)
        for record in records
    ]
    return [(record, score[0]) for score, record in sorted(scored, key=lambda pair: pair[0])]
