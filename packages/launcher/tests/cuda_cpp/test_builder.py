import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, ExpressionError, SpaceError
from warpyard.launcher import ConfigSpace, KernelBuilder, KernelRegistry, KernelSource, PragmaKernel, WisdomKernel
from warpyard.launcher.cuda_cpp import expressions as e

REPORT = KernelSource(
    "report.cu",
    """
    #define KERNEL __global__ void
    namespace ns { template <class T, int N> KERNEL report(int n, T *out) {
        unsigned shared;
        asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared));
        const T values[] = {T(gridDim.x), T(gridDim.y), T(blockDim.x), T(shared),
                            N, UNROLL, EXTRA, HEADER, KERNEL_LAUNCHER};
        if (blockIdx.x + blockIdx.y + threadIdx.x == 0) for (int i = 0; i < 9; i++) out[i] = values[i];
    } }""",
)
FILL = KernelSource("fill.cu", "template <class T> __global__ void fill(int n, T *x) { x[blockIdx.x] = n; }")


def test_every_setter_reaches_the_kernel():
    space = ConfigSpace()
    depth = space.tune("depth", [3, 5], default=5)
    builder = KernelBuilder("ns::report", REPORT, space)
    n, out = e.args("n", "out")
    threads, _, _ = builder.tune_block_size([8, 16])
    unroll = builder.tune_define("UNROLL", [2, 4])
    builder.problem_size(n, 3).grid_divisors(threads * unroll, 2).shared_memory(threads * n + e.DEVICE_WARP_SIZE)
    builder.template_type(np.int32).template_arg(depth * 2).define("UNROLL", 99).buffers(out[9])
    builder.compiler_flags(e.ifelse(depth == 5, "-DEXTRA=1", "-DEXTRA=2"), "").restriction(threads * unroll < 64)
    builder.include_header(KernelSource("first.h", "const int HEADER = 11;")).tuning_key("mine")
    kernel, result = WisdomKernel(builder), launcher.zeros(9, "int32")
    builder.block_size(1)

    kernel(40, result)
    assert result.numpy().tolist() == [3, 2, 8, 352, 10, 2, 1, 11, 1]
    kernel.using(config={"depth": 3, "BLOCK_SIZE_X": 16}).launch_args(None, [40, result])
    assert result.numpy().tolist() == [2, 2, 16, 672, 6, 2, 2, 11, 1]
    assert (space.names, builder.tuning_key(), builder.kernel_name()) == (["depth"], "mine", "ns::report")
    assert builder.problem_processor()([40, result]) == (40, 3, 1)
    with pytest.raises(SpaceError, match="breaks"):
        builder.compile({"BLOCK_SIZE_X": 16, "UNROLL": 4})
    with pytest.raises(ArgumentError, match="must hold 9"):
        kernel(40, launcher.zeros(8, "int32"))


def test_processors_functions_and_deduced_types():
    def insert_length(arguments, evaluate):
        arguments.insert(0, evaluate(e.arg0.size))

    kernel = WisdomKernel(
        KernelBuilder("fill", FILL).argument_processor(insert_length).problem_size(lambda a: a[0] - 1)
    )
    for element in ("int8", "float64"):
        x = launcher.zeros(3, element)
        kernel(x)
        assert x.numpy().tolist() == [3, 3, 0]


def test_launch_takes_a_stream_first():
    x = launcher.zeros(2, "int32")
    KernelBuilder("fill", FILL).problem_size(e.arg("n")).compile({}).launch(0, 2, x)
    assert x.numpy().tolist() == [2, 2]


def test_a_space_sees_the_device():
    space = ConfigSpace()
    space.restriction(space.tune("threads", [4096, 1024]) <= e.DEVICE_MAX_THREADS_PER_BLOCK)
    assert not space.is_valid(space.default_config())
    assert list(space.configs()) == [{"threads": 1024}]


def test_mistakes():
    builder = KernelBuilder("fill", FILL)
    with pytest.raises(ExpressionError, match="cannot use t"):
        builder.problem_size(builder.tune("t", [1]))
    with pytest.raises(ArgumentError, match="macro"):
        builder.define("A B")
    with pytest.raises(ArgumentError, match="template argument"):
        builder.template_arg(object())
    with pytest.raises(ExpressionError, match="no parameter #2; it has n, x"):
        WisdomKernel(builder.problem_size(e.arg2))(1, launcher.zeros(1))


def test_registry_builds_each_descriptor_once():
    built = []

    @dataclasses.dataclass
    class Fill:
        element: str

        def build(self):
            built.append(self.element)
            return KernelBuilder("fill", FILL).template_type(self.element).problem_size(e.arg0)

    class Loose(Fill):
        def equals(self, other):
            return True

    registry = KernelRegistry()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(registry.lookup, [Fill("int") for _ in range(16)]))) == 1
    x = launcher.zeros(2)
    registry.launch(Fill("float"), 2, x)
    assert registry.lookup(Loose("short")) is registry.lookup(Loose("long"))
    assert (built, x.numpy().tolist()) == (["int", "float", "short"], [2, 2])


def test_pragma_kernels_are_descriptors():
    def describe(element):
        return PragmaKernel("fill", FILL, [element], directives="problem_size(n)")

    x = launcher.zeros(2)
    launcher.launch(describe("float"), 2, x)
    assert x.numpy().tolist() == [2, 2]
    lookup = launcher.default_registry().lookup
    assert lookup(describe("float")) is lookup(describe("float")) is not lookup(describe("int"))
