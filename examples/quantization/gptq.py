"""Runs a layer stored in the GPTQ layout without quantising it again.

python examples/quantization/gptq.py                                     a made-up layer
python examples/quantization/gptq.py model.safetensors model.layers.0.mlp.up_proj
"""

import argparse
from collections.abc import Mapping

import numpy as np

from warpyard import launcher
from warpyard.tile_dsl import ops


def fields_of(words: np.ndarray, bits: int) -> np.ndarray:
    """Each row of 32-bit words as a little-endian stream of `bits`-wide numbers."""
    stream = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, bitorder="little")
    return np.packbits(stream.reshape(len(words), -1, bits), axis=2, bitorder="little")[..., 0]


def from_gptq(layer: Mapping[str, np.ndarray], zero_offset: int = 1) -> tuple[ops.QuantizedWeight, np.ndarray]:
    """The weight, and the order in which it wants the columns of the activations.

    `qweight` is K * bits / 32 by N, `qzeros` is groups by N * bits / 32, and `scales` is groups by N. The "gptq"
    checkpoint format stores each zero point less one; "gptq_v2" needs `zero_offset=0`. `g_idx` gives each column's
    group, and is out of order if the layer was quantised with `desc_act`.
    """
    groups, n = layer["scales"].shape
    bits = layer["qzeros"].shape[1] * 32 // n
    codes = fields_of(layer["qweight"].T, bits)
    zeros = fields_of(layer["qzeros"], bits).T.astype(np.int32) + zero_offset
    k = codes.shape[1]
    order = np.argsort(layer["g_idx"], kind="stable") if "g_idx" in layer else np.arange(k)
    return ops.from_codes(codes[:, order], layer["scales"].T, zeros, f"uint{bits}", k // groups), order


def made_up_layer(k: int = 512, n: int = 256, bits: int = 4, group_size: int = 128) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "qweight": rng.integers(-(2**31), 2**31, (k * bits // 32, n), np.int32),
        "qzeros": rng.integers(-(2**31), 2**31, (k // group_size, n * bits // 32), np.int32),
        "scales": rng.uniform(0.002, 0.01, (k // group_size, n)).astype(np.float16),
        "g_idx": rng.permutation(k) // group_size,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", help="a safetensors file")
    parser.add_argument("layer", nargs="?", help="the name before .qweight")
    options = parser.parse_args()
    if options.file is None:
        layer = made_up_layer()
    else:
        from safetensors import safe_open

        with safe_open(options.file, "numpy") as stored:
            names = [name for name in list(stored.keys()) if name.rpartition(".")[0] == options.layer]
            layer = {name.rpartition(".")[2]: stored.get_tensor(name) for name in names}
        if "qweight" not in layer:
            parser.error(f"{options.file} has no tensor {options.layer}.qweight")
    weight, order = from_gptq(layer)
    x = np.random.default_rng(1).standard_normal((4, weight.shape[1])).astype(np.float16)[:, order]
    found = ops.quantized_matmul(launcher.to_device(x), weight).numpy()
    expected = x.astype(np.float64) @ weight.dequantize().T
    print(f"{weight}: relative error {np.linalg.norm(found - expected) / np.linalg.norm(expected):.1e}")


if __name__ == "__main__":
    main()
