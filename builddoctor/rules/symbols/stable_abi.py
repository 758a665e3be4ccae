"""Imports outside the stable ABI that a wheel's tag, or a file's name, claims."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Entry, Role
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.binaries.facts import Binary, Format
from builddoctor.model.english import listing
from builddoctor.platforms import interpreter
from builddoctor.platforms.file_patterns import extension_name
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if

ABI3_VIOLATION = Rule(
    name="abi3-violation",
    families=("abi", "exports"),
    severity=Severity.ERROR,
    summary="An abi3 wheel uses more of Python than the stable ABI of its tag",
    explanation=(
        "It imports a symbol that is outside the stable ABI, or that joined after the tagged "
        "version, or it links one version's python3XY.dll. Only CPython's own names count. It is "
        "a warning in a library that no extension of the wheel loads."
    ),
    example="PyUnicode_AsUTF8AndSize, stable since 3.10, in a cp36-abi3 wheel.",
    cure="Define Py_LIMITED_API as the tag's version for every source file, or raise the tag",
)


@functools.cache
def _stable_since() -> dict[str, tuple[int, int]]:
    import abi3info

    added = {symbol.name: item.added for symbol, item in abi3info.FUNCTIONS.items()}
    added |= {symbol.name: item.added for symbol, item in abi3info.DATAS.items()}
    return {name: (version.major, version.minor) for name, version in added.items()}


@checks(ABI3_VIOLATION)
def stable_abi(subject: Subject) -> Iterator[Finding]:
    loaded, tags = subject.loading, subject.artifact.tags
    floor = tags.oldest_python if tags and interpreter.is_stable_abi(tags) else None
    found = Sightings[None, tuple[str, str]](subject, ABI3_VIOLATION)
    seen = set()
    for entry in loaded.entries:
        claims = floor or (tags is None and ".abi3." in entry.member.basename)
        if not claims or not _runs_on_every_python(entry):
            continue
        severity = error_if(entry.role is Role.EXTENSION)
        for image in entry.loader.images.values():
            if image.file.artifact is subject.artifact and image.binary not in seen:
                seen.add(image.binary)
                for fault in _violations(loaded, image.binary, floor):
                    found.add(None, image.file.member.name, fault, severity=severity)
    abi = "the stable ABI" + (f" of Python {floor[0]}.{floor[1]}" if floor else "")
    for group in found:
        told = sorted({name + remark for name, remark in group.evidence})
        yield group.finding(
            f"{group.who('needs', 'need')} {listing(told)}, outside {abi}",
            key=group.severity,
            details={"symbols": told},
            items=(name for name, _ in group.evidence),
        )


def _runs_on_every_python(entry: Entry) -> bool:
    """Whether any Python may load it. One named for a version has its own rule."""
    name = extension_name(entry.member.name)
    return entry.role is not Role.EXECUTABLE and not (name and name.version)


def _violations(
    loaded: Simulation, binary: Binary, floor: tuple[int, int] | None
) -> Iterator[tuple[str, str]]:
    """Each library or symbol at fault, with a remark on it."""
    for need in binary.needs:
        if (dll := interpreter.PYTHON_DLL.fullmatch(need.name.lower())) and dll["minor"]:
            yield need.name, ""
    for group in binary.imports:
        from_python = bool(
            group.library and interpreter.PYTHON_DLL.fullmatch(group.library.lower())
        )
        if group.library and not from_python and not interpreter.LIBPYTHON.search(group.library):
            continue
        names = frozenset(filter(interpreter.PYTHON_SYMBOL.match, group.names.all))
        if binary.format is not Format.PE and names:
            known = names & (interpreter.api_versions().keys() | _stable_since().keys())
            names = known - loaded.exporters(known).keys()
        for name in names:
            since = _stable_since().get(name)
            if since is None:
                yield name, ""
            elif floor and since > floor:
                yield name, f" (stable since {since[0]}.{since[1]})"
