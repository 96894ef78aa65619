"""Small helpers. The arithmetic ones that use operators alone serve run-time scalars as well as numbers."""

import shutil
import statistics
import timeit
import warnings
from collections.abc import Callable
from math import gcd, lcm, prod
from typing import Any

from warpyard import core, launcher
from warpyard.launcher.frontends import devices, settings
from warpyard.tile_dsl.dtypes import DataType, DataTypeError, data_type, float32, tfloat32
from warpyard.tile_dsl.utils.profiling import ncu_run, nsys_run

__all__ = [
    "benchmark_func",
    "cdiv",
    "clear_cache",
    "dtype_from_torch",
    "dtype_to_torch",
    "floor_log2",
    "gcd",
    "idiv",
    "is_power_of_two",
    "lcm",
    "ncu_run",
    "nsys_run",
    "prod",
]

_CACHE_FOLDERS = ("builds", "wisdom", "tuning", "programs")


class InexactError(core.ArgumentError, AssertionError):
    """Two sizes that must fit exactly do not."""


def cdiv(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


def idiv(a: int, b: int) -> int:
    if a % b:
        raise InexactError(f"{a} is not a multiple of {b}")
    return a // b


def floor_log2(n: int) -> int:
    if n < 1:
        raise core.ArgumentError(f"floor_log2 needs a positive integer, not {n}")
    return int(n).bit_length() - 1


def is_power_of_two(n: int) -> bool:
    return n > 0 and n & (n - 1) == 0


def dtype_to_torch(dtype: DataType) -> Any:
    import torch

    name = core.dtype(float32 if dtype == tfloat32 else dtype).host_name
    if name is None:
        raise DataTypeError(f"torch has no {dtype}; convert with .to(float32) first, or use the bytes in .storage")
    return getattr(torch, name)


def dtype_from_torch(torch_dtype: Any) -> DataType:
    return data_type(core.dtype(torch_dtype).name)


def benchmark_func(run_func: Callable[[], Any], warmup: int = 1, repeat: int = 5, clear_l2_cache: bool = True) -> float:
    """The median GPU time of `run_func()` in milliseconds. On the emulator: the host's time, with a warning."""
    if devices.named().ordinal is None and repeat > 0 and warmup >= 0:
        warnings.warn("no GPU is in use, so this times the emulator and says nothing of a GPU's speed", stacklevel=2)
        return 1000 * statistics.median(timeit.repeat(run_func, number=1, repeat=warmup + repeat)[warmup:])
    return float(launcher.benchmark(run_func, warmup=warmup, repeat=repeat, cold=clear_l2_cache))


def clear_cache(*path_parts: str) -> None:
    """Deletes one folder of the cache directory or, given none, all that Warpyard keeps there."""
    root = settings.cache_dir().resolve()
    for folder in [root.joinpath(*path_parts).resolve()] if path_parts else [root / name for name in _CACHE_FOLDERS]:
        if root not in folder.parents:
            raise core.ArgumentError(f"{folder} is not inside the cache directory {root}; nothing was deleted")
        shutil.rmtree(folder, ignore_errors=True)
