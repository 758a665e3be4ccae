"""What a wheel that links libtorch must declare about torch."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from builddoctor.analysis.loading.usage import Use
from builddoctor.analysis.symbols import spelling
from builddoctor.analysis.symbols.torch_range import TorchRange
from builddoctor.artifacts.model import Member
from builddoctor.binaries.demangling import qualified_name, readable
from builddoctor.model.english import count, files, listing
from builddoctor.platforms import providers
from builddoctor.platforms.providers import TORCH
from builddoctor.platforms.torch_index import TorchBuild
from builddoctor.rules import Finding, Rule, Severity, Subject, checks, error_if
from builddoctor.rules.symbols.imports import SYMBOL_MISSING

if TYPE_CHECKING:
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
    summary="A wheel allows torch releases with which it does not load, or may not work",
    explanation=(
        "Its imports are looked up in an index of torch's wheels on PyPI, and an admitted release "
        "that lacks one is an error. Otherwise it is a warning to allow several minor versions "
        "while using `at::`, `c10::` or `torch::`, whose layouts change unseen. A wheel that uses "
        "only the stable ABI needs just a lower bound. `--with` takes the place of the index."
    ),
    example="torchtext 0.18.0 declares torch>=2.3.0, and cannot load on 2.4.",
    cure="Pin the minor version that it was built with (torch==X.Y.*), or use the stable ABI",
)


def torch_links(subject: Subject) -> dict[Member, set[str]]:
    """The binaries that need a libtorch which the wheel does not bring itself."""
    loaded, links = subject.loading, {}
    for member, binary in loaded.binaries if subject.artifact.metadata else ():
        names = {n.name for n in binary.needs if providers.provider_of(n.name) is TORCH}
        own = {n for n in names if any(f.artifact is loaded.artifact for f in loaded.site.named(n))}
        if names - own and subject.artifact.project != TORCH.name:
            links[member] = names - own
    return links


@checks(DEPENDENCY_UNDECLARED)
def torch_is_required(subject: Subject) -> Iterator[Finding]:
    torch = subject.torch
    if (links := torch_links(subject)) and not torch.requirement:
        names = sorted({name.rpartition("/")[2] for found in links.values() for name in found})
        paths = [member.name for member in links]
        message = f"{files(paths, 'needs', 'need')} {listing(names)}, but torch is not required"
        if torch.is_judged and not torch.sound:
            message += f"; the wheel loads {_range(torch)}"
        yield DEPENDENCY_UNDECLARED.finding(
            subject,
            message,
            paths,
            details={"libraries": names, "distribution": TORCH.name},
            items=names,
        )


@checks(TORCH_PIN_TOO_LOOSE, SYMBOL_MISSING)
def torch_is_pinned(subject: Subject) -> Iterator[Finding]:
    torch, links = subject.torch, torch_links(subject)
    unstable = {m.name: found for m in links if (found := _imports(m, TORCH.unstable_symbols))}
    failing = [x for x in torch.admitted if torch.lacks[x.bit]] if torch.is_judged else []
    wanted = torch.requirement
    if failing and (wanted or (links and torch.sound)):
        yield _does_not_load(subject, failing, is_stable=not unstable)
    elif torch.has_builds_by_release:
        return
    elif wanted and unstable and _minor_versions_allowed(wanted.specifier) > 1:
        symbols = sorted(set[str]().union(*unstable.values()))
        yield TORCH_PIN_TOO_LOOSE.finding(
            subject,
            f"{files(unstable, 'uses', 'use')} {count(len(symbols), 'symbol')} of torch's unstable "
            f"C++ ABI, but {wanted} allows more than one minor version",
            unstable,
            key="unstable",
            details={"requirement": str(wanted), "example": readable(symbols[0])},
        )


def _does_not_load(subject: Subject, failing: list[TorchBuild], *, is_stable: bool) -> Finding:
    torch, wanted = subject.torch, subject.torch.requirement
    lacks = [lack for build in failing for lack in torch.lacks[build.bit]]
    paths = {lack.member.name for lack in lacks}
    # The release that comes nearest shows best what has changed.
    nearest = min(failing, key=lambda x: sum(len(lack.symbols) for lack in torch.lacks[x.bit]))
    symbols = sorted({name for lack in torch.lacks[nearest.bit] for name in lack.symbols})
    names = listing(dict.fromkeys(map(qualified_name, symbols)), 2)
    admits = f"`{wanted}` admits {torch.span(torch.admitted)}" if wanted else "any is allowed"
    is_direct = any(subject.loading.use_of(lack.entry, ()) is not Use.PLUG_IN for lack in lacks)
    is_pinned = wanted and _minor_versions_allowed(wanted.specifier) == 1
    is_hopeless = is_pinned and len(failing) == len(torch.admitted)
    return (SYMBOL_MISSING if is_hopeless else TORCH_PIN_TOO_LOOSE).finding(
        subject,
        f"{files(paths, 'loads', 'load')} {_range(torch)}, but {admits}; "
        f"{nearest.version} lacks {names}",
        paths,
        key=TORCH.name if is_hopeless else "unstable",
        severity=error_if(is_direct and wanted and not wanted.is_optional),
        fix=_cure(torch, is_stable=is_stable) or _string_abi_cure(nearest, symbols),
        details={
            "requirement": wanted and str(wanted),
            "example": readable(symbols[0]),
            "fails_with": [build.version for build in failing],
            "mangled": sorted({name for lack in lacks for name in lack.symbols}),
        },
    )


def _range(torch: TorchRange) -> str:
    if torch.sound:
        return f"with torch {torch.span(torch.sound)} only"
    return f"with no torch from {torch.span(torch.builds)}"


def _cure(torch: TorchRange, *, is_stable: bool) -> str | None:
    if not torch.sound:
        return None
    first, last = torch.sound[0], torch.sound[-1]
    if is_stable and last is torch.builds[-1]:
        return f"Require `torch>={first.version.removesuffix('.0')}`"
    if first.minor != last.minor:
        return None
    if torch.span(torch.sound) == first.minor:
        return f"Require `torch=={first.minor}.*`"
    bounds = f"=={first.version}" if first is last else f">={first.version},<={last.version}"
    return f"Require `torch{bounds}`"


def _string_abi_cure(build: TorchBuild, symbols: list[str]) -> str | None:
    """Symbols with the other std::string than a build has are lacking whatever the version."""
    if build.cxx11_abi is False and all(map(spelling.uses_new_strings, symbols)):
        return f"Build with -D_GLIBCXX_USE_CXX11_ABI=0, as torch {build.version} is, and pin that"
    return None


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
