"""The errors of `arrange`. Each is a `WarpyardError` and the built-in type that NineToothed programs catch."""

from warpyard.core import ArgumentError, CompileError, WarpyardError


class ArrangementError(WarpyardError, ValueError):
    """A declaration or a meta-operation makes no sense."""


class ArrangementTypeError(WarpyardError, TypeError):
    """A declaration or a meta-operation was given the wrong kind of object."""


class ArrangementIndexError(ArrangementError, IndexError):
    """A meta-operation names a dimension that is not there."""


class MissingShapeError(ArrangementError, AssertionError):
    """A tensor was declared with neither a rank nor a shape."""


class UnboundSymbolError(ArrangementError, NameError):
    """A symbol is needed and nothing gives it a value."""


class LaunchError(ArgumentError, RuntimeError):
    """The arguments do not suit a library that was built ahead of time. Its C entry point returns a status instead."""


class ApplicationError(CompileError):
    """An application cannot be compiled. The message quotes its line."""


class ResourceError(CompileError, ArgumentError):
    """One configuration needs more than the target has for these arguments. The launcher goes on to the next."""


class UndefinedNameError(ApplicationError, NameError):
    """An application uses a name that is not defined."""


class NotSourceError(ApplicationError, AssertionError):
    """An application asks a tile for what only `.source` has."""
