"""Addresses that do not say which space they are in."""

from collections.abc import Iterator

import numpy as np

from .addresses import WINDOW_SHIFT
from .lanes import Lanes
from .spaces import Space
from .types import Array


def parameter_address(lanes: Lanes, address: Array) -> Array:
    """The host address of a kernel parameter, of which a program may have kept only the low 32 bits."""
    start = lanes.wave.launch.parameters
    return start + (address - start & 0xFFFFFFFF)


def resolve(lanes: Lanes, address: Array) -> Iterator[tuple[Space, Lanes, Array]]:
    """The space behind each generic address. Where there are several, each part is a child of `lanes`."""
    windows = address >> WINDOW_SHIFT
    mixed = windows.min() != windows.max()
    for window in np.unique(windows) if mixed else windows[:1]:
        part, own = lanes, address
        if mixed:
            part = lanes.child(np.flatnonzero(windows == window))
            own = address[part.index]
        name = {1: "shared", 2: "local"}.get(int(window), "global")
        yield lanes.wave.space(name), part, own if name == "global" else own - (window << WINDOW_SHIFT)
        if mixed:
            part.write_back()
