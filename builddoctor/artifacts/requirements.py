"""A wheel's requirements as they apply on its own platform, whatever the host is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from builddoctor.artifacts.model import Artifact
from builddoctor.platforms import architectures
from builddoctor.platforms.tags import Tags

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# For a wheel that names no Python version. Any supported one would do.
DEFAULT_PYTHON = (3, 12)
SYSTEMS = {
    "linux": ("linux", "Linux"),
    "android": ("android", "Android"),
    "macos": ("darwin", "Darwin"),
    "ios": ("ios", "iOS"),
    "windows": ("win32", "Windows"),
}


def python_version(tags: Tags | None) -> tuple[int, int]:
    """The interpreter to resolve for: a stable-ABI wheel's oldest may be long out of use."""
    oldest = tags.oldest_python if tags else None
    if tags and oldest and "abi3" in tags.abis:
        return max(oldest, DEFAULT_PYTHON)
    return oldest or DEFAULT_PYTHON


def marker_environment(tags: Tags | None, place: tuple[str, str] | None = None) -> dict[str, str]:
    """The markers on a system and an architecture; by default, the last that the tags name."""
    platform = tags.platforms[-1] if tags and tags.platforms else None
    os, arch = place or ((platform.os, platform.archs[-1]) if platform else ("linux", "x86_64"))
    version = "{}.{}".format(*python_version(tags))
    row = architectures.named(arch)
    machines = {"macos": row.vendor_name, "windows": row.windows_machine}
    is_pypy = bool(tags and tags.interpreters[0].startswith("pp"))
    return {
        "os_name": "nt" if os == "windows" else "posix",
        "sys_platform": SYSTEMS[os][0],
        "platform_system": SYSTEMS[os][1],
        "platform_machine": machines.get(os) or arch,
        "platform_release": "0",
        "platform_version": "0",
        "python_version": version,
        "python_full_version": f"{version}.0",
        "implementation_version": f"{version}.0",
        "implementation_name": "pypy" if is_pypy else "cpython",
        "platform_python_implementation": "PyPy" if is_pypy else "CPython",
    }


def applicable(
    artifact: Artifact, tags: Tags | None, extras: Iterable[str] = ()
) -> list[Requirement]:
    """What installing `artifact[extras]` brings in on the platform of `tags`."""
    declared = artifact.metadata.requirements if artifact.metadata else ()
    return applying(declared, marker_environment(tags), extras)


def applying(
    requirements: Iterable[Requirement], environment: Mapping[str, str], extras: Iterable[str] = ()
) -> list[Requirement]:
    choices = [{**environment, "extra": extra} for extra in ("", *extras)]
    return [item for item in requirements if any(_holds(item, choice) for choice in choices)]


def _holds(requirement: Requirement, environment: dict[str, str]) -> bool:
    try:
        return requirement.marker is None or requirement.marker.evaluate(environment)
    except (ValueError, KeyError):  # an undefined name or comparison
        return True


def outstanding(artifact: Artifact, companions: Sequence[Artifact]) -> frozenset[str]:
    """The distributions that installing it brings, but that nobody has supplied."""
    wanted = applicable(artifact, artifact.tags)
    for companion in companions:
        asked = [item for item in wanted if canonicalize_name(item.name) == companion.project]
        wanted += applicable(companion, artifact.tags, {x for item in asked for x in item.extras})
    supplied = {name for companion in companions for name in distributions_in(companion)}
    return frozenset(
        {canonicalize_name(item.name) for item in wanted} - supplied - {artifact.project}
    )


def distributions_in(companion: Artifact) -> set[str]:
    """The distributions that it supplies. A directory may be a whole site-packages."""
    if companion.metadata:
        return {companion.project}
    tops = {name.partition("/")[0] for name in companion.members if "/" in name}
    return {canonicalize_name(top.partition("-")[0]) for top in (*tops, companion.path.name)}
