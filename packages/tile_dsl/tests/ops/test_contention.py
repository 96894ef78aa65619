"""Every configuration of every operator gives equal bits beside a kernel that keeps shared memory busy.

The rival's bank conflicts hold up our reads of shared memory, so a stage that is freed too early really is overwritten.
Each operator has its cases in `CASES`: a function that returns its `prepare` and the arguments for it.
"""

import runpy
from functools import cache, partial
from pathlib import Path

import pytest

from warpyard import launcher
from warpyard.core import WarpyardError
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.attn import attention, rotary
from warpyard.tile_dsl.ops.attn.backward import call as backward
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.dense import matmul
from warpyard.tile_dsl.ops.products import experts
from warpyard.tile_dsl.ops.products import matmul as lowbit
from warpyard.tile_dsl.ops.rows import gradients, rows

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

RIVAL = """
#pragma kernel problem_size(threads) block_size(512)
__global__ void rival(float* sink, const volatile int* stop, int threads) {
    extern __shared__ float banks[];
    const volatile float* column = banks + 32 * (threadIdx.x & 31);
    float sum = 0;
    for (long long start = clock64(); !*stop && clock64() - start < 20000000;)
        for (int read = 0; read < 256; ++read) sum += column[read & 15];
    if (sum == 0.125f) *sink = sum;
}"""
EXAMPLES = Path(__file__).parents[4] / "examples" / "tile_dsl"
COPIES, ROUNDS = 25, 8


def randn(*shape, dtype=torch.float16):
    return torch.randn(shape, device="cuda", dtype=dtype)


def quantized(dtype, m, k=8192, n=8192, activations=None, group_size=128):
    return lowbit.prepare, randn(m, k), ops.quantize(randn(n, k), dtype, group_size, activations=activations)


def gated(m):
    return *quantized("int4", m), None, True, "silu", False, 7.0, 1.702, randn(m, 4096)


def mixture(dtype, tokens, activations=None):
    weights = [randn(16, 2048, 2048) / 45, randn(16, 2048, 1024) / 32]
    held = [ops.quantize(each, dtype, 32, activations=activations) if dtype else each for each in weights]
    shares, chosen = randn(tokens, 16).topk(4)
    return experts.prepare_moe, randn(tokens, 2048), *held, chosen, shares


def product(m, n, k):
    return matmul.prepare, randn(m, k), randn(k, n)


def prompt(size, causal):
    return attention.prepare, *randn(3, 1, 8, 1024, size), causal


def indices(*values):
    return torch.tensor(values, device="cuda")


def decoding(queries):
    ranges = indices((5, 60000), (0, 700), (100, 4000))
    return attention.prepare, randn(3, 16, queries, 128), *randn(2, 3, 2, 60000, 128), True, None, ranges


def paged(stored):
    table, lengths, starts = (
        torch.randperm(900, device="cuda").view(3, -1),
        indices(4800, 999, 70),
        indices(0, 1, 701, 703),
    )
    return attention.prepare_paged, randn(703, 8, 128), *randn(2, 900, 16, 2, 128).to(stored), table, lengths, starts


def attention_gradients(size, causal):
    (q, grad), (k, v) = randn(2, 1, 8, 1000, size), randn(2, 1, 4, 1000, size)
    out, lse = ops.attention(q, k, v, causal=causal, return_lse=True)
    return backward.prepare, grad, torch.zeros_like(lse), q, k, v, out, lse, causal


def norm_gradients(columns):
    return gradients.prepare, *randn(2, 512, columns), "layer_norm", randn(columns), 1e-6, 0.0, None, True


def rotation():
    new, caches = randn(3, 2, 8, 50, 128), randn(2, 2, 8, 90, 128)
    return rotary.prepare, *new, *randn(2, 90, 64), *caches, indices(50, 77), None, None, None, *randn(2, 128)


def by_rows(operator, columns):
    return rows.prepare, randn(512, columns), operator, None, None, 1e-6, True


def plain_loop(example, name, sizes, inputs, *settings):
    """An example that the compiler pipelines. Only attention has `settings`, and a result of all three `sizes`."""
    kernel = runpy.run_path(str(EXAMPLES / f"{example}.py"))[name](*settings)

    def prepare(work):
        result = work.empty(inputs[0], sizes if settings else sizes[:2])
        work.launch(kernel, *sizes, *inputs, result)
        return result

    return (prepare,)


def plain_product(k):
    return plain_loop("matmul", "Matmul", (2500, 2048, k), [randn(2500, k), randn(2048, k)])


def plain_attention(causal):
    return plain_loop("flash_attention", "FlashAttention", (8, 1000, 128), randn(3, 8, 1000, 128), causal)


def plain_int4():
    pairs = torch.randint(256, (8192, 2048), dtype=torch.uint8, device="cuda")
    return plain_loop("int4_matmul", "Int4Matmul", (16, 8192, 4096), [randn(16, 4096), pairs, randn(8192, 32)])


