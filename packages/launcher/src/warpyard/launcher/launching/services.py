"""The one seam through which a kernel reaches the services above it: the tuner and capture.

`warpyard.launcher` connects them as it is imported.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .call import Call


@dataclass(frozen=True)
class Services:
    tune: Callable[..., Any]
    """Takes a call and the tuner's options, and returns results, best first."""
    intercept: Callable[[Call, dict[str, Any]], bool]
    """Sees each cold launch with its kernel's state, and returns true if it has launched it."""
    request_capture: Callable[[dict[str, Any], int], None]
    """Notes in a kernel's state that the launch after so many more is to be captured."""


connected: Services


def connect(services: Services) -> None:
    global connected
    connected = services
