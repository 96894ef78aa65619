"""What a statement reads, writes and orders. Passes move and remove statements on this evidence alone."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

Space = Literal["registers", "shared", "global", "tensor", "barriers", "console"]
Proxy = Literal["generic", "deferred", "async"]
"""The path by which memory is reached: ordinary accesses, `cp.async`, or that of TMA and the tensor cores.

An access on either of the last two happens at some time between its statement and the wait that completes it.
"""


class Effect(NamedTuple):
    """`target` is a tensor, a variable or a family of barriers. With none, it is anything in the space."""

    kind: Literal["reads", "writes", "orders"]
    space: Space
    target: Any = None
    proxy: Proxy = "generic"


def ordering(*spaces: Space, proxy: Proxy = "generic") -> tuple[Effect, ...]:
    """No access to these spaces may be moved across the statement."""
    return tuple(Effect("orders", space, None, proxy) for space in spaces)


MEMORY = ordering("shared", "global", "tensor", "barriers")
"""What a barrier or a fence among threads orders."""
EVERYTHING = MEMORY + ordering("registers", "console")
