"""What an instruction returns when its lanes do not simply go on to the next one.

An `int` is a jump to that step. `threads.Wait`, `threads.PAUSE` and `symbols.Call` are signals too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .lanes import Lanes
from .types import Array

Op = Callable[[Lanes], Any]
Reader = Callable[[Lanes], Array]
Writer = Callable[[Lanes, Array], None]


class Split(NamedTuple):
    """The lanes of each mask jump to its step."""

    ways: list[tuple[Array, int]]


RETURN = "return"
EXIT = "exit"
