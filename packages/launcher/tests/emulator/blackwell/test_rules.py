"""Hand-written kernels, for the rules that no compiler's kernel breaks or comes near."""

import numpy as np
import pytest

from warpyard.core import Target
from warpyard.launcher.emulator import KernelError

from ..runners import Program, cuda, emulate
from .compilers import run

pytestmark = pytest.mark.blackwell
PRELUDE = """#include "hopper.cuh"
#define TC(text, ...) asm volatile("tcgen05." text ";" :: __VA_ARGS__ : "memory")
__shared__ u32 slots[4];
DEVICE u32 take(int slot, int columns) {
    TC("alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1", "r"(address(slots + slot)), "r"(columns));
    __syncwarp();
    return slots[slot];
}
DEVICE void give(u32 at, int columns) { TC("dealloc.cta_group::1.sync.aligned.b32 %0, %1", "r"(at), "r"(columns)); }
DEVICE int load(u32 at) {
    int value;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1]; tcgen05.wait::ld.sync.aligned;"
                 : "=r"(value) : "r"(at));
    return value;
}
DEVICE void store(u32 at, int value) {
    TC("st.sync.aligned.32x32b.x1.b32 [%0], {%1}; tcgen05.wait::st.sync.aligned", "r"(at), "r"(value));
}
DEVICE uint4 cancel(int turn) {
    __shared__ uint4 answer;
    __shared__ u64 bar;
    uint4 got = {};
    if (!turn) init(&bar, 1);
    expect(&bar, 16);
    asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0], [%1];"
                 :: "r"(address(&answer)), "r"(address(&bar)) : "memory");
    wait(&bar, turn & 1);
    asm volatile("{ .reg .b128 r; .reg .pred p; ld.shared.b128 r, [%4];"
                 "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r; selp.u32 %3, 1, 0, p;"
                 "@p clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {%0, %1, %2, _}, r; }"
                 : "+r"(got.x), "+r"(got.y), "+r"(got.z), "=r"(got.w) : "r"(address(&answer)) : "memory");
    proxy_fence();
    return got;
}
"""


def program(body, grid=(2,), threads=32):
    source = f'{PRELUDE} extern "C" __global__ void k(int* out, int n) {{ int t = threadIdx.x; {body} }}'
    arguments = [np.zeros(64, np.int32), np.int32(32)]
    return Program(cuda(source, target=Target.parse("sm_100a")), arguments, grid, (threads,))


def test_allocations_do_not_overlap():
    body = """u32 a = take(0, 64), b = take(1, 32);
        store(a + 32, t), store(b, 100), store(a, 1000);
        out[blockIdx.x * 32 + t] = load(a + 32) + load(b) + load(a);
        give(b, 32), give(a, 64);"""
    assert run(program(body))[0].tolist() == list(range(1100, 1132)) * 2


def test_a_warp_waits_until_there_is_room():
    body = "u32 at = take(t / 32, 512); out[t] = 1 + at; give(at, 512);"
    assert emulate(program(body, (1,), 64), check=True)[0].tolist() == [1] * 64


@pytest.mark.parametrize("rows, columns, fine", [(40, 6, True), (41, 6, False), (40, 7, False)])
def test_padding_spoils_only_its_own_rows_and_columns_of_a_product(rows, columns, fine):
    body = f"""__shared__ alignas(128) int a[128][4], b[8][4];
        __shared__ u64 done;
        if (t < 32) take(0, 32);
        if (t == 0) init(&done, 1);
        for (int word = 0; word < 4; word++) {{
            if (t < 40) a[t][word] = 0x01010101 * t;
            if (t < 6) b[t][word] = 0x01010101;
        }}
        proxy_fence(), __syncthreads();
        u64 fields = 1ull << 46 | 8ull << 32;  // Both halves of k are the same 16 bytes.
        if (t == 0) {{
            TC("mma.cta_group::1.kind::i8 [%0], %1, %2, 0x08020020, 0", "r"(slots[0]),
               "l"(fields | address(a) >> 4), "l"(fields | address(b) >> 4));
            TC("commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0]", "r"(address(&done)));
        }}
        wait(&done, 0);
        int sum = load(slots[0] + (t / 32 << 21) + {columns - 1});
        if (t < {rows}) out[t] = sum;
        __syncthreads();
        if (t < 32) give(slots[0], 32);"""
    if fine:
        assert run(program(body, (1,), 128))[0][:40].tolist() == list(range(0, 40 * 32, 32))
    else:
        with pytest.raises(KernelError, match=r"an unwritten value(?s:.*)read it from shared(?s:.*)tcgen05.mma"):
            emulate(program(body, (1,), 128), check=True)


