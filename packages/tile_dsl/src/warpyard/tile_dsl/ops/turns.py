"""How Hopper's warp groups hand the tensor cores to one another."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ..dtypes import int32
from ..surface import Class


class Turns(Class):
    """Lets the warp groups through one after another, round and round."""

    def __init__(self, groups: int, enforced: bool):
        self.enforced = enforced
        self.barriers = self.mbarrier.alloc([4] * groups)
        self.own = self.group_index(128)
        self.following, self.phase = (self.own + 1) % groups, int32(self.own == 0)

    def take(self) -> None:
        if self.enforced:
            self.mbarrier.wait(self.barriers[self.own], self.phase)
            self.phase = self.phase ^ 1

    def pass_on(self, when: Any = True) -> None:
        if self.enforced:
            self.mbarrier.arrive(self.barriers[self.following], per_warp=True, when=when)
