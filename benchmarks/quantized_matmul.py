"""`quantized_matmul` against Humming, fp16 cuBLAS and the time merely to read the weights.

python benchmarks/quantized_matmul.py --json results.json      needs a GPU, torch and humming-kernels
python benchmarks/quantized_matmul.py --from-json results.json --plot speedup.png
"""

# mypy: disable-error-code="valid-type"

import argparse
import json
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from graph_timing import SHAPES, Launches, copies, copies_needed, race, relative_error

from warpyard import tile_dsl
from warpyard.tile_dsl import int32, ops
from warpyard.tile_dsl.utils import cdiv

TYPES = ["int2", "int3", "int4", "float4_e2m1", "float6_e3m2", "int8"]
TOKENS = [1, 16, 64, 256, 4096]
GROUP_SIZE = 128

Row = dict[str, Any]


class Read(tile_dsl.Script):
    """Reads every word once and sums them, so that the sums prove it. A read needs nothing from the kernel before."""

    def __init__(self, span: int, dependent: bool) -> None:
        super().__init__()
        self.span, self.overlaps = span, dependent

    def __call__(self, count: int32, words: ~int32, sums: ~int32) -> None:
        self.attrs.warps, self.attrs.blocks = 8, cdiv(count, self.span)
        self.attrs.dependent_launch = self.overlaps
        self.dependent.launch()
        source = self.global_view(words, dtype=int32, shape=[count])
        total = self.sum(self.load_global(source, offsets=[self.blockIdx.x * self.span], shape=[self.span]), dim=0)
        self.dependent.wait()
        self.global_view(sums, dtype=int32, shape=[self.gridDim.x])[self.blockIdx.x] = total


def read_floor(weights: list[ops.QuantizedWeight]) -> Row:
    count, contestants = weights[0].units.numel(), {}
    for dependent in (True, False):
        for span in (4096, 8192, 16384):
            sums, kernel = weights[0].units.new_zeros(cdiv(count, span)), Read(span, dependent)
            kernel(count, weights[0].units, sums)
            assert (int(sums.sum()) - int(weights[0].units.sum())) % 2**32 == 0
            contestants[dependent, span] = [partial(kernel, count, each.units, sums) for each in weights]
    times = race(contestants)
    best = {dependent: min(time for key, time in times.items() if key[0] == dependent) for dependent in (True, False)}
    return {"floor": best[True], "floor_serial": best[False]}


def humming_layers(dense: torch.Tensor, dtype: str, count: int) -> Iterator[Any]:
    from humming.layer import HummingLayer

    config = {"dtype": dtype.replace("_", ""), "group_size": GROUP_SIZE}
    for _ in range(count):
        with dense.device:
            layer = HummingLayer(
                shape_n=dense.shape[0], shape_k=dense.shape[1], weight_config=config, torch_dtype=dense.dtype
            )
        layer.load_from_unquantized(dense)
        layer.transform()
        yield layer


def humming_launches(layers: list[Any], x: torch.Tensor, out: torch.Tensor) -> dict[str, Launches]:
    """Its own choice for this M, named so that it does not also compile its choices for every other M."""
    from humming.tune import get_heuristics_config

    choice = get_heuristics_config(layers[0].humming_config, shape_m=len(x))
    return {
        name: [partial(layer, x, outputs=out, tuning_config=choice, use_pdl=dependent) for layer in layers]
        for name, dependent in (("humming", True), ("humming_serial", False))
    }


def measure(dense: torch.Tensor, dtype: str, tokens: list[int], with_humming: bool) -> Iterator[Row]:
    weights = copies(ops.quantize(dense, dtype, GROUP_SIZE))
    layers = list(humming_layers(dense, dtype, len(weights))) if with_humming else []
    plain = [dense.clone() for _ in range(copies_needed(dense.nbytes))]
    exact, floor, (n, k) = weights[0].dequantize(), read_floor(weights), dense.shape
    for m in tokens:
        x, out = dense.new_empty(m, k).normal_(), dense.new_empty(m, n)
        contestants: dict[str, Launches] = {
            "ours": [partial(ops.quantized_matmul, x, each, out=out) for each in weights],
            "ours_serial": [partial(ops.quantized_matmul, x, each, out=out, dependent=False) for each in weights],
            "cublas": [partial(torch.matmul, x, each.T, out=out) for each in plain],
            **(humming_launches(layers, x, out) if layers else {}),
        }
        errors = {}
        for name, launches in contestants.items():
            out.fill_(torch.nan)
            launches[-1]()
            errors[name] = relative_error(out, x, exact if name.startswith("ours") else dense)
        # Humming rounds the weights itself, so it is held to the error that our rounding causes.
        rounding = relative_error(x[:1].float() @ exact.T, x[:1], dense)
        for name, error in errors.items():
            assert error <= (1.5 * rounding if name.startswith("humming") else 2e-3), (dtype, m, k, n, name, error)
        if m > 1024:  # One product's own traffic already exceeds L2.
            times = race({name: launches[:2] for name, launches in contestants.items()}, least=2, seconds=0.5)
        else:
            times = race(contestants, seconds=0.3 if m > 64 else 0)
        yield {"dtype": dtype, "k": k, "n": n, "m": m, "error": errors["ours"], **times, **floor}


