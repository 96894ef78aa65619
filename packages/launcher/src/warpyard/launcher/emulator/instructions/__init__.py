"""One module for each family of instructions. Importing them fills `decode.BUILDERS`."""

from . import atomic, bits, bulk, calls, compare, convert, floating, matrix, memory, move, sync, warp, wgmma  # noqa: F401
