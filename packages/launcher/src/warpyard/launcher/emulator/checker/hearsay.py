"""What passes between clusters, through flags in global memory.

A clock for every warp of the grid would be too large to copy at each atomic, and few are ever consulted. So knowledge
is a graph, which is summed up only when two accesses from different clusters meet. A *report*, with a negative number,
is what one warp knew when it wrote a flag. A *join*, with a positive number, stands for two older nodes. 0 is nothing.

Example: blocks 0 and 1 each store, fence, and add to a counter, which then holds join(join(0, report 0), report 1).
Block 2 acquires the counter and loads what block 0 stored. Report 0 is below its node, and covers that store.
"""

import numpy as np

from ..threads import run_starts
from ..types import Array

_CACHED_TIMES = 2**24


class _Table:
    """Rows that are only ever added. Row 0 is not used."""

    def __init__(self, width: int) -> None:
        self.rows, self.count = np.zeros((64, width), np.int64), 1

    def add(self, count: int) -> Array:
        self.count += count
        if self.count > len(self.rows):
            self.rows = np.pad(self.rows, ((0, self.count), (0, 0)))
        return np.arange(self.count - count, self.count)


class Hearsay:
    def __init__(self, cluster_warps: int, grid_warps: int) -> None:
        self._warps, self._grid_warps = cluster_warps, grid_warps
        self._joins, self._reports = _Table(2), _Table(1 + 2 * cluster_warps)
        self._sums: dict[tuple[int, ...], Array] = {}

    def report(self, first_warps: Array, knowledge: Array) -> Array:
        """A row of `knowledge` has a time for each warp of a cluster, then the node that each had acquired."""
        numbers = self._reports.add(len(knowledge))
        self._reports.rows[numbers] = np.column_stack([first_warps, knowledge])
        return -numbers

    def extend(self, owners: Array, heads: Array, nodes: Array) -> tuple[Array, Array]:
        """Joins the nodes one by one to their owner's head. Gives what the head was before and after each.

        The entries of one owner are neighbours.
        """
        after = self._joins.add(len(nodes))
        before, starts = after - 1, run_starts(owners)
        before[starts] = heads[starts]
        self._joins.rows[after] = np.column_stack([before, nodes])
        return before, after

    def newest(self, joins: Array) -> Array:
        """The node that each join added."""
        return self._joins.rows[joins, 1]

    def times(self, nodes: tuple[int, ...]) -> Array:
        """For each warp of the grid, the latest time that these nodes know of."""
        if nodes in self._sums:
            return self._sums[nodes]
        times = np.zeros(self._grid_warps, np.int32)
        work, visited, reports = list(nodes), {0}, []
        while work:
            if (node := work.pop()) in visited:
                continue
            visited.add(node)
            if (node,) in self._sums:
                np.maximum(times, self._sums[node,], out=times)
            elif node > 0:
                work += self._joins.rows[node].tolist()
            else:
                reports.append(-node)
                work += self._reports.rows[-node, 1 + self._warps :].tolist()
        rows = self._reports.rows[reports]
        np.maximum.at(times, rows[:, :1] + np.arange(self._warps), rows[:, 1 : 1 + self._warps].astype(np.int32))
        if len(self._sums) * self._grid_warps > _CACHED_TIMES:
            del self._sums[next(iter(self._sums))]
        self._sums[nodes] = times
        return times
