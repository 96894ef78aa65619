"""Every error that a user can cause. Each is also the built-in type that Python programs expect."""


class WarpyardError(Exception):
    """Says what was wrong, where, and what to do. The command prints it without a traceback."""


class ArgumentError(WarpyardError, ValueError, TypeError):
    """The arguments of a call do not fit the kernel. Nothing was launched."""


class CompileError(WarpyardError, RuntimeError):
    """Source could not be turned into a kernel."""


class ArtifactError(WarpyardError, ValueError):
    """A stored file is unreadable, inconsistent, too large or from a later release."""


class DeviceError(WarpyardError, RuntimeError):
    """The GPU, its driver or the emulator refused or failed."""


class TuningError(WarpyardError, RuntimeError):
    """Tuning could not be done, or left no right configuration."""


class UnsupportedError(WarpyardError, NotImplementedError):
    """A well-formed request that Warpyard does not serve."""


class ExpressionError(WarpyardError, ValueError):
    """An expression is malformed or has no value."""


class SpaceError(WarpyardError, ValueError):
    """A tuning space is malformed, or a configuration is not in it."""


class StorageError(WarpyardError, OSError):
    """A file could not be read or written. An older file of that name is intact."""
