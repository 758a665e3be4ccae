"""A wheel's requirements as an environment has them, each opened as the wheel that it was."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from builddoctor.artifacts import requirements
from builddoctor.artifacts.model import Artifact, Kind, Member, Metadata
from builddoctor.artifacts.storage import OnDisk
from builddoctor.platforms import providers


def installed_requirements(
    wheel: Artifact, given: Sequence[Artifact], installed: Mapping[str, Path]
) -> list[Artifact]:
    """Those that `given` lacks, at any depth. `installed` has their metadata directories."""
    needs = (
        name for item in wheel.native for binary in item.binaries for name in binary.needed_names
    )
    # A framework is often left for users to choose.
    wanted = {item.name for item in providers.frameworks_of(needs)}
    wanted -= {wheel.project, *(item.project for item in given)}
    found: list[Artifact] = []
    while names := (wanted | requirements.outstanding(wheel, [*given, *found])) & installed.keys():
        found += (_open(name, installed[name]) for name in sorted(names))
        wanted = set()
    return found


def _open(name: str, metadata: Path) -> Artifact:
    distribution, required = Distribution.at(metadata), []
    for line in distribution.requires or ():
        with contextlib.suppress(InvalidRequirement):
            required.append(Requirement(line))
    own = Metadata(name, distribution.version, tuple(required))
    artifact = Artifact(str(metadata), metadata, Kind.WHEEL, metadata=own)
    for entry in distribution.files or ():
        path, inner = str(entry.locate()), entry.as_posix()
        # RECORD reaches the data directory, which is the prefix, by climbing out of site-packages.
        inner = f"{name}.data/data/{inner.replace('../', '')}" if inner.startswith("../") else inner
        if not inner.endswith(".pyc") and os.path.isfile(path):
            artifact.members[inner] = Member(inner, OnDisk(path, os.path.getsize(path)))
    return artifact
