import pytest
import torch

from warpyard.core import ArgumentError
from warpyard.launcher.building.builds import counts
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops import calls
from warpyard.tile_dsl.ops.dense import matmul

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(calls, "_plans", {})


def normal(*shape):
    return torch.randn(shape, dtype=torch.float16, device=DEVICE)


def check_product(a, b):
    torch.testing.assert_close(ops.matmul(a, b), (a.double() @ b.double()).half())


def test_a_like_call_skips_the_checks_and_uses_its_own_tensors(monkeypatch):
    check_product(normal(40, 40), normal(40, 40))
    monkeypatch.delattr(matmul, "element_type")
    check_product(normal(40, 40), normal(40, 40))


def test_calls_that_only_look_alike_are_told_apart():
    a, b = normal(40, 40), normal(40, 40)
    for _ in range(2):
        check_product(a, a)
        check_product(a, b)
        check_product(a, b.T)
        check_product(normal(1601)[1:].view(40, 40), b)
        check_product(normal(5, 9, 40)[:, :8], b)
    with pytest.raises(ArgumentError, match="b has type bfloat16"):
        ops.matmul(a, b.bfloat16())


def test_norms_and_attention_repeat_with_new_tensors_and_new_scalars():
    for scalar in (0.5, 0.5, 0.1):
        x, weight, (q, k, v) = normal(3, 64), normal(64), normal(3, 1, 2, 9, 64)
        expected = torch.nn.functional.layer_norm(x.double(), [64], weight.double(), eps=scalar)
        torch.testing.assert_close(ops.layer_norm(x, weight, eps=scalar), expected.half())
        expected = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), scale=scalar)
        torch.testing.assert_close(ops.attention(q, k, v, scale=scalar), expected.half(), atol=2e-3, rtol=1e-3)
    assert len(calls._plans) == 4


def test_out_is_remembered_but_never_where_it_overlaps():
    memory, b = normal(3, 40, 40), normal(40, 40)
    for _ in range(2):
        found = ops.matmul(memory[0], b, out=memory[1].zero_())
        torch.testing.assert_close(found, (memory[0].double() @ b.double()).half())
    assert len(calls._plans) == 1
    with pytest.raises(ArgumentError, match="overlaps"):
        ops.matmul(memory[1], b, out=memory.view(120, 40)[1:41])
    x = normal(3, 64)
    for out in (x, torch.empty_like(x), x):
        expected = x.double().softmax(-1).half()
        assert ops.softmax(x, out=out) is out
        torch.testing.assert_close(out, expected)


def test_a_rehearsal_builds_what_the_calls_need_and_launches_nothing():
    x, weight = normal(3, 200), ops.quantize(normal(72, 200), "uint5", 64)
    out = x.new_full((3, 72), 7)

    def both():
        return ops.quantized_matmul(ops.layer_norm(x, x[0], x[1]), weight, out=out)

    before = counts.total()
    with calls.rehearsal():
        both(), both()
    assert counts.total() == before + 2
    assert (out == 7).all()
    normed = torch.nn.functional.layer_norm(x.double(), (200,), x[0].double(), x[1].double())
    expected = normed @ weight.dequantize().double().T
    assert (both() - expected).norm() < 1e-3 * expected.norm()
    assert counts.total() == before + 2
