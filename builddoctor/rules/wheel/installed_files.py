"""Members that cannot be installed as they are: for their paths, or for their modes."""

import stat
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator

from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.binaries.facts import Format
from builddoctor.model.english import files, listing
from builddoctor.model.lazy_regex import lazy
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if

PATH_COLLISION = Rule(
    name="path-collision",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="Two members install to one path",
    explanation=(
        "A path that is both a file and a folder stops the installation. It is a warning where "
        "one file silently replaces another with other contents: from a .data folder, or on macOS "
        "and Windows under a name that differs only in case."
    ),
    example="pkg/Util.py and pkg/util.py in a macOS wheel.",
    cure="Rename one of them, or leave it out",
)
WINDOWS_PATH = Rule(
    name="windows-path",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="Windows cannot hold a member's path",
    explanation=(
        "Its names cannot have `<>:\"|?*`. A device's name such as `aux.py` is a warning, as "
        "Windows 11 takes it. So is a path that passes 260 characters below the site-packages of "
        "the Microsoft Store's Python, and any such fault in an `any` wheel."
    ),
    example="A test file with a path of 131 characters.",
    cure="Rename the file, or leave it out",
    needs_platform=True,
)
NOT_EXECUTABLE = Rule(
    name="not-executable",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="A program is stored without the x bit",
    explanation=(
        "pip keeps each member's mode, so running it fails with 'Permission denied'. It is an "
        "error for a command, and a warning for a program inside a package, unless Python that "
        "names it calls `chmod`."
    ),
    example="A program that went through a CI artifact, which drops modes.",
    cure="Run `chmod +x` on it before the wheel is packed",
)
ILLEGAL = lazy(r'[<>:"|?*]')
DEVICE = lazy(r"(?i)(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|/|$)")
# MAX_PATH counts a final NUL. The Store's site-packages takes 139 with a user's name of five.
LONGEST_PATH = 259 - 139


def _systems(artifact: Artifact) -> set[str]:
    if artifact.is_pure:
        return {"linux", "macos", "windows"}
    return {platform.os for platform in artifact.tags.platforms} if artifact.tags else set()


@checks(PATH_COLLISION)
def collisions(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    if artifact.kind is not Kind.WHEEL:
        return
    folds = not _systems(artifact).isdisjoint(("macos", "windows"))
    names: defaultdict[str, list[str]] = defaultdict(list)
    for name, member in artifact.members.items():
        path = "/".join(artifact.scheme_path(member))
        names[unicodedata.normalize("NFC", path).lower() if folds else path].append(name)
    if both := [names[path][0] for path in sorted(_folders(names).intersection(names))]:
        is_exact = not artifact.is_pure or not _folders(artifact.members).isdisjoint(both)
        message = f"{listing(both)} would be both a file and a folder"
        yield PATH_COLLISION.finding(
            subject, message, both, key="folder", severity=error_if(is_exact)
        )
    shared = (group for group in names.values() if len(group) > 1)
    if clashes := [group for group in shared if _differ(artifact, group)]:
        yield PATH_COLLISION.finding(
            subject,
            f"one file replaces the other: {listing(map(' and '.join, clashes), 2)}",
            [name for group in clashes for name in group],
            key="file",
            severity=Severity.WARNING,
        )


def _folders(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found


def _differ(artifact: Artifact, names: list[str]) -> bool:
    return len({(artifact.record or {}).get(name, name) for name in names}) > 1


@checks(WINDOWS_PATH)
def windows_paths(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    if "windows" not in _systems(artifact):
        return
    if names := list(filter(ILLEGAL.search, artifact.members)):
        message = f"Windows cannot name {files(names)}"
        yield WINDOWS_PATH.finding(subject, message, names, key="character")
    if names := list(filter(DEVICE.search, artifact.members)):
        message = f"Windows 10 takes a name in {listing(names, 2)} for a device"
        yield WINDOWS_PATH.finding(subject, message, names, key="device", severity=Severity.WARNING)
    lengths = {name: len(artifact.scheme_path(x)[1]) for name, x in artifact.members.items()}
    if names := [name for name, length in lengths.items() if length > LONGEST_PATH]:
        longest = max(lengths.values())
        yield WINDOWS_PATH.finding(
            subject,
            f"{files(names, 'has a path', 'have paths')} of up to {longest} characters, so the "
            f"limit of 260 is passed where site-packages lies {260 - longest} deep, as with the "
            "Microsoft Store's Python",
            names,
            key="length",
            severity=Severity.WARNING,
            fix=f"Keep paths to {LONGEST_PATH} characters",
        )


@checks(NOT_EXECUTABLE)
def modes(subject: Subject) -> Iterator[Finding]:
    artifact, loaded = subject.artifact, subject.loading
    found = Sightings[None, None](subject, NOT_EXECUTABLE)
    for member, binary in loaded.binaries if artifact.kind is Kind.WHEEL else ():
        # pip asks for both.
        is_kept = stat.S_ISREG(member.mode) and member.mode & 0o111
        if is_kept or not binary.executable or binary.format is Format.PE:
            continue
        if artifact.scheme_path(member)[0] == "scripts":
            found.add(None, member.name)
        elif not any(b"chmod" in text for text in loaded.sources.texts_quoting(member)):
            found.add(None, member.name, severity=Severity.WARNING)
    for group in found:
        what = group.who("is a program", "are programs")
        yield group.finding(f"{what} without the x bit", key=group.severity)
