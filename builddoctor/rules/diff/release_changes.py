"""What a release changes for those who used the one before it."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role, role_of
from builddoctor.artifacts.model import Artifact, Kind, Member
from builddoctor.binaries.demangling import readable
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.model.english import count, files, listing
from builddoctor.platforms import gpus, policy, providers
from builddoctor.platforms.file_patterns import has_repair_hash, without_versions
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if
from builddoctor.rules.abi.gpu_code import code_of
from builddoctor.rules.abi.platform_versions import FIRST_ARM_MACOS, system_versions


def change(name: str, severity: Severity, *texts: str) -> Rule:
    summary, explanation, example, cure = texts
    return Rule(
        name=name,
        families=("diff",),
        severity=severity,
        summary=summary,
        explanation=explanation,
        example=example,
        cure=cure,
    )


EXPORTS_REMOVED = change(
    "exports-removed",
    Severity.ERROR,
    "A library no longer exports a symbol",
    "Binaries built against the old release may import it. It is a warning for an extension "
    "module, which few link to, and a note for a bundled library with a unique name. Instances of "
    "the C++ library's templates are left out.",
    "libcore.so loses core::Tensor::resize.",
    "Keep the symbol, or announce that dependants must be built again",
)
BINARY_REMOVED = change(
    "binary-removed",
    Severity.ERROR,
    "An extension, library or executable is gone",
    "Files are matched without their version numbers and Python tags, but a library must keep the "
    "name that others link to. It is a note for a bundled library with a unique name, or a "
    "module that is now Python.",
    "The CUDA extension was left out because the build machine had no nvcc.",
    "Restore it, or announce its removal",
)
LIBRARY_ADDED = change(
    "library-added",
    Severity.ERROR,
    "A library that the wheel does not ship is newly needed",
    "It is a warning if a requirement, a driver or `--external` accounts for it, and a note if "
    "the platform promises it.",
    "The new release needs libgomp.so.1.",
    "Bundle the library, or tell users to install it",
)
FLOOR_RAISED = change(
    "floor-raised",
    Severity.ERROR,
    "The oldest glibc, musl or macOS that works is newer, or an architecture is gone",
    "The floor is the newer of what the tag says and what the binaries need.",
    "manylinux_2_17 becomes manylinux_2_28.",
    "Build on the old system again, or announce the new minimum",
)
GPU_ARCH_DROPPED = change(
    "gpu-arch-dropped",
    Severity.ERROR,
    "A GPU that the old release had code for can no longer run it",
    "It is a note where other code, such as a lower minor version or PTX, still serves the GPU.",
    "sm_50 is dropped on moving to CUDA 12.",
    "Build for the architecture again, or announce the new minimum",
)
SIZE_CHANGED = change(
    "size-changed",
    Severity.NOTE,
    "The download or the installation has another size",
    "The files that changed most are listed.",
    "Debug information doubles the wheel.",
    "None is needed, if the change is intended",
)
MOST_FILES_BY_SIZE = 3
# These, and ordinals, come and go with the toolchain.
LINKER_MADE = {"_init", "_fini", "_end", "_edata", "__bss_start"}


def _identity(artifact: Artifact, member: Member) -> str:
    if artifact.kind is Kind.FILE:
        return ""
    path = artifact.scheme_path(member)[1]
    if role_of(member, member.binaries[0]) is Role.EXTENSION:
        return path.removesuffix(member.basename) + member.basename.partition(".")[0]
    return without_versions(path).replace("-*", "").replace("*", "")


def _successors(subject: Subject) -> dict[Member, Member | None]:
    """For each binary of the old release, what it has become."""
    assert subject.previous
    old, new = subject.previous.artifact, subject.artifact
    alike = {_identity(new, member): member for member in new.native}
    same = {member.name: member for member in new.native}
    return {m: same.get(m.name) or alike.get(_identity(old, m)) for m in old.native}


def _linked_as(member: Member) -> str:
    is_library = role_of(member, member.binaries[0]) is Role.LIBRARY
    return (member.binaries[0].own_name or "").rpartition("/")[2] if is_library else ""


def _is_private(member: Member) -> bool:
    return has_repair_hash(member.name) or "/.dylibs/" in member.name


@checks(EXPORTS_REMOVED)
def exports(subject: Subject) -> Iterator[Finding]:
    # Copies that stood for symlinks may have one successor.
    for new, old in {new: old for old, new in _successors(subject).items()}.items():
        if new is None or old.binaries[0].executable:
            continue
        before, after = (set[str]().union(*(b.exports.all for b in m.binaries)) for m in (old, new))
        lost = (name for name in before - after - LINKER_MADE if name[0] != "#")
        if gone := sorted({readable(x) for x in lost if not providers.CXX_RUNTIME.owns(x)}):
            severity = Severity.NOTE if _is_private(old) else Severity.ERROR
            if role_of(old, old.binaries[0]) is Role.EXTENSION:
                lost_module = any(name.startswith("PyInit_") for name in gone)
                severity = error_if(lost_module)
            yield EXPORTS_REMOVED.finding(
                subject,
                f"{new.basename} no longer exports {count(len(gone), 'symbol')}",
                [new.name],
                key=new.name,
                severity=severity,
                details={"symbols": gone},
                items=gone,
            )


@checks(BINARY_REMOVED)
def binaries(subject: Subject) -> Iterator[Finding]:
    found = Sightings[None, bool](subject, BINARY_REMOVED)
    for old, new in _successors(subject).items():
        in_python = f"{old.name.removesuffix(old.basename)}{old.basename.partition('.')[0]}.py"
        harmless = _is_private(old) or in_python in subject.artifact.members
        if new is None:
            found.add(None, old.name, True, severity=Severity.NOTE if harmless else Severity.ERROR)
        # Whatever was linked to a library asks for it by its old SONAME or install name.
        elif _linked_as(old) not in ("", _linked_as(new)) and old.name != new.name and not harmless:
            found.add(None, old.name, False)
    for group in found:
        gone = [str(x) for x, is_gone in zip(group.places, group.evidence, strict=True) if is_gone]
        renamed = [str(x) for x in group.places if x not in gone]
        parts = [f"{files(gone, 'is', 'are')} gone"] * bool(gone)
        parts += [f"{files(renamed, 'has', 'have')} a new name to link to"] * bool(renamed)
        yield group.finding(listing(parts), key=group.severity)


def _outside_needs(subject: Subject) -> list[Edge]:
    edges = (edge for _, edge in subject.loading.links if edge.status is not Status.INTERPRETER)
    return [edge for edge in edges if not (edge.file and edge.file.artifact is subject.artifact)]


@checks(LIBRARY_ADDED)
def libraries(subject: Subject) -> Iterator[Finding]:
    assert subject.previous
    known = {edge.need.name.lower() for edge in _outside_needs(subject.previous)}
    meanings = {
        Status.SYSTEM: (Severity.NOTE, "the platform promises"),
        Status.MISSING: (Severity.ERROR, "users must install"),
    }
    found = Sightings[str, str](subject, LIBRARY_ADDED)
    for edge in _outside_needs(subject):
        if edge.need.name.lower() not in known:
            status = Status.UNCHECKED if edge.need.optional else edge.status
            severity, meaning = meanings.get(status, (Severity.WARNING, "must come from elsewhere"))
            found.add(meaning, edge.source.file.member.name, edge.need.name, severity=severity)
    for group in found:
        names = sorted(set(group.evidence))
        yield group.finding(
            f"{group.who('now needs', 'now need')} {listing(names, 6)}, which {group.cause}",
            key=group.severity,
            fix="None is needed" if group.severity is Severity.NOTE else None,
            details={"libraries": names},
            items=names,
        )


def _floors(subject: Subject) -> dict[tuple[str, str], tuple[int, int]]:
    """For each system and architecture, the oldest version that works."""
    loaded, tags = subject.loading, subject.artifact.tags
    floors: dict[tuple[str, str], tuple[int, int]] = {}
    for platform in tags.platforms if tags else ():
        name = platform.libc or {"linux": "glibc", "macos": "macOS"}.get(platform.os, platform.os)
        for arch in platform.archs:
            version = platform.version or (0, 0)
            floors[name, arch] = min(floors.get((name, arch), version), version)
    for _, binary in loaded.binaries:
        name, needed = "macOS", binary.minimum_os if binary.os_name == "macos" else None
        if binary.format is Format.ELF and (versions := system_versions(loaded, binary)):
            name, needed = "glibc", policy.oldest_glibc_with(versions, binary.arch)
        if needed:
            floors[name, binary.arch] = max(floors.get((name, binary.arch), needed), needed)
    if ("macOS", "aarch64") in floors:
        floors["macOS", "aarch64"] = max(floors["macOS", "aarch64"], FIRST_ARM_MACOS)
    return floors


@checks(FLOOR_RAISED)
def floors(subject: Subject) -> Iterator[Finding]:
    assert subject.previous
    now, tags = _floors(subject), subject.artifact.tags
    for (system, arch), before in _floors(subject.previous).items():
        after = now.get((system, arch))
        if after is None and tags and tags.platforms:
            message = f"it is no longer built for {system} on {arch}"
        elif after and after > before > (0, 0):
            message = "it needs {} {}.{} on {}, where {}.{} was enough".format(
                system, *after, arch, *before
            )
        else:
            continue
        place = f"{subject.artifact.dist_info}/WHEEL" if tags else subject.artifact.path.name
        yield FLOOR_RAISED.finding(subject, message, [place], key=f"{system} {arch}")


@checks(GPU_ARCH_DROPPED)
def gpu_architectures(subject: Subject) -> Iterator[Finding]:
    everything = [code for member in subject.artifact.native for code in code_of(member)]
    found = Sightings[bool, str](subject, GPU_ARCH_DROPPED)
    for old, new in _successors(subject).items():
        now = code_of(new) if new else everything
        for code in (code for code in code_of(old) if code not in now):
            runs = all(any(map(gpu.runs, now)) for gpu in gpus.gpus_served_by(code))
            # PTX also served every later GPU.
            if code.kind == "ptx" and code.arch[-1].isdigit():
                runs = runs and any(item.kind == "ptx" and item.arch[-1].isdigit() for item in now)
            if new or not _is_private(old):
                severity = Severity.NOTE if runs else Severity.ERROR
                found.add(runs, (new or old).name, str(code), severity=severity)
    for group in found:
        archs, effect = list(dict.fromkeys(group.evidence)), "GPUs that relied on it cannot run it"
        effect = "other code still serves those GPUs" if group.cause else effect
        yield group.finding(
            f"{group.who('has', 'have')} lost the code for {listing(archs, 8)}; {effect}",
            key=str(group.cause),
            details={"architectures": archs},
            items=archs,
        )


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 10_000_000 else f"{size:,} bytes"


@checks(SIZE_CHANGED)
def size(subject: Subject) -> Iterator[Finding]:
    assert subject.previous
    old, new = subject.previous.artifact, subject.artifact
    installed = [sum(m.storage.size for m in item.members.values()) for item in (old, new)]
    if installed[0] == installed[1]:
        return
    message = f"installed, it goes from {_size(installed[0])} to {_size(installed[1])}"
    details = {"installed_bytes": installed}
    if old.kind is new.kind is Kind.WHEEL:
        packed = details["download_bytes"] = [item.path.stat().st_size for item in (old, new)]
        message += f"; the download from {_size(packed[0])} to {_size(packed[1])}"
    earlier = {
        without_versions(member.name): member.storage.size for member in old.members.values()
    }
    growth = {
        m.name: abs(m.storage.size - earlier.get(without_versions(m.name), 0))
        for m in new.members.values()
    }
    most = sorted(filter(growth.get, growth), key=lambda name: -growth[name])[:MOST_FILES_BY_SIZE]
    yield SIZE_CHANGED.finding(subject, message, most, details=details)
