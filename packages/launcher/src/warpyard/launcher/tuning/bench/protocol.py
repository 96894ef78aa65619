"""What a tuning run and its benches say to one another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from warpyard.core import Argument, Variant

from ...launching.options import Options
from ..trials import Status
from .layout import Layout


@dataclass(frozen=True)
class Setup:
    """All that is the same for every candidate."""

    kernel: str
    signature: Sequence[Argument]
    options: Options
    problem_size: tuple[int, int, int]
    layout: Layout
    check: Literal["reference", "capture", "majority", "nothing"]
    one_of_expected: bool = False
    """The reference did not say which of several arrays it describes: it is the one that the kernel changes."""
    rtol: float | None = None
    atol: float | None = None
    iterations: int | None = None
    warmup: int = 1
    timeout: float | None = None
    unchecked: Sequence[str] = ()


@dataclass(frozen=True)
class Request:
    variant: Variant
    rivals: Sequence[tuple[int, Variant]] = ()
    """For a vote: the number of each group of candidates that agree, with one member to compare against."""
    final: bool = False
    """Among the fastest, so worth more timed runs."""
    probe: bool = True


@dataclass
class Measurement:
    status: Status = "ok"
    message: str = ""
    group: int | None = None
    times: tuple[float, ...] = ()
    unwritten: dict[str, int] = field(default_factory=dict)
    """For each array that the kernel does not read: how many of its elements it does not write."""
    verification_time: float = 0.0
    stage: Literal["running", "timing", "probing", "done"] = "running"
    """What the bench does next."""
    spoiled: bool = False
    """Whether the process, and the snapshot that it maps, can no longer be trusted."""


class Runner(Protocol):
    def measure(self, request: Request) -> Measurement: ...


Stages = Iterator[Measurement]
