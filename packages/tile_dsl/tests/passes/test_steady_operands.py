"""The emulator runs PTX, so only a GPU can show the lost operand. Elsewhere these check that it is renewed."""

import numpy as np
import pytest

from warpyard import launcher

PARAMETERS = "k: int32, q_ptr: ~float16, x_ptr: ~float16, c_ptr: ~float32"
CHAIN = """\
x = self.global_view(x_ptr, dtype=float16, shape=[k, 64])
q = self.load_global(self.global_view(q_ptr, dtype=float16, shape=[64, 64]), offsets=[0, 0], shape=[64, 64])
acc = self.register_tensor(dtype=float32, shape=[64, 64], init=0.0)
for at in self.range(0, k, 64, stages=2):
    rows = self.load_global(x, offsets=[at, 0], shape=[64, 64])
    scores = self.dot({first}, rows.T, acc_dtype=float32)
    acc += {second}
self.store_global(self.global_view(c_ptr, dtype=float32, shape=[64, 64]), acc, offsets=[0, 0])
"""
SECOND = "self.dot(scores.to(float16), self.load_global(x, offsets=[at, 0], shape=[64, 64]), acc_dtype=float32)"


@pytest.mark.parametrize(
    ("first", "second", "renewed"),
    [("q", SECOND, 4), ("q * 2", SECOND, 16), ("q * float16(at // 64)", SECOND, 0), ("q", "scores", 0)],
)
def test_an_operand_that_no_turn_changes_outlasts_a_second_product(script, rng, first, second, renewed):
    q, x = (rng.integers(-2, 3, shape).astype(np.float16) for shape in [(64, 64), (192, 64)])
    kernel = script(PARAMETERS, CHAIN.format(first=first, second=second), warps=4)
    arguments = len(x), launcher.to_device(q), launcher.to_device(x), launcher.zeros((64, 64), "float32")
    kernel(*arguments)
    expected = 0
    for turn, rows in enumerate(x.astype(np.float32).reshape(3, 64, 64)):
        scores = q * {"q": 1, "q * 2": 2}.get(first, turn) @ rows.T
        expected += scores @ rows if second == SECOND else scores
    np.testing.assert_array_equal(arguments[-1].numpy(), expected)
    ptx = kernel.variant(*arguments).ptx
    assert ptx.count(", 0, 0x3210;") == renewed * ("wgmma" in ptx)
