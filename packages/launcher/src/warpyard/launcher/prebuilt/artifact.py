"""An artifact as a source, whose build is a look-up."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from warpyard.core import Artifact, Config, DeviceError, Space, SpaceError, Target, Variant, files

from ..building.source import Source, Specialisation
from ..kernel import Kernel


def _built_space(artifact: Artifact) -> Space:
    """The artifact's space, narrowed to the configurations that it holds, with the default first if it is held."""
    names, default = artifact.space.names, artifact.space.default_config()
    configs = sorted(dict.fromkeys(variant.config for variant in artifact.variants), key=lambda held: held != default)
    if len(configs) == artifact.space.size:
        return artifact.space
    space = Space()
    space.tune_together(names, [[config[name] for name in names] for config in configs])
    space.restrictions += artifact.space.restrictions
    return space


class ArtifactSource(Source):
    skips_failures = True

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self.name, self.frontend, self.records = artifact.name, artifact.frontend, artifact.records
        self.wisdom_rules = artifact.wisdom_rules
        self.parameters = [argument.name for argument in artifact.signature]
        self._variants: dict[Config, list[Variant]] = {}
        for variant in artifact.variants:
            self._variants.setdefault(variant.config, []).append(variant)
        revision = hashlib.sha256("".join(variant.ptx for variant in artifact.variants).encode()).hexdigest()[:16]
        self._specialisation = Specialisation(
            artifact.signature, _built_space(artifact), artifact.tuning_key, artifact.problem_size, revision=revision
        )

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        return self._specialisation

    def build(self, specialisation: Specialisation, config: Config, target: Target) -> list[Variant]:
        if config not in self._variants:
            raise SpaceError(f"the artifact of {self.name} was built without ({config})")
        usable = [variant for variant in self._variants[config] if variant.target.ptx_runs_on(target)]
        if not usable:
            built = ", ".join(sorted({variant.target.name for variant in self._variants[config]}))
            raise DeviceError(f"{self.name} was built for {built}, which {target} cannot run; build it for {target}")
        return sorted(usable, key=lambda variant: variant.target, reverse=True)


class LoadedKernel(Kernel):
    def __init__(self, artifact: Artifact) -> None:
        super().__init__(ArtifactSource(artifact))
        self.artifact = artifact


def load(artifact: files.PathLike | Artifact) -> LoadedKernel:
    """The kernel in a `.wyk` file, or in what `Kernel.build` returned. It needs no frontend."""
    return LoadedKernel(artifact if isinstance(artifact, Artifact) else Artifact.load(artifact))
