"""The data that every Warpyard package shares. Nothing here needs CUDA."""

from . import expr, files, forks
from .arrays import ArraySpec
from .artifact import Artifact, Record, Resources, Variable, Variant, manifest_schema
from .dtypes import DTYPES, DType, dtype
from .errors import (
    ArgumentError,
    ArtifactError,
    CompileError,
    DeviceError,
    ExpressionError,
    SpaceError,
    StorageError,
    TuningError,
    UnsupportedError,
    WarpyardError,
)
from .expr import Expr, Scope
from .recipe import (
    Argument,
    Field,
    Guard,
    Launch,
    Param,
    Pointer,
    Scalar,
    Struct,
    TensorMap,
    TensorMapFields,
    Workspace,
    dim3,
)
from .space import Config, Parameter, Space
from .targets import Target

__version__ = "0.1.0"

__all__ = [
    "Argument",
    "ArgumentError",
    "ArraySpec",
    "Artifact",
    "ArtifactError",
    "CompileError",
    "Config",
    "DTYPES",
    "DType",
    "DeviceError",
    "Expr",
    "ExpressionError",
    "Field",
    "Guard",
    "Launch",
    "Param",
    "Parameter",
    "Pointer",
    "Record",
    "Resources",
    "Scalar",
    "Scope",
    "Space",
    "SpaceError",
    "StorageError",
    "Struct",
    "Target",
    "TensorMap",
    "TensorMapFields",
    "TuningError",
    "UnsupportedError",
    "Variable",
    "Variant",
    "WarpyardError",
    "Workspace",
    "dim3",
    "dtype",
    "expr",
    "files",
    "forks",
    "manifest_schema",
]
