"""Process-wide options. The cache, the workers and the tuner are the launcher's, so those options set its own."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from warpyard.core import ArgumentError
from warpyard.launcher.frontends import settings

_switches: dict[str, bool] = {}


def cache_dir(dir_path: str | os.PathLike[str]) -> None:
    """Where builds and automatic wisdom are kept."""
    settings.overrides["WARPYARD_CACHE_DIR"] = str(Path(dir_path).expanduser().absolute())


def _set_count(option: str, setting: str, count: int, least: int) -> None:
    if not isinstance(count, int) or count < least:
        raise ArgumentError(f"{option} takes a whole number of at least {least}, not {count!r}")
    settings.overrides[setting] = str(int(count))


def parallel_workers(n: int) -> None:
    _set_count("parallel_workers", "WARPYARD_WORKERS", n, 1)


def bench_warmup(n: int) -> None:
    """Untimed runs of each schedule when tuning."""
    _set_count("bench_warmup", "WARPYARD_TUNE_WARMUP", n, 0)


def bench_repeat(n: int) -> None:
    """Timed runs of each schedule when tuning."""
    _set_count("bench_repeat", "WARPYARD_TUNE_REPEAT", n, 1)


class debug:  # noqa: N801
    @staticmethod
    def dump_ir(enable: bool = True) -> None:
        """Keeps each program's text in the cache directory."""
        _switches["DUMP_IR"] = bool(enable)

    @staticmethod
    def disable_ptxas_opt(enabled: bool = True) -> None:
        _switches["DISABLE_PTXAS_OPT"] = bool(enabled)


def _switch(name: str) -> bool:
    return _switches.get(name, os.environ.get(f"TILUS_{name}", "").lower() in ("1", "true", "on", "yes"))


_READERS: dict[str, Callable[[], Any]] = {
    "cache_dir": lambda: str(settings.cache_dir()),
    "parallel_workers": settings.workers,
    "bench_warmup": lambda: int(settings.overrides.get("WARPYARD_TUNE_WARMUP", 5)),
    "bench_repeat": lambda: int(settings.overrides.get("WARPYARD_TUNE_REPEAT", 50)),
    "debug.dump_ir": lambda: _switch("DUMP_IR"),
    "debug.disable_ptxas_opt": lambda: _switch("DISABLE_PTXAS_OPT"),
}


def get_option(name: str) -> Any:
    if name not in _READERS:
        raise ArgumentError(f"there is no option {name!r}; the options are {', '.join(_READERS)}")
    return _READERS[name]()


if os.environ.get("TILUS_CACHE_DIR") and not os.environ.get("WARPYARD_CACHE_DIR"):
    cache_dir(os.environ["TILUS_CACHE_DIR"])
