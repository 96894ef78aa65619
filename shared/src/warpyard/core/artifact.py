"""The artifact: everything needed to check, launch and tune a kernel, as data."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from . import archive, codec, files
from .codec import Member
from .errors import ArtifactError
from .recipe import ONE, Argument, Dim3, Guard, Launch, Pointer, Struct, TensorMap, dim3, expressions
from .space import Config, Space
from .targets import Target

WisdomRules = Literal["axes", "volume"]


@dataclass(frozen=True)
class Resources:
    """What the assembler reported. Registers are per thread; the rest are bytes."""

    registers: int | None = None
    static_shared: int = 0
    spill_stores: int = 0
    spill_loads: int = 0
    stack: int = 0


@dataclass(frozen=True)
class Variable:
    """What the source says of a `__constant__` or `__device__` variable, and its PTX does not."""

    name: str
    dtype: str | None = None
    """`None` for a struct."""
    shape: tuple[int, ...] = ()
    initialised: bool = False


@dataclass(frozen=True)
class Variant:
    """One compiled configuration, valid for the arguments that pass its guards."""

    target: Target
    config: Config
    entry: str
    ptx: Annotated[str, Member("ptx")] = field(repr=False)
    cubin: Annotated[bytes, Member("cubin")] | None = field(default=None, repr=False)
    launch: Launch = Launch()
    guards: tuple[Guard, ...] = ()
    resources: Resources = Resources()
    source: Annotated[str, Member("txt")] | None = field(default=None, repr=False)
    """The text that was compiled, for `warpyard inspect`."""
    notes: tuple[str, ...] = ()
    """What the compiler wants its user to know, such as a layout conversion that it inserted."""
    variables: tuple[Variable, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "config", Config(self.config))
        object.__setattr__(self, "guards", tuple(self.guards))
        object.__setattr__(self, "notes", tuple(self.notes))


@dataclass(frozen=True)
class Record:
    """One tuning result."""

    config: Config
    problem_size: tuple[int, int, int]
    time: float
    """Milliseconds."""
    device_name: str
    target: Target | None = None


@dataclass(frozen=True)
class Artifact:
    """Among the variants of one configuration, the launcher takes the first whose guards hold."""

    name: str
    frontend: str
    signature: tuple[Argument, ...]
    variants: tuple[Variant, ...]
    space: Space = field(default_factory=Space)
    tuning_key: str = ""
    problem_size: Dim3 = (ONE, ONE, ONE)
    records: tuple[Record, ...] = ()
    wisdom_rules: WisdomRules = "axes"
    """How the nearest record is found: by the ratios of the problem size's axes, or by their product."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "problem_size", dim3(self.problem_size))
        object.__setattr__(self, "tuning_key", self.tuning_key or self.name)
        for name in ("signature", "variants", "records"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        self.validate()

    def validate(self) -> None:
        """Checks that every name refers to something of the right kind."""
        kinds = {argument.name: argument.kind for argument in self.signature}
        if len(kinds) != len(self.signature):
            raise ArtifactError(f"two arguments of {self.name} have the same name")
        if not self.variants:
            raise ArtifactError(f"{self.name} has no variants")
        for argument in self.signature:
            if argument.kind == "scalar" and argument.dtype is None:
                raise ArtifactError(f"scalar argument {argument.name} has no type")
        tunables = set(self.space.names)
        for variant in self.variants:
            if set(variant.config) != tunables:
                raise ArtifactError(f"a variant has ({variant.config}), but the tunables are {self.space.names}")
            for param in variant.launch.params:
                wanted = "struct" if isinstance(param, Struct) else "array"
                if isinstance(param, Pointer | Struct | TensorMap) and kinds.get(param.argument) != wanted:
                    raise ArtifactError(f"a launch passes {param.argument!r}, which is no {wanted} argument")
        recipes = tuple((variant.guards, variant.launch) for variant in self.variants)
        for node in expressions((self.signature, self.problem_size, tuple(self.space.restrictions), recipes)):
            if unknown := (set(node.arguments()) - set(kinds)) | (set(node.parameters()) - tunables):
                raise ArtifactError(f"{node} uses {sorted(unknown)}, which {self.name} does not declare")

    def to_bytes(self) -> bytes:
        return archive.pack(self)

    @staticmethod
    def from_bytes(data: bytes, label: str = "the artifact") -> Artifact:
        return archive.unpack(data, Artifact, label)

    def save(self, path: files.PathLike) -> Path:
        files.write_atomically(path, self.to_bytes())
        return Path(path)

    @staticmethod
    def load(path: files.PathLike) -> Artifact:
        return Artifact.from_bytes(files.read_bytes(path, archive.MAX_BYTES), str(path))


def manifest_schema() -> dict[str, Any]:
    """The JSON Schema of `manifest.json`."""
    body = codec.schema(Artifact)
    body["required"][:0] = ["format", "version"]
    body["properties"] = {
        "format": {"const": archive.FORMAT},
        "version": {"const": archive.VERSION},
        **body["properties"],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Warpyard artifact manifest",
        **body,
        "$defs": codec.definitions(),
    }
