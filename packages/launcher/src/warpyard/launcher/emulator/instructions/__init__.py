"""One module for each family of instructions. Importing them fills `decode.BUILDERS`."""

from . import (
    atomic,
    bits,
    bulk,
    calls,
    compare,
    convert,
    floating,
    matrix,
    memory,
    move,
    stack,
    sync,
    video,
    warp,
    wgmma,
    wmma,
)  # noqa: F401