def one_instruction(text, word, before=0):
    """Column 0 after a tcgen05 instruction on rows of 16 bytes, each of which holds `word` four times."""
    body = f"""__shared__ alignas(128) int rows[128][4];
        __shared__ u64 done;
        if (t < 32) take(0, 32);
        if (t == 0) init(&done, 1);
        for (int at = 0; at < 4; at++) rows[t][at] = {word};
        proxy_fence(), __syncthreads();
        u32 own = slots[0] + (t / 32 << 21);
        for (int at = 0; at < 8; at++) store(own + at, {before});
        __syncthreads();
        if (t == 0) {{
            TC("{text}", "r"(slots[0]), "l"(1ull << 46 | 8ull << 32 | address(rows) >> 4), "r"(0), "r"(0xF0));
            TC("commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0]", "r"(address(&done)));
        }}
        wait(&done, 0);
        int value = load(own);
        if (t % 2 == 0) out[t / 2] = value;
        __syncthreads();
        if (t < 32) give(slots[0], 32);"""
    return run(program(body, (1,), 128))[0]


def test_saturation_and_disabled_lanes():
    text = "mma.cta_group::1.kind::i8 [%0], %1, %1, 0x08020028, {%3, %2, %2, %2}, 1"
    assert one_instruction(text, 0x01010101, 2**31 - 9).tolist() == [2**31 - 1] * 2 + [2**31 - 9] * 2 + [2**31 - 1] * 60


def test_six_bit_operands():
    codes = sum(0b001100 << 6 * at for at in range(16))  # 1.5 in e2m3, and 1 in e3m2
    word = "at == 0 ? {} : at == 1 ? {} : {}".format(*(codes >> 32 * at & 0xFFFFFFFF for at in range(3)))
    descriptor = 0x08020010 | 3 << 7 | 4 << 10
    assert (
        one_instruction(f"mma.cta_group::1.kind::f8f6f4 [%0], %1, %1, {descriptor}, 0", word).view("f4") == 48
    ).all()


def test_a_copy_that_widens_and_repeats_its_rows():
    cells = one_instruction("cp.cta_group::1.64x128b.warpx2::01_23.b8x16.b4x16_p64 [%0], %1", "t | 0xF100")
    rows = np.repeat([np.arange(0, 32, 2), np.arange(32, 64, 2)], 2, axis=0).reshape(-1)
    assert cells.tolist() == ((rows & 15 | rows >> 4 << 8 | 0x0F010000) << 2).tolist()


def test_ldmatrix_widens_four_bit_numbers():
    body = """__shared__ alignas(16) u64 rows[8][2];
        if (t < 8) rows[t][0] = 0xFEDCBA9876543210;
        __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {%0}, [%1];"
                     : "=r"(out[t]) : "r"(address(rows[t % 8])));"""
    assert run(program(body, (1,)))[0][:32].view("u1").tolist() == list(range(16)) * 8


def test_every_block_of_a_grid_is_handed_out_once():
    body = """uint4 at = {blockIdx.x, blockIdx.y, blockIdx.z, 1};
        for (int turn = 0; at.w; at = cancel(turn++)) atomicAdd(out + (at.z * 2 + at.y) * 8 + at.x, 1);"""
    assert run(program(body, (8, 2, 4), 1))[0].tolist() == [1] * 64


@pytest.mark.parametrize(
    "body, kind, message",
    [
        ("take(0, n + 16);", "tensor memory", "not a power of two"),
        ("take(0, 512), take(1, 32);", "deadlock", "free columns"),
        ("give(take(0, 64), 32);", "tensor memory", "which no alloc gave"),
        ('TC("relinquish_alloc_permit.cta_group::1.sync.aligned"); take(0, 32);', "tensor memory", "gave up"),
        ("u32 a = take(0, 32); give(a, 32); out[t] = load(a);", "bounds", "not all allocated"),
        ("u32 a = take(0, 32); store(a, 1); out[t] = load(a + 1); give(a, 32);", "uninitialised", "lane 0, column 1"),
        ("if (t == 0) out[0] = cancel(0).w + cancel(1).w + cancel(2).w;", "launch control", "seen an attempt fail"),
    ],
)
def test_misuse_is_reported(body, kind, message):
    with pytest.raises(KernelError, match=message) as caught:
        emulate(program(body), check=True)
    assert caught.value.kind == kind
