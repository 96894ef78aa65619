"""What cannot be compiled is refused with the reason and the user's line."""

import numpy as np
import pytest

from warpyard.core import CompileError, WarpyardError

TILE = "t = self.register_tensor(dtype=float32, shape=[32], init=0)\n"
REFUSED = [
    ("try: pass  # here\nfinally: pass", "try is not supported"),
    ("import os  # here", "import is not supported"),
    ("def inner(): pass  # here", "a nested def is not supported"),
    ("del n  # here", "del is not supported"),
    ("assert 1 > 2  # here", "assertion failed: 1 > 2"),
    ("x = 0\nwith self.single_thread():\n    x = x + 1  # here\nx + 1", "declare it as `x: int32 = 0`"),
    ("for i in range(n):\n    x = i\ny = x  # here", "x ended with the loop"),
    ("y = missing  # here", "name 'missing' is not defined"),
    ("self.load_globl(p)  # here", "did you mean load_global"),
    ("self.register_tensor(dtype=float32, shape=[n])  # here", "must be a constant"),
    ("self.register_tensor(dtype=int8, shape=[4], init=300)  # here", "outside the range of int8"),
    (TILE + "if t > 0: pass  # here", "has no truth value"),
    (TILE + "u = t + self.register_tensor(dtype=float32, shape=[3])  # here", "do not broadcast"),
    (TILE + "u = t & 1  # here", "bitwise operators need integers"),
    (TILE + "u = t[32]  # here", "index 32 is outside"),
    (TILE + "u = t[:n]  # here", "constant, positive length"),
    (TILE + "for i in range(2):\n    u = [t, t][i]  # here", "self.static_range"),
    (TILE + "for i in range(n):\n    t = t.to(float16)  # here", "cannot become"),
    (TILE + "self.store_global(self.global_view(p, dtype=int32, shape=[n]), t, offsets=[0])  # here", "one dtype"),
    (TILE + "u = self.view(t, dtype=uint8, layout=spatial(32).local(5))  # here", "keep the bits of each thread"),
    (TILE + "self.annotate_layout(t, spatial(8))  # here", "does not fit"),
    ("t = self.register_tensor(dtype=int32, layout=spatial(64))  # here", "spreads it over 64 threads"),
    ("s = self.shared_tensor(dtype=int32, shape=[4])\nself.free_shared(s)\nself.load_shared(s)  # here", "was freed"),
    (
        "kept = []\nif n > 0:\n    kept.append(self.register_tensor(dtype=int32, shape=[4]))\n-kept[0]  # here",
        "kept cannot change its size",
    ),
    ("kept = []\nwith self.single_warp():\n    x = n + 1\n    kept.append(x)\ny = kept[0] + 1  # here", "used after"),
    (TILE + "with self.thread_group(16, 16):\n    t += 1\nself.sum(t)  # here", "in their own registers"),
    ("self.register_tensor(dtype=int32, shape=[512, 512])  # here", "the limit is 4096"),
    ("with self.thread_group(16, 32): pass  # here", "do not lie within"),
    ("self.assume(n > 3)  # here", "assume takes"),
    ("self.static_assert(1 > 2, 'too small')  # here", "too small"),
    ("self.attrs.blocks = self.global_view(p, dtype=int32, shape=[1]).item()  # here", "from the arguments alone"),
    ("self.attrs.threads = 3  # here", "self.attrs has no threads"),
    ("x = sorted([n, 1])  # here", "only known at run time"),
    ("x = (lambda f: f(f(f(f(n)))))(lambda v: v**16)  # here", "over 20000 terms"),
    ("x = n // 0  # here", "division by zero"),
    ("return n  # here", "a kernel returns nothing"),
    ("for i in self.static_range(10**9): pass  # here", "too long to unroll"),
]


@pytest.mark.parametrize(("body", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_refusals(script, run, body, reason):
    with pytest.raises(CompileError) as caught:
        run(script("n: int32, p: ~int32", body), 3, np.zeros(4, np.int32))
    assert reason in str(caught.value) and "# here" in str(caught.value)
    assert isinstance(caught.value, RuntimeError)


def test_two_contradictory_annotations_are_both_shown(script):
    body = TILE + "self.annotate_layout(t, spatial(32))\nself.annotate_layout(t, local(32))"
    with pytest.raises(CompileError, match=r"(?s)line 11.*spatial\(32\).*line 12.*local\(32\)"):
        script("", body).compile()


def test_an_error_in_a_helper_shows_the_call_too(load):
    text = """
        class Kernel(td.Script):
            def forever(self, depth: int):
                self.forever(depth + 1)

            def wrong(self, tile: RegisterTensor):
                return tile.nothing

            def __call__(self, recurse: bool):
                self.attrs.warps, self.attrs.blocks = 1, 1
                self.forever(0) if recurse else self.wrong(self.register_tensor(dtype=int32, shape=[1]))
    """
    kernel = load(text)["Kernel"]()
    with pytest.raises(CompileError, match=r"(?s)no attribute 'nothing'.*self\.wrong\(.*return tile\.nothing"):
        kernel.compile(False)
    with pytest.raises(CompileError, match="at most 40 deep") as caught:
        kernel.compile(True)
    assert len(str(caught.value).splitlines()) < 30


def test_when_every_schedule_fails_the_reasons_are_grouped(load):
    text = """
        @td.autotune("size", [1, 2, 3, 300_000, 400_000])
        class Kernel(td.Script):
            def __init__(self, size):
                super().__init__()
                assert size > 2, "not tiny"
                self.size = size

            def __call__(self):
                self.attrs.warps, self.attrs.blocks = 1, 1
                self.static_assert(self.size != 3, "not three")
                self.shared_tensor(dtype=uint8, shape=[self.size])
    """
    with pytest.raises(RuntimeError) as caught:
        load(text)["Kernel"]()()
    message = str(caught.value)
    assert isinstance(caught.value, WarpyardError) and "2 like (size=1)" in message
    assert [message.count(reason) for reason in ("Error: not tiny", "failed: not three", "shared memory")] == [1, 1, 1]


def test_a_script_needs_its_source():
    scope = {}
    exec("import warpyard.tile_dsl as td\nclass Kernel(td.Script):\n    def __call__(self): pass", scope)
    with pytest.raises(CompileError, match="source of Kernel.__call__ cannot be found"):
        scope["Kernel"]()()