def peer(row: Row) -> float:
    """Humming's better time, with or without dependent launch."""
    return min(row["humming"], row["humming_serial"])


def describe(row: Row) -> str:
    names = ("ours", "ours_serial", "humming", "humming_serial", "cublas", "floor", "floor_serial")
    times = "  ".join(f"{name} {row[name]:7.1f}" for name in names if name in row)
    return f"{row['dtype']:12} {row['k']:5} x {row['n']:<5} M={row['m']:<4}  {times}  error {row['error']:.1e}"


def summarise(rows: list[Row]) -> None:
    for label, part in (("M <= 64", [r for r in rows if r["m"] <= 64]), ("M > 64", [r for r in rows if r["m"] > 64])):
        for name in ("ours", "ours_serial"):
            if ratios := [peer(row) / row[name] for row in part if "humming" in row]:
                mean = statistics.geometric_mean(ratios)
                print(f"{label}, {name} over Humming: mean {mean:.3f}, least {min(ratios):.3f}, most {max(ratios):.3f}")
    for row in rows:
        if row["dtype"] == "int4" and row["m"] == 1:
            shares = row["floor"] / row["ours"], row["floor_serial"] / row["ours_serial"]
            print(f"int4 {row['k']} x {row['n']}, M = 1: {shares[0]:.1%} of the floor's speed; serial {shares[1]:.1%}")


def plot(results: dict[str, Any], path: Path) -> None:
    import matplotlib.pyplot as plt

    rows = results["rows"]
    types = list(dict.fromkeys(row["dtype"] for row in rows))
    tokens = sorted({row["m"] for row in rows})[:4]
    figure, axes = plt.subplots(
        1, len(tokens), figsize=(3 * len(tokens), 3.4), sharey=True, layout="constrained", squeeze=False
    )
    series = [("Warpyard", lambda row: row["ours"], -0.2, "#1b6ca8")]
    series += [("Humming", peer, 0.2, "#b0b7bd")] * ("humming" in rows[0])
    for axis, m in zip(axes[0], tokens, strict=True):
        for label, time, shift, colour in series:
            cases = [[row for row in rows if (row["dtype"], row["m"]) == (dtype, m)] for dtype in types]
            gains = [statistics.geometric_mean(row["cublas"] / time(row) for row in case) for case in cases]
            bars = axis.bar([at + shift for at in range(len(types))], gains, 0.4, label=label, color=colour)
            axis.bar_label(bars, fmt="%.1f", fontsize=7)
        axis.axhline(1, color="black", linewidth=0.6)
        axis.set_xticks(range(len(types)), [dtype.replace("_", "\n") for dtype in types], fontsize=8)
        axis.set_title(f"M = {m}")
        axis.spines[["top", "right"]].set_visible(False)
    axes[0, 0].set_ylabel("speed-up over fp16 cuBLAS")
    axes[0, -1].legend(frameon=False)
    figure.suptitle(f"{results['device']}, geometric mean over the layer shapes", fontsize=10)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--tokens", nargs="+", type=int, default=TOKENS)
    parser.add_argument("--shape", nargs=2, type=int, action="append", metavar=("K", "N"))
    parser.add_argument("--no-humming", action="store_true")
    parser.add_argument("--json", type=Path, help="where to write the results")
    parser.add_argument("--from-json", type=Path, help="results to show again, in place of measuring")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if options.from_json:
        results = json.loads(options.from_json.read_text())
        print(*map(describe, results["rows"]), sep="\n")
    else:
        torch.manual_seed(0)
        torch.cuda.set_stream(torch.cuda.Stream())
        results = {"device": torch.cuda.get_device_name(), "rows": []}
        for k, n in options.shape or SHAPES:
            dense = torch.randn(n, k, dtype=torch.float16, device="cuda") * k**-0.5
            for dtype in options.types:
                for row in measure(dense, dtype, options.tokens, not options.no_humming):
                    print(describe(row), flush=True)
                    results["rows"].append(row)
                if options.json:
                    options.json.write_text(json.dumps(results))
    summarise(results["rows"])
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
