"""Libraries ask `torch.cuda` about the device of their tensors. Under emulation it answers for the emulated card."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import SimpleNamespace
from typing import Any
from unittest import mock

from warpyard.core import Target
from warpyard.launcher.frontends import instance_of

from ..backend import private


@contextlib.contextmanager
def torch_answering_for(target: Target) -> Iterator[None]:
    """From when the program imports torch, if it does. `is_available` is left alone."""
    with contextlib.ExitStack() as stack:

        def patch(torch: Any) -> None:
            stack.enter_context(_patch(torch, target))

        if "torch" in sys.modules:
            patch(sys.modules["torch"])
        else:
            sys.meta_path.insert(0, watch := _Watch(patch))
            stack.callback(sys.meta_path.remove, watch)
        yield


class _Watch:
    """A finder of modules that calls back once torch has been imported."""

    def __init__(self, imported: Callable[[Any], None]) -> None:
        self.imported = imported

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name) if name == "torch" else None
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), self.imported(module))
        return spec


def _patch(torch: Any, target: Target) -> contextlib.AbstractContextManager[Any]:
    attributes = target.attributes
    major, minor = private.Driver(target).get_device_capability()
    properties = SimpleNamespace(
        name=f"Warpyard emulator ({target})",
        major=major,
        minor=minor,
        multi_processor_count=attributes["MULTIPROCESSOR_COUNT"],
        max_threads_per_multi_processor=attributes["MAX_THREADS_PER_MULTIPROCESSOR"],
        regs_per_multiprocessor=attributes["MAX_REGISTERS_PER_MULTIPROCESSOR"],
        shared_memory_per_block=attributes["MAX_SHARED_MEMORY_PER_BLOCK"],
        shared_memory_per_block_optin=attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"],
        shared_memory_per_multiprocessor=attributes["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"],
        L2_cache_size=attributes["L2_CACHE_SIZE"],
        warp_size=32,
    )

    def is_host(device: Any) -> bool:
        on_host = instance_of(device, "torch", "device") and device.type == "cpu"
        return on_host or device in ("cpu", -1) or not torch.cuda.is_available()

    def answering(name: str, answer: Any) -> Callable[..., Any]:
        real = getattr(torch.cuda, name)
        return lambda device=None: answer if is_host(device) else real(*[device] * (device is not None))

    class Device(torch.cuda.device):  # type: ignore[name-defined]
        def __init__(self, device: Any) -> None:
            super().__init__(-1 if is_host(device) else device)

    answers = {
        "get_device_properties": properties,
        "get_device_capability": (major, minor),
        "get_device_name": properties.name,
        "current_device": 0,
        "set_device": None,
        "synchronize": None,
    }
    stand_ins: dict[str, Any] = {name: answering(name, answer) for name, answer in answers.items()}
    return mock.patch.multiple(torch.cuda, device=Device, **stand_ins)
