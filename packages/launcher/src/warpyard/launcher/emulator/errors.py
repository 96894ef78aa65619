"""What the emulator reports."""

from warpyard.core import CompileError, DeviceError, UnsupportedError


class PtxError(CompileError):
    """The text is not valid PTX."""


class UnsupportedPtx(UnsupportedError, DeviceError):
    """A thread reached an instruction that the emulator does not have."""


class KernelError(DeviceError):
    """A kernel did something wrong. `kind` names the class of bug, for programs and tests."""

    def __init__(self, message: str, kind: str = "fault") -> None:
        super().__init__(message)
        self.kind = kind


class Fault(Exception):
    """A bug of one lane, raised where it is found. The scheduler adds the block, the thread and the line.

    `line` is given when the instruction at fault is not the one that is running.
    """

    def __init__(self, kind: str, message: str, lane: int, line: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.lane, self.line = kind, int(lane), line


class Malformed(Exception):
    """A statement that cannot be read. Whoever knows its line turns this into a PtxError."""


class NotEmulated(Exception):
    """An instruction, or a form of one, that has no implementation."""
