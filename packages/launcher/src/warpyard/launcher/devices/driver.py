"""The CUDA driver, through cuda.bindings, with failures as `DeviceError`."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from warpyard.core import DeviceError

OUT_OF_MEMORY = 2
OLDEST_VERSION = 13000
_LIBRARY = "libcuda.so.1"
_NOT_INITIALISED, _LINK_TIME_STUB, _NO_DEVICE = 3, 34, 100
_USE_EMULATOR = "set WARPYARD_DEVICE=emulator to run on the CPU"
_CAPTURE_ACTIVE = 1
_DEVICE_ORDINAL = 9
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
    """For the calls of a warm launch, which cost microseconds less this way."""
    return ctypes.CDLL(_LIBRARY)


@cache
def count_devices() -> tuple[int, str]:
    """How many GPUs there are, and the same in words. A driver that is there but cannot be used is an error.

    This goes through ctypes, because cuda.bindings cannot be relied on to load a driver older than itself.
    """
    try:
        status = library().cuInit(0)
    except OSError as error:
        if str(error).startswith(f"{_LIBRARY}:"):  # The loader names a file that it did find by its whole path.
            return 0, "no NVIDIA driver is installed"
        raise DriverError(f"the NVIDIA driver cannot be loaded: {error}. Mend that, or {_USE_EMULATOR}") from None
    if status in (_LINK_TIME_STUB, _NO_DEVICE):
        return 0, "the driver sees no GPU" if status == _NO_DEVICE else "libcuda.so.1 is the toolkit's stub, no driver"
    count = ctypes.c_int()
    if status := status or library().cuDeviceGetCount(ctypes.byref(count)):
        raise DriverError(f"{failure(status, 'starting the NVIDIA driver')}. Mend that, or {_USE_EMULATOR}", status)
    if count.value and version() < OLDEST_VERSION:
        raise DriverError(
            f"the NVIDIA driver is for CUDA {version_text(version())}, and Warpyard needs one for CUDA 13; "
            f"update to driver 580 or later, or {_USE_EMULATOR}"
        )
    return count.value, f"the driver sees {count.value}"


@cache
def version() -> int:
    """Of CUDA that the driver is for: 13010 is 13.1."""
    number = ctypes.c_int()
    library().cuDriverGetVersion(ctypes.byref(number))
    return number.value


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def failure(code: int, doing: str) -> DriverError:
    text = ctypes.c_char_p()
    library().cuGetErrorString(code, ctypes.byref(text))
    message = f"{doing} failed with CUDA error {code}: {(text.value or b'unknown error').decode()}"
    if code == _NOT_INITIALISED:
        message += ". A process forked after its parent used the GPU cannot use it; start it with the spawn method"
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


def call_quickly(name: str, *args: Any) -> None:
    """`call`, through ctypes."""
    if status := getattr(library(), name)(*args):
        raise failure(status, name)


def capture_of(stream: int) -> int | None:
    """The number of the graph capture that a stream is in. No other capture of the process has the same."""
    state = ctypes.c_int()
    if library().cuStreamIsCapturing(ctypes.c_void_p(stream), ctypes.byref(state)) or state.value != _CAPTURE_ACTIVE:
        return None
    return int(call("cuStreamGetCaptureInfo", stream)[1])


def current_ordinal() -> int:
    """The GPU of the thread's context, or the first."""
    status, device = api().cuCtxGetDevice()
    return 0 if status else int(device)


def ordinal_of(address: int) -> int:
    """This goes through ctypes, because some releases of cuda.bindings (13.2.0, 13.4.1) answer 0 for every GPU."""
    ordinal, pointer = ctypes.c_int(), ctypes.c_void_p(int(address))
    if address and not library().cuPointerGetAttribute(ctypes.byref(ordinal), _DEVICE_ORDINAL, pointer):
        return ordinal.value
    return current_ordinal()
