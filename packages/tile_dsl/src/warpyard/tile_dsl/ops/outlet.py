"""How results leave a Hopper kernel through shared memory, and how much of that a block has."""

from typing import Any

from ..dtypes import DataType
from ..program import RegisterTensor, SharedTensor
from ..surface import Class

SHARED_BYTES = 227 * 1024 - 256
"""What an sm_90 block may have, less room for its barriers."""


class Outlet(Class):
    """Stores tiles through shared memory and TMA. Each warp group sends its own rows, and waits for no other."""

    def __init__(self, dtype: DataType, rows: int, columns: int, warp_groups: int, buffers: int, turned: bool = False):
        """With `turned`, each tile is stored transposed."""
        self.warp_groups, self.share, self.buffers, self.turned = warp_groups, rows // warp_groups, buffers, turned
        shape = [buffers, columns, rows] if turned else [buffers, rows, columns]
        self.staging = self.shared_tensor(dtype=dtype, shape=shape)

    def store(
        self,
        tile: RegisterTensor,
        buffer: int,
        destination: Any,
        offsets: list[Any],
        anew: bool = False,
        skipped: Any = None,
    ) -> None:
        """The tile lies along the last two axes of `destination`. Buffers must be used in turn, unless begun `anew`.

        The first `skipped` runs of 8 columns of a turned tile go to its end, which must lie outside `destination`.
        """
        staged: SharedTensor = self.staging[buffer][: tile.shape[1]] if self.turned else self.staging[buffer]
        for group in self.static_range(self.warp_groups):
            with self.thread_group(128 * group, 128):
                with self.single_thread(0):
                    self.tma.wait_group(0 if anew else self.buffers - 1, read=True)
                self.sync()
        if skipped is None:
            self.store_shared(staged.transpose() if self.turned else staged, tile)
        else:
            runs = tile.shape[1] // 8
            for run in self.static_range(runs):
                at = 8 * (run - skipped + (runs if run < skipped else 0))
                self.store_shared(staged[at : at + 8].transpose(), tile[:, 8 * run : 8 * run + 8])
        self.fence.proxy_async()
        for group in self.static_range(self.warp_groups):
            start, stop = group * self.share, (group + 1) * self.share
            down, along = (0, start) if self.turned else (start, 0)
            with self.thread_group(128 * group, 128):
                self.sync()
                with self.single_thread(0):
                    self.tma.shared_to_global(
                        staged[:, start:stop] if self.turned else staged[start:stop],
                        destination,
                        offsets=[*offsets[:-2], offsets[-2] + down, offsets[-1] + along],
                        dims=[len(offsets) - 2, len(offsets) - 1],
                    )
                    self.tma.commit_group()

    def drain(self) -> None:
        for group in self.static_range(self.warp_groups):
            with self.single_thread(128 * group):
                self.tma.wait_group(0)
