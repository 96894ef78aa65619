"""Workspaces for CUDA graphs. Graphs captured on one stream may replay on several at once, so each needs its own."""

from __future__ import annotations

import ctypes

from . import driver
from .base import Pool

_NO_DESTRUCTOR_SYNC = _MOVE = 1  # CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CU_GRAPH_USER_OBJECT_MOVE
_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p


class GraphMemory:
    """Holds a graph's workspaces until the graph, and every instance of it, is destroyed.

    The driver announces that from a thread of its own, where Python must not run. So its callback is `sem_post`, on a
    semaphore outside Python's heap, and we poll that.
    """

    def __init__(self, graph: int, workspaces: dict[int, Pool]) -> None:
        self.workspaces = workspaces
        self._gone = ctypes.c_void_p(_libc.calloc(1, 64))
        _libc.sem_init(self._gone, 0, 0)
        token, library = ctypes.c_void_p(), driver.library()
        status = library.cuUserObjectCreate(ctypes.byref(token), self._gone, _libc.sem_post, 1, _NO_DESTRUCTOR_SYNC)
        if status := status or library.cuGraphRetainUserObject(ctypes.c_void_p(graph), token, 1, _MOVE):
            raise driver.failure(status, "giving a graph its workspace")

    def take_if_released(self) -> bool:
        if _libc.sem_trywait(self._gone):
            return False
        _libc.free(self._gone)
        return True
