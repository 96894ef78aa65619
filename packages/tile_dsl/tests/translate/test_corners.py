"""Short programs that each lean on one less common corner of the language."""

import textwrap

import numpy as np
import pytest

X = np.arange(64, dtype=np.float32).reshape(8, 8) % 7 - 2
PRELUDE = """
gx, out = (self.global_view(p, dtype=float32, shape=[8, 8]) for p in (x, y))
t = self.load_global(gx, offsets=[0, 0], shape=[8, 8])
"""
WIDE = "self.repeat(t, [2, 4]).to({0})", "self.repeat(t, [4, 1]).to({0})"
PRODUCT = f"out[:] = self.dot({WIDE[0]}, {WIDE[1]}, acc_dtype={{1}})[8:].to(float32)"
CORNERS = {
    "a pointer that walks": (
        """
        at: ~float32 = y + 56
        for row in range(8):
            self.store_global(self.global_view(at, dtype=float32, shape=[8]), t[row], offsets=[0])
            at -= 8
        """,
        X[::-1],
    ),
    "a chosen pointer": ("self.global_view(x if n < 0 else y, dtype=float32, shape=[8, 8])[:] = t", X),
    "a pointer of another type": (
        "self.global_view((~uint8)(y) + 32, dtype=float32, shape=[7, 8])[:] = t[:7]",
        np.r_[0 * X[:1], X[:7]],
    ),
    "tiles of no axes": (
        """
        one = self.load_global(gx, offsets=[n, 2], shape=[], dims=[])
        box = self.shared_tensor(dtype=float32, shape=[2])
        self.store_shared(box, one, offsets=[1], dims=[])
        self.sync()
        out[:] = t * self.load_shared(box[1]) + self.register_tensor(dtype=float32, shape=[], init=n)
        """,
        X * X[3, 2] + 3,
    ),
    "booleans in memory": (
        """
        box = self.shared_tensor(dtype=boolean, shape=[8, 8])
        self.store_shared(box, t.to(float16).to(boolean))
        self.sync()
        out[:] = (self.load_shared(box.T) ^ (t > 0)).to(float32) + self.sum(t > 0).to(float32)
        """,
        ((X.T != 0) ^ (X > 0)) + (X > 0).sum(),
    ),
    "results written over operands": (
        """
        rows = self.register_tensor(dtype=float32, shape=[8, 1])
        self.max(t, dim=1, keepdim=True, out=rows)
        self.add(t, rows, out=t)
        t = t.transpose()
        self.where(t > 5, t, -t, out=t)
        out[:] = t
        """,
        (lambda t: np.where(t > 5, t, -t))((X + X.max(1, keepdims=True)).T),
    ),
    "an outer product": (
        "out[:] = self.load_global(gx[0], offsets=[0], shape=[8]).unsqueeze(1) * t[1] + t[:, 2, None]",
        np.outer(X[0], X[1]) + X[:, 2:3],
    ),
    "rows updated in place": ("t[n] *= 2; t[1:3, 4:] = 9; t[0, n] += 1; out[:] = t", None),
    "an init function that reads scalars": (
        "out[:] = self.register_tensor(dtype=float32, shape=[8, 8], init=lambda i, j: gx[1, 1].item() + max(i, n) * j)",
        X[1, 1] + np.maximum(np.c_[:8], 3) * np.r_[:8],
    ),
    "narrow scalars": (
        "out[:] = t + float32(float16(n) * bfloat16(0.5)) + uint8(n * 100) + float32(float8_e4m3(n * 3.3))",
        X + 1.5 + 44 + 10,
    ),
    "a workspace sized by the grid": (
        """
        spare = self.global_tensor(float32, [self.gridDim.x * 8, math.ceil(n * 2.5)], requires_clean=False)
        self.store_global(spare, t, offsets=[0, 0])
        self.sync()
        out[:] = self.load_global(spare, offsets=[0, 0], shape=[8, 8], dims=[1, 0])
        """,
        X.T,
    ),
    "a run-time count of pending copies": (
        """
        box = self.shared_tensor(dtype=float32, shape=[8, 8])
        self.copy_async(gx, box, [0, 0])
        for _ in range(n + 1):
            self.copy_async_commit_group()
        self.copy_async_wait_group(n)
        self.sync()
        out[:] = self.load_shared(box)
        """,
        X,
    ),
    "a tfloat32 product": (PRODUCT.format("tfloat32", "float32"), 4 * X @ X),
    "an 8-bit float product": (PRODUCT.format("float8_e4m3", "float32"), 4 * X @ X),
    "a float64 product": (PRODUCT.format("float64", "float64"), 4 * X @ X),
    "a bfloat16 accumulator": (PRODUCT.format("bfloat16", "bfloat16"), 4 * X @ X),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corner(script, run, name):
    body, expected = CORNERS[name]
    if expected is None:  # The text is NumPy as well.
        expected = np.zeros_like(X)
        exec(body, {"t": X.copy(), "n": 3, "out": expected})
    y = np.zeros_like(X)
    run(script("n: int32, x: ~float32, y: ~float32", PRELUDE + textwrap.dedent(body), warps=2), 3, X.copy(), y)
    np.testing.assert_array_equal(y, expected)


def test_a_method_passed_as_a_function_is_inlined_too(load, run):
    text = """
        def make(floor):
            class Kernel(td.Script):
                def element(self, at: int32):
                    '''Closure variables are constants.
        This line is not indented.'''
                    raised = max(at, floor)
                    return raised if at != 7 else -1

                def __call__(self, p: ~int32):
                    self.attrs.warps, self.attrs.blocks = 32, 1
                    values = self.register_tensor(dtype=int32, shape=[8], init=self.element)
                    self.global_view(p, dtype=int32, shape=[8])[:] = values

            return Kernel
    """
    out = np.zeros(8, np.int32)
    run(load(text)["make"](3)(), out)
    assert out.tolist() == [3, 3, 3, 3, 4, 5, 6, -1]
