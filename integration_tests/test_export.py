"""Exported kernels of every frontend, run on a GPU by a C program that links only the driver."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from warpyard.core import Argument, ArraySpec, Artifact, Config, Launch, Pointer, TensorMap, Variant, Workspace, expr
from warpyard.launcher import devices, export_c
from warpyard.launcher.conformance.case import Case, Placed
from warpyard.launcher.conformance.operators import OPERATORS
from warpyard.launcher.conformance.registry import implementations
from warpyard.launcher.launching import selection
from warpyard.launcher.toolchain import compile_cuda, cuda_include_directories

pytestmark = pytest.mark.gpu

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "k.h"
#define CHECK(call) do { if (call) { printf("%s: %s\n", #call, k_error()); exit(1); } } while (0)

static void *upload(const char *name, size_t size) {
    CUdeviceptr address;
    void *host = malloc(size);
    CHECK(fread(host, 1, size, fopen(name, "rb")) != size);
    CHECK(cuMemAlloc(&address, size));
    CHECK(cuMemcpyHtoD(address, host, size));
    return (void *)address;
}

static void download(const char *name, warpyard_array array, size_t size) {
    void *host = malloc(size);
    CHECK(cuMemcpyDtoH(host, (CUdeviceptr)array.data, size));
    CHECK(fwrite(host, 1, size, fopen(name, "wb")) != size);
}

int main(void) {
    CUcontext context;
    CUstream stream;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, 0));
    @UPLOADS
    CHECK(k_launch(stream, @ARGUMENTS));
    CUgraph graph;
    CUgraphExec replay;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(k_launch(stream, @ARGUMENTS));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiate(&replay, graph, 0));
    for (int i = 0; i < @REPLAYS; i++) CHECK(cuGraphLaunch(replay, stream));
    CHECK(cuStreamSynchronize(stream));
    @DOWNLOADS
    k_unload();
    return 0;
}
"""


def run_from_c(artifact, arguments, directory, replays=0):
    """Launches once, then `replays` times from a graph, and returns the arguments as that left them."""
    export_c(artifact, directory, "k")
    arrays = {f"a{at}": value for at, value in enumerate(arguments) if isinstance(value, np.ndarray)}
    uploads, downloads = "", ""
    for name, array in arrays.items():
        array.tofile(directory / name)
        shape = f"{array.ndim}, (int64_t[]){{{', '.join(map(str, array.shape))}}}"
        uploads += f'warpyard_array {name} = warpyard_strided(upload("{name}", {array.nbytes}), {shape}, NULL);\n'
        downloads += f'download("{name}", {name}, {array.nbytes});\n'
    passed = ", ".join(f"a{at}" if f"a{at}" in arrays else repr(value + 0) for at, value in enumerate(arguments))
    text = MAIN.replace("@UPLOADS", uploads).replace("@DOWNLOADS", downloads).replace("@ARGUMENTS", passed)
    (directory / "main.c").write_text(text.replace("@REPLAYS", str(replays)))
    driver = next(word for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)
    subprocess.run(["cc", f"-I{cuda_include_directories()[0]}", "main.c", "k.c", driver], cwd=directory, check=True)
    subprocess.run(["./a.out"], cwd=directory, check=True, timeout=60)
    return {name: np.fromfile(directory / name, array.dtype).reshape(array.shape) for name, array in arrays.items()}


@pytest.mark.parametrize(
    ("implementation", "shape"),
    [
        pytest.param(implementation, shape, id=repr(implementation))
        for operator, shape in [("saxpy", (10007,)), ("matmul", (200, 136, 264))]
        for implementation in implementations(operator)
        if implementation.language in (None, "C")
    ],
)
def test_each_frontend(implementation, shape, tmp_path):
    case = Case(OPERATORS[implementation.operator], shape)
    values, kernel = Placed(case, None).values, implementation.make(case.dtype)
    args = implementation.arguments_for(kernel, values)
    call = kernel.call(*args)
    artifact = kernel.build(*args, configs=[selection.untuned(call).config])
    names = {values[name].address: name for name in case.arrays}
    arguments = [case.arrays[names[v.address]].reshape(v.shape) if isinstance(v, ArraySpec) else v for v in call.values]
    at = next(
        at for at, v in enumerate(call.values) if isinstance(v, ArraySpec) and names[v.address] == case.operator.output
    )
    verdict = case.judge(run_from_c(artifact, arguments, tmp_path)[f"a{at}"])
    assert verdict.ok, verdict.complaint


HOPPER = r"""
struct alignas(64) Map { char bytes[128]; };
// Each of two blocks adds four rows of x to out. The counter is to be found zero, and is left zero.
extern "C" __global__ void k(const __grid_constant__ Map map, int *out, unsigned *counter) {
    extern __shared__ __align__(128) int memory[];
    __shared__ unsigned long long barrier;
    int *tile = memory + 16384;
    const unsigned at = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(tile);
    unsigned rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {0, %3}], [%0];"
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }"
        :: "r"(at), "r"(to), "l"(&map), "r"(4 * rank) : "memory");
    for (int i = 0; i < 32; i++) out[32 * rank + i] += tile[i];
    atomicAdd(&out[64], atomicInc(counter, 1));
}
"""


def test_tensor_maps_workspaces_clusters_and_graphs(tmp_path):
    target = devices.gpu(0).target
    if target.capability < (9, 0):
        pytest.skip("needs sm_90")
    code = compile_cuda(HOPPER, target, entry="k")
    tiles = TensorMap("x", "int32", (expr.size("x", 1), expr.size("x", 0)), (expr.stride("x", 0) * 4,), (8, 4))
    launch = Launch(2, 1, 2, 65536 + 128, params=(tiles, Pointer("out"), Workspace(4, zeroed=True)))
    variant = Variant(target, Config(), "k", code.ptx, code.cubin, launch, resources=code.resources)
    artifact = Artifact(
        "k", "test", (Argument("x", "array", "int32", 2), Argument("out", "array", "int32")), (variant,)
    )
    x = np.arange(96, dtype=np.int32).reshape(8, 12)
    out = run_from_c(artifact, [x, np.zeros(65, np.int32)], tmp_path, replays=2)["a1"]
    assert out.tolist() == [*(3 * x[:, :8]).ravel(), 3]
