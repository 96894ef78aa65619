"""The conformance catalogue's operators, written with `arrange`."""

from collections.abc import Callable
from functools import cache

from warpyard.launcher import Kernel
from warpyard.launcher.frontends import Implementation

from . import elementwise, matrices, rows

_MAKERS: dict[str, Callable[[], Kernel]] = {
    "add": elementwise.make_add,
    "saxpy": elementwise.make_saxpy,
    "gelu": elementwise.make_gelu,
    "transpose": elementwise.make_transpose,
    "row_sum": rows.make_row_sum,
    "softmax": rows.make_softmax,
    "rms_norm": rows.make_rms_norm,
    "layer_norm": rows.make_layer_norm,
    "histogram": elementwise.make_histogram,
    "matmul": matrices.make_matmul,
    "int4_matmul": matrices.make_int4_matmul,
    "attention": matrices.make_attention,
}


def _for_any_type(make: Callable[[], Kernel]) -> Callable[[str], Kernel]:
    return cache(lambda element: make())


IMPLEMENTATIONS = [Implementation(name, "arrange", _for_any_type(make)) for name, make in _MAKERS.items()]
