"""The CUDA driver, through cuda.bindings, with failures as `DeviceError`."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from warpyard.core import DeviceError

OUT_OF_MEMORY = 2
_STICKY = {700, 702, 710, *range(714, 720), 721}


class DriverError(DeviceError):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code

    @property
    def sticky(self) -> bool:
        """Whether the process can no longer use the GPU."""
        return self.code in _STICKY


@cache
def api() -> Any:
    from cuda.bindings import driver

    return driver


@cache
def library() -> ctypes.CDLL:
    """For the two calls of a warm launch, which cost microseconds less this way."""
    return ctypes.CDLL("libcuda.so.1")


@cache
def count_devices() -> tuple[int, str]:
    """How many GPUs there are, and the same in words."""
    try:
        library()
        call("cuInit", 0)
    except OSError:
        return 0, "no NVIDIA driver is installed"
    except DeviceError as error:
        return 0, str(error)
    count = call("cuDeviceGetCount")
    return count, f"the driver sees {count}"


def failure(code: int, doing: str) -> DriverError:
    text = api().cuGetErrorString(api().CUresult(code))[1] or b"unknown error"
    message = f"{doing} failed with CUDA error {code}: {text.decode()}"
    if code in _STICKY:
        message += (
            ". A kernel faulted, perhaps an earlier one, and the process must restart to use the GPU again. "
            "WARPYARD_DEVICE=emulator finds the source line of a bad access."
        )
    return DriverError(message, code)


def call(name: str, *args: Any) -> Any:
    """The function's results: none, one or a tuple."""
    status, *results = getattr(api(), name)(*args)
    if status:
        raise failure(int(status), name)
    return results[0] if len(results) == 1 else tuple(results)


def ordinal_of(address: int) -> int:
    if address:
        which = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = api().cuPointerGetAttribute(which, address)
        if not status:
            return int(ordinal)
    status, device = api().cuCtxGetDevice()
    return 0 if status else int(device)
