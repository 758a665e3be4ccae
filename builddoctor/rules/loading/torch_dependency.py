"""What a wheel that links libtorch must declare about torch."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from builddoctor.artifacts import requirements
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.demangling import readable
from builddoctor.model.english import count, files, listing
from builddoctor.platforms import providers
from builddoctor.platforms.providers import TORCH
from builddoctor.rules import Finding, Rule, Severity, Subject, checks

if TYPE_CHECKING:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

DEPENDENCY_UNDECLARED = Rule(
    name="dependency-undeclared",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A wheel links libtorch, but does not require torch",
    explanation=(
        "pip installs it without torch, or beside a version that it cannot load with. A "
        "requirement under an extra counts as declared."
    ),
    example="_C.so needs libtorch_cpu.so, and METADATA has no Requires-Dist: torch.",
    cure="Add torch to the project's dependencies, pinned to the version that it was built with",
)
TORCH_PIN_TOO_LOOSE = Rule(
    name="torch-pin-too-loose",
    families=("abi",),
    severity=Severity.WARNING,
    summary="A wheel uses torch's unstable C++ ABI, but allows other minor versions",
    explanation=(
        "Names and layouts in `at::`, `c10::` and `torch::` change with each minor release, so pip "
        "will pair the wheel with a torch that it cannot load. A wheel that uses only the stable "
        "shim ABI needs no such pin, and gets a note that says so."
    ),
    example="torchtext 0.18.0 declares torch>=2.3.0, and cannot load on 2.4.",
    cure="Pin the minor version that it was built with (torch==X.Y.*), or use the stable ABI",
)


def _torch_links(subject: Subject) -> dict[Member, set[str]]:
    """The binaries that need a libtorch which the wheel does not bring itself."""
    loaded, links = subject.loading, {}
    for member, binary in loaded.binaries if subject.artifact.metadata else ():
        names = {n.name for n in binary.needs if providers.provider_of(n.name) is TORCH}
        own = {n for n in names if any(f.artifact is loaded.artifact for f in loaded.site.named(n))}
        if names - own and subject.artifact.project != TORCH.name:
            links[member] = names - own
    return links


def _on_torch(artifact: Artifact) -> list[Requirement]:
    declared = artifact.metadata.requirements if artifact.metadata else ()
    in_force = requirements.applicable(artifact, artifact.tags)
    optional = [item for item in declared if "extra" in str(item.marker)]
    for candidates in (in_force, optional):
        if found := [item for item in candidates if canonicalize_name(item.name) == TORCH.name]:
            return found if candidates is in_force else found[:1]
    return []


@checks(DEPENDENCY_UNDECLARED)
def torch_is_required(subject: Subject) -> Iterator[Finding]:
    if (links := _torch_links(subject)) and not _on_torch(subject.artifact):
        names = sorted({name.rpartition("/")[2] for found in links.values() for name in found})
        paths = [member.name for member in links]
        yield DEPENDENCY_UNDECLARED.finding(
            subject,
            f"{files(paths, 'needs', 'need')} {listing(names)}, but torch is not required",
            paths,
            details={"libraries": names, "distribution": TORCH.name},
            items=names,
        )


@checks(TORCH_PIN_TOO_LOOSE)
def torch_is_pinned(subject: Subject) -> Iterator[Finding]:
    links = _torch_links(subject)
    if not links or not (declared := _on_torch(subject.artifact)):
        return
    specifier = functools.reduce(operator.and_, (item.specifier for item in declared))
    unstable = {m.name: found for m in links if (found := _imports(m, TORCH.unstable_symbols))}
    stable = [member.name for member in links if _imports(member, TORCH.stable_symbols)]
    if unstable and _minor_versions_allowed(specifier) > 1:
        symbols = sorted(set[str]().union(*unstable.values()))
        yield TORCH_PIN_TOO_LOOSE.finding(
            subject,
            f"{files(unstable, 'uses', 'use')} {count(len(symbols), 'symbol')} of torch's unstable "
            f"C++ ABI, but torch{specifier} allows more than one minor version",
            unstable,
            key="unstable",
            details={"requirement": f"torch{specifier}", "example": readable(symbols[0])},
        )
    elif stable and not unstable:
        yield TORCH_PIN_TOO_LOOSE.finding(
            subject,
            f"{files(stable, 'uses', 'use')} only torch's stable ABI, which later versions keep",
            stable,
            key="stable",
            severity=Severity.NOTE,
            fix="None is needed; a lower bound at the torch that it targets is enough",
            details={"requirement": f"torch{specifier}"},
        )


def _imports(member: Member, pattern: str) -> set[str]:
    groups = (group for binary in member.binaries for group in binary.imports)
    return {name for group in groups for name in filter(re.compile(pattern).match, group.names.all)}


def _minor_versions_allowed(specifier: SpecifierSet) -> int:
    named = [item.version.removesuffix(".*") for item in specifier]
    tried = [f"{a}.{b}.{c}" for a in (1, 2, 3) for b in range(40) for c in (0, 9)]
    allowed = (text for text in (*named, *tried) if re.match(r"\d+\.\d+", text))
    return len(
        {tuple(v.split(".")[:2]) for v in allowed if specifier.contains(v, prereleases=True)}
    )
