"""One module for each family of instructions. Importing them fills `decode.BUILDERS`."""

from . import (  # noqa: F401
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
)
