"""What an instruction returns when its lanes do not simply go on to the next one. An `int` is a jump to that step."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .lanes import Lanes
from .types import Array

if TYPE_CHECKING:
    from .program import Code

Op = Callable[[Lanes], Any]
Reader = Callable[[Lanes], Array]
Writer = Callable[[Lanes, Array], None]


class Split(NamedTuple):
    """The lanes of each mask jump to its step."""

    ways: list[tuple[Array, int]]


class Wait(NamedTuple):
    """The `blocked` lanes (None: all) try this step again later, and the others at once.

    `reason` says what one lane waits for. A wait that `times_out` is allowed to give up, as `mbarrier.try_wait` is.
    """

    blocked: Array | None
    reason: Callable[[int], str]
    times_out: bool = False


class Call(NamedTuple):
    """The lanes of each mask (None: all) enter its function. `enter` and `leave` copy arguments and results."""

    ways: "list[tuple[Array | None, Code]]"
    enter: "Callable[[Lanes, Lanes, Code], None]"
    leave: "Callable[[Lanes, Lanes, Code], None]"


RETURN = "return"
EXIT = "exit"
PAUSE = "pause"
"""Go on to the next step, after the other strands have had their turn."""
