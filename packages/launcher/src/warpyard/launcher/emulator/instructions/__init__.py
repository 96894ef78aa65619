"""One module for each family of instructions. Importing them fills `decode.BUILDERS`."""

from . import (  # noqa: F401
    atomic,
    bits,
    bulk,
    calls,
    compare,
    convert,
    floating,
    launch_control,
    matrix,
    memory,
    move,
    stack,
    sync,
    tensor_access,
    tensor_core,
    video,
    warp,
    wgmma,
    wmma,
)
