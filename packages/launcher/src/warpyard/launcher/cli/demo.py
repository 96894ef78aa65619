"""`warpyard demo`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warpyard.core import ArgumentError, Config, StorageError, WarpyardError

from .. import devices
from ..arrays import empty, to_device, to_numpy
from ..timer import benchmark
from .output import Columns, Json, number, print_json, print_table, say

if TYPE_CHECKING:
    import numpy as np

    from ..conformance import Implementation

GROUP = 128
TOLERANCE = 2e-3
_TUNING: dict[str, Any] = {"wisdom": "cache", "if_missing": True, "progress": True}


@dataclass
class Step:
    frontend: str
    kernel: str
    shape: tuple[int, ...]
    ok: bool = False
    error: float | None = None
    message: str | None = None
    variants: int | None = None
    artifact_bytes: int | None = None
    time_us: float | None = None
    gb_per_s: float | None = None
    config: dict[str, Any] = field(default_factory=dict)


_COLUMNS: Columns = {
    "frontend": lambda step: step.frontend,
    "kernel": lambda step: step.kernel,
    "shape": lambda step: " x ".join(map(str, step.shape)),
    "result": lambda step: "ok" if step.ok else "FAILED",
    "error": lambda step: number(step.error, ".1e"),
    "variants": lambda step: step.variants,
    "artifact (KiB)": lambda step: step.artifact_bytes and round(step.artifact_bytes / 1024),
    "time (us)": lambda step: number(step.time_us, ".1f"),
    "GB/s": lambda step: number(step.gb_per_s, ".0f"),
    "configuration": lambda step: str(Config(step.config)) or None,
}


def _round_trip(step: Step, implementation: Implementation, device: devices.Device) -> None:
    """Builds for one size, saves, loads, and runs another."""
    from .. import conformance
    from ..conformance.registry import through_a_file

    operator = conformance.operator_named(step.kernel)
    kernel = implementation.make("float16").using(target=device.target)
    example = conformance.Placed(conformance.Case(operator, operator.small), "emulator")
    artifact = kernel.build(*implementation.arguments_for(kernel, example.values))
    step.variants, step.artifact_bytes = len(artifact.variants), len(artifact.to_bytes())
    loaded, placed = through_a_file(artifact), conformance.Placed(conformance.Case(operator, step.shape))
    args = kernel.source.bind(implementation.arguments_for(kernel, placed.values), {})
    if not device.is_emulator:
        loaded.tune(*args, **_TUNING)
        placed.restore()
    loaded(*args)
    verdict = placed.judge()
    step.ok, step.error, step.message = verdict.ok, verdict.error, verdict.complaint
    step.config = dict(loaded.variant(*args).config)
    if step.ok and not device.is_emulator:
        step.time_us = 1e3 * benchmark(lambda: loaded(*args))
        step.gb_per_s = placed.case.nbytes / step.time_us / 1e3


def read_weight(path: Path, name: str | None, transpose: bool) -> np.ndarray:
    """One matrix of a safetensors file, as N x K."""
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
    import numpy as np
    import safetensors

    try:
        with safetensors.safe_open(path, framework="numpy") as tensors:
            matrices = [key for key in tensors.keys() if len(tensors.get_slice(key).get_shape()) == 2]
            if name not in matrices:
                some = ", ".join(matrices[:8]) + ", ..." * (len(matrices) > 8)
                raise ArgumentError(f"name a matrix of {path} with --tensor; it has {some or 'none'}")
            weight = tensors.get_tensor(name)
    except (OSError, safetensors.SafetensorError) as error:
        raise StorageError(f"cannot read {path} as safetensors: {error}") from None
    weight = np.ascontiguousarray(weight.T if transpose else weight, np.float32)
    if weight.shape[1] % GROUP:
        raise ArgumentError(
            f"{name} is N x K = {weight.shape}, and K must be a multiple of {GROUP}; --transpose swaps the two"
        )
    return weight


def _low_bit(step: Step, ops: Any, weight: np.ndarray, device: devices.Device) -> None:
    import numpy as np

    rows, outputs, inputs = step.shape
    host = np.random.default_rng(1).standard_normal((rows, inputs), np.float32).astype(np.float16)
    quantized = ops.quantize(to_device(weight.astype(np.float16)), "int4", group_size=GROUP)
    x, out = to_device(host), empty((rows, outputs), "float16")
    if not device.is_emulator:
        step.config = dict(ops.tune_quantized_matmul(x, quantized, **_TUNING)[0].config)
    ops.quantized_matmul(x, quantized, out=out)
    wanted = host.astype(np.float64) @ to_numpy(quantized.dequantize()).astype(np.float64).T
    step.error = float(np.linalg.norm(out.numpy() - wanted) / (np.linalg.norm(wanted) or 1))
    step.ok = step.error <= TOLERANCE
    step.message = None if step.ok else f"the error exceeds {TOLERANCE}"
    if step.ok and not device.is_emulator:
        step.time_us = 1e3 * benchmark(lambda: ops.quantized_matmul(x, quantized, out=out))
        step.gb_per_s = (weight.size / 2 + 2 * weight.size / GROUP + x.nbytes + out.nbytes) / step.time_us / 1e3


def demo(
    weights: Annotated[Path | None, typer.Option(help="A safetensors file with a real layer to quantise.")] = None,
    tensor: Annotated[str | None, typer.Option(help="The name of its weight, N x K.")] = None,
    transpose: Annotated[bool, typer.Option("--transpose", help="The weight is stored K x N.")] = False,
    as_json: Json = False,
) -> None:
    """Build, save, load, run and check a kernel from each frontend, then a matmul with 4-bit weights."""
    import numpy as np

    from .. import conformance

    device = devices.named()
    if weights is None and (tensor or transpose):
        raise ArgumentError("--tensor and --transpose describe the file that --weights names")
    layer = None if weights is None else read_weight(weights, tensor, transpose)
    if device.is_emulator:
        say(f"No GPU is in use: running on the {device.name} at small sizes, with no times.")
    else:
        say(f"Running on {device.name}.")
    steps: list[Step] = []

    def attempt(step: Step, work: Any, *args: Any) -> None:
        say(f"{step.frontend}: building {step.kernel}")
        steps.append(step)
        try:
            work(step, *args, device)
        except WarpyardError as error:
            step.ok, step.message = False, str(error)

    for implementation in conformance.implementations("add"):
        if implementation.language in (None, "C"):
            shape = (10007,) if device.is_emulator else (1 << 25,)
            attempt(Step(implementation.frontend, "add", shape), _round_trip, implementation)
    providers = metadata.entry_points(group="warpyard.quantized")
    if layer is not None and not providers:
        raise ArgumentError("--weights needs tile_dsl, which is not installed")
    for entry in providers:
        if layer is None:
            layer = np.random.default_rng(0).standard_normal((256, 512) if device.is_emulator else (4096, 8192), "f4")
        attempt(Step(entry.name, "int4 matmul", (16, *layer.shape)), _low_bit, entry.load(), layer)
    if as_json:
        print_json([asdict(step) | {"device": device.name} for step in steps])
    else:
        print_table(steps, _COLUMNS)
        print(*(f"{step.frontend}: {step.message}\n" for step in steps if step.message), sep="", end="")
    if not all(step.ok for step in steps):
        raise typer.Exit(1)
