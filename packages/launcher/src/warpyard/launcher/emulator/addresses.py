"""How addresses are made.

Global, constant and kernel parameter addresses are host addresses. Shared and local addresses are small offsets,
and their generic forms lie in windows far above any host address. As on the GPU, a shared address holds the rank of
its block within the cluster from bit 24, and the first KiB is reserved.
"""

WINDOW_SHIFT = 56
SHARED_WINDOW, LOCAL_WINDOW, FUNCTION_WINDOW = (number << WINDOW_SHIFT for number in (1, 2, 3))
RANK_SHIFT = 24
OFFSET_MASK = (1 << RANK_SHIFT) - 1
SHARED_START = 1024
MAX_LOCAL = 512 * 1024
SHIFTS = {1: 0, 2: 1, 4: 2, 8: 3, 16: 4}


def align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment
