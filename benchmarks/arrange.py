"""The programs of `examples/arrange` under arrange and under NineToothed, and the same operators in plain Triton.

    pip install ninetoothed==0.26.0
    python benchmarks/arrange.py [--only NAME ...] [--json FILE]

Each kernel is tuned, checked against torch in float32, and then timed in turns with the other two, with a cold L2.
The exit status is 1 if a target is missed.
"""

import argparse
import functools
import importlib
import json
import statistics
import sys
import tempfile
from pathlib import Path

import arrange_plain_triton
import torch
import torch.nn.functional as F

from warpyard import launcher

EXAMPLES = Path(__file__).parent.parent / "examples" / "arrange"
EACH, MEAN, PLAIN = 0.97, 1.1, 0.95
"""The targets: against NineToothed on each operator and in the geometric mean, and against plain Triton on each."""
ROUNDS = 5


def examples_in(folder):
    sys.path.insert(0, str(folder))
    modules = {name: importlib.import_module(name) for name in CASES}
    sys.path.pop(0)
    for name in CASES:
        del sys.modules[name]
    return modules


def ported(folder):
    """The examples with their imports changed to NineToothed's, and nothing else."""
    for path in EXAMPLES.glob("*.py"):
        Path(folder, path.name).write_text(path.read_text().replace("warpyard.arrange", "ninetoothed"))
    return folder


def kernel_of(name, modules):
    """The matrix products search fewer block sizes than their examples do, since compiling takes most of the run."""
    module = modules[name]
    if name == "attention":  # NineToothed's default of 7 stages fits no configuration in shared memory.
        return module.make(module.arrangement, module.attention, module.tensors(), num_stages=(2, 3))
    if name not in ("matmul", "conv2d"):
        return module.kernel(2) if name == "add" else module.kernel
    matmul = modules["matmul"]
    arrangement = functools.partial(module.arrangement, block_m=128, block_n=matmul.block_size(128, 256))
    tensors = module.tensors() if name == "conv2d" else tuple(module.Tensor(2) for _ in range(3))
    return module.make(arrangement, matmul.application, tensors, kernel_name=name)


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def add():
    x, y = normal(16384, 4096), normal(16384, 4096)
    return (x, y), {}, x.float() + y


def softmax():
    x = normal(16384, 4096)
    return (x,), {}, x.float().softmax(1)


def rms_norm():
    x, weight = normal(16384, 4096), normal(4096)
    return (x, weight, 1e-5), {"WIDTH": 4096}, F.rms_norm(x.float(), (4096,), weight.float(), 1e-5)


def matmul():
    a, b = normal(4096, 4096), normal(4096, 4096)
    return (a, b), {}, a.float() @ b.float()


def conv2d():
    images, filters = normal(32, 256, 28, 28), normal(256, 256, 3, 3)
    return (images, filters), {}, F.conv2d(images.float(), filters.float(), padding=1)


def attention():
    q, k, v = (normal(1, 32, 4096, 128) for _ in range(3))
    return (q, k, v, 128**-0.5, False), {}, F.scaled_dot_product_attention(q.float(), k.float(), v.float())


CASES = {case.__name__: case for case in (add, softmax, rms_norm, matmul, conv2d, attention)}


def measure(name, kernels):
    inputs, constants, expected = CASES[name]()
    out = torch.empty(expected.shape, device="cuda", dtype=torch.float16)
    runs = {label: functools.partial(kernel, *inputs, out, **constants) for label, kernel in kernels.items()}
    for label, run in runs.items():
        run()  # This tunes.
        out.fill_(float("nan"))
        run()
        error = float((out - expected).norm() / expected.norm())
        if not error < 2e-3:
            raise SystemExit(f"{name} under {label} is wrong: its relative error is {error}")
    rounds = [{label: launcher.benchmark(run, repeat=15) for label, run in runs.items()} for _ in range(ROUNDS)]
    row = {label: 1000 * statistics.median(times[label] for times in rounds) for label in runs}
    return row | {"config": str(kernels["arrange"].variant(*inputs, out, **constants).config)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.enabled = False
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = examples_in(EXAMPLES), examples_in(ported(folder))
        print(f"{torch.cuda.get_device_name()}, microseconds")
        print(f"{'':10}{'arrange':>10}{'NineToothed':>13}{'ratio':>7}{'Triton':>10}{'ratio':>7}")
        for name in options.only:
            kernels = {
                "arrange": kernel_of(name, ours),
                "ninetoothed": kernel_of(name, theirs),
                "triton": getattr(arrange_plain_triton, name),
            }
            row = rows[name] = measure(name, kernels)
            print(
                f"{name:10}{row['arrange']:10.1f}{row['ninetoothed']:13.1f}{row['ninetoothed'] / row['arrange']:7.2f}"
                f"{row['triton']:10.1f}{row['triton'] / row['arrange']:7.2f}  {row['config']}",
                flush=True,
            )
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2))
    gains = [row["ninetoothed"] / row["arrange"] for row in rows.values()]
    plain = min(row["triton"] / row["arrange"] for row in rows.values())
    mean = statistics.geometric_mean(gains)
    print(f"against NineToothed: least {min(gains):.2f} (target {EACH}), geometric mean {mean:.2f} (target {MEAN})")
    print(f"against plain Triton: least {plain:.2f} (target {PLAIN})")
    return 0 if min(gains) >= EACH and mean >= MEAN and plain >= PLAIN else 1


if __name__ == "__main__":
    sys.exit(main())