CASES = {
    **{f"plain matmul K={k}": partial(plain_product, k) for k in (1024, 1028)},  # With TMA, and with `cp.async`.
    **{f"plain attention {causal=}": partial(plain_attention, causal) for causal in (False, True)},
    "plain int4": plain_int4,
    **{f"{t} M={m}": partial(quantized, t, m, 28672) for t in ("int2", "int3", "float4_e2m1") for m in (1, 8)},
    **{f"int4 M={m}": partial(quantized, "int4", m) for m in (1, 16, 32, 64, 128, 256, 700)},
    **{f"gated M={m}": partial(gated, m) for m in (1, 200, 700)},
    **{
        f"{t} by {a} M={m}": partial(quantized, t, m, activations=a)
        for t, a in [("float8_e4m3", "float8_e4m3"), ("int4", "float8_e4m3"), ("int8", "int8")]
        for m in (8, 200, 700)
    },
    **{
        f"{t} per channel M={m}": partial(quantized, t, m, activations=t, group_size=None)
        for t, m in [("float8_e4m3", 40), ("float8_e4m3", 700), ("int8", 200)]
    },
    **{f"moe {t} T={tokens}": partial(mixture, t, tokens) for t in ("float4_e2m1", None) for tokens in (3, 600)},
    "moe fp8 by fp8": partial(mixture, "float8_e4m3", 600, "float8_e4m3"),
    "moe int4 by int8": partial(mixture, "int4", 60, "int8"),
    **{f"matmul M={m}": partial(product, m, 2048, 2048) for m in (8, 512)},
    **{f"attention {size} {causal=}": partial(prompt, size, causal) for size in (64, 128) for causal in (False, True)},
    **{f"attention {size}": partial(prompt, size, True) for size in (96, 256)},
    **{f"decoding {queries}": partial(decoding, queries) for queries in (1, 8)},
    **{f"paged {stored}": partial(paged, stored) for stored in (torch.float16, torch.float8_e4m3fn)},
    "rotate_and_append": rotation,
    **{f"attention gradients {size}": partial(attention_gradients, size, size != 128) for size in (64, 128, 256)},
    **{f"norm gradients {columns}": partial(norm_gradients, columns) for columns in (4096, 9000)},
    **{f"{op} {n}": partial(by_rows, op, n) for op in ("softmax", "rms_norm", "layer_norm") for n in (4096, 70000)},
}


@cache
def rival(kib):
    """A large one leaves room for one block of ours where two would fit. A small one fits beside a large block."""
    return launcher.PragmaKernel("rival", launcher.KernelSource("rival.cu", RIVAL)).using(shared=kib << 10)


def choices(work):
    """Each configuration that can run, as the place of its launch and the kernel fixed to it."""
    for place, (kernel, arguments) in enumerate(work.launches):
        call = kernel.call(*arguments)
        for config, variant in call.variants(call.configs()):
            if not isinstance(variant, WarpyardError):
                yield place, kernel.using(config=config)


def bits(work, place, chosen):
    for at, (kernel, arguments) in enumerate(work.launches):
        (chosen if at == place else kernel)(*arguments)
    results = work.result if isinstance(work.result, tuple) else (work.result,)
    return [each.view(torch.uint8) for each in results]


def differing(works, place, chosen):
    """How many runs beside the rival differ from one without it."""
    threads = 512 * torch.cuda.get_device_properties().multi_processor_count
    sink, stop = randn(1, dtype=torch.float32), torch.zeros(1, dtype=torch.int32, device="cuda")
    wrong, ours, theirs = stop.clone(), torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(ours):
        expected = [each.clone() for each in bits(works[0], place, chosen)]
        for turn in range(ROUNDS + 1):  # The first round has no rival. It loads every kernel, which would wait for one.
            stop.zero_()
            torch.cuda.synchronize()
            with torch.cuda.stream(theirs):
                rival(100 if turn % 4 else 4)(sink, stop, threads if turn else 0)
            found = [bits(work, place, chosen) for work in works]
            stop.fill_(1)
            for results, wanted in zip(zip(*found, strict=True), expected, strict=True):
                wrong += (torch.stack(results) != wanted).flatten(1).any(1).sum()
        return int(wrong)


@pytest.mark.parametrize("name", CASES)
def test_equal_bits_under_contention(name):
    torch.manual_seed(0)
    request = CASES[name]()
    works = [prepared(*request) for _ in range(COPIES)]
    found = {(place, str(k.options.config)): differing(works, place, k) for place, k in choices(works[0])}
    assert found
    assert {choice: count for choice, count in found.items() if count} == {}


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 60))])
def test_random_loops_under_contention(script, seed):
    loops = runpy.run_path(str(Path(__file__).parents[1] / "passes" / "test_random_loops.py"))
    loop = loops["RandomLoop"](seed, "sm_90a")
    kernel = loop.kernel(script, loop.stages)

    def prepare(work):
        held = [(values.astype("float32"), getattr(torch, values.dtype.name)) for _, values in loop.arrays.values()]
        arrays = [torch.from_numpy(values).to("cuda", dtype) for values, dtype in held]
        work.launch(kernel, loop.m, loop.n, loop.k, *arrays)
        return tuple(each for each in arrays if each.numel())

    assert differing([prepared(prepare) for _ in range(COPIES)], 0, kernel) == 0
