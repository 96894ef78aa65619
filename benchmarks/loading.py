"""The time and the GPU memory that loading a model of 7B parameters takes, from plain weights and from GPTQ's.

python benchmarks/loading.py [--folder SCRATCH]     It writes 25 GB there, and removes them.
"""

import argparse
import copy
import gc
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from decode import SHAPES, build
from safetensors.torch import load_file, save_file

from warpyard.tile_dsl import models

SHAPE = "qwen2.5-7b"


def as_gptq(name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    n, k = weight.shape
    return {
        f"{name}.qweight": torch.randint(-(2**31), 2**31, (k // 8, n), dtype=torch.int32),
        f"{name}.qzeros": torch.full((k // 128, n // 8), 0x77777777, dtype=torch.int32),
        f"{name}.scales": (torch.rand(k // 128, n) / 200 + 0.002).half(),
        f"{name}.g_idx": torch.arange(k, dtype=torch.int32) // 128,
    }


def write(folder: Path, gptq: bool) -> None:
    """One file for each layer, all with the same random values."""
    config, state = copy.deepcopy(SHAPES[SHAPE]), {k: v.cpu() for k, v in build(SHAPE, None, 1).state_dict().items()}
    config.dtype = torch.bfloat16
    if gptq:
        config.quantization_config = {"quant_method": "gptq", "bits": 4, "group_size": 128}
        for key in [key for key in state if key.endswith("_proj.weight")]:
            state |= as_gptq(key.removesuffix(".weight"), state.pop(key))
    config.save_pretrained(folder)
    layer = {key: state.pop(key) for key in list(state) if ".0." in key}
    layers = [{k.replace(".0.", f".{at}."): v for k, v in layer.items()} for at in range(config.num_hidden_layers)]
    places = {}
    for at, shard in enumerate([state, *layers]):
        save_file(shard, folder / f"{at}.safetensors", {"format": "pt"})
        places |= dict.fromkeys(shard, f"{at}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def measure(label: str, folder: Path, weights: str | None) -> Any:
    gc.collect()
    start = time.perf_counter()
    for path in folder.glob("*.safetensors"):
        for tensor in load_file(path).values():
            tensor.cuda()
    reading, start = time.perf_counter() - start, time.perf_counter()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model = models.load(folder, weights)
    torch.cuda.synchronize()
    seconds, held, peak = time.perf_counter() - start, torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    assert len(model.optimization.fused) == model.config.num_hidden_layers
    print(f"{label}: loaded in {seconds:.1f} s, where reading the files takes {reading:.1f} s; ", end="")
    print(
        f"the model takes {(held - before) / 1e9:.2f} GB, and the peak was {(peak - before) / 1e9:.2f} GB", flush=True
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as scratch:
        plain, gptq, own = (Path(scratch, name) for name in ("plain", "gptq", "own"))
        write(plain, False)
        write(gptq, True)
        measure("bfloat16 to int4", plain, "int4").save_pretrained(own)
        measure("saved by Warpyard", own, None)
        measure("GPTQ", gptq, None)


if __name__ == "__main__":
    main()
