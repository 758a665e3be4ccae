"""Entries of RPATH, RUNPATH and LC_RPATH that are unsafe or useless."""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders import musl
from builddoctor.loaders.dyld import FIRST_STRICT_SDK
from builddoctor.loaders.search_paths import MACHO_PROGRAM, expand
from builddoctor.loaders.site import PREFIX
from builddoctor.model.english import listing
from builddoctor.platforms.file_patterns import RUN_SPECIFIC
from builddoctor.platforms.systems import APPLE_DIRECTORIES, system_of
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks
from builddoctor.rules.fingerprints import released_key

RPATH_ABSOLUTE = Rule(
    name="rpath-absolute",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A search path names a directory of the build machine",
    explanation=(
        "The directory hides missing libraries from tests on the build machine, and whoever can "
        "create it on a user's machine can have their own library loaded. Apple's system "
        "directories are exempt, and in a build tree, any that exists."
    ),
    example="RUNPATH $ORIGIN:/lib/intel64",
    cure=(
        "Link without the entry (CMake: INSTALL_RPATH, with INSTALL_RPATH_USE_LINK_PATH off), "
        "or run `builddoctor fix`"
    ),
)
RPATH_RELATIVE = Rule(
    name="rpath-relative",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A search path depends on the working directory",
    explanation=(
        "An entry that is empty, or that starts with neither `/` nor the loader's own token for "
        "the file's directory, is looked up from wherever the user runs Python. A library that "
        "lies there is loaded."
    ),
    example="RUNPATH `$ORIGIN/../lib:`, whose trailing colon is an empty entry.",
    cure="Remove the entry, or start it with $ORIGIN (macOS: @loader_path)",
)
RPATH_DEAD = Rule(
    name="rpath-dead",
    families=("rpath",),
    severity=Severity.NOTE,
    summary="A search path leads to no directory",
    explanation=(
        "The entry is a leftover or a misspelling. One that may lead into a requirement that was "
        "not given with `--with` is exempt. One that climbs out of site-packages, to a directory "
        "that no wheel can fill, is a warning."
    ),
    example="RUNPATH $ORIGIN/../lib64 in a wheel whose libraries are in lib.",
    cure="Remove the entry, or correct it",
)
RPATH_DUPLICATE = Rule(
    name="rpath-duplicate",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A search path is given twice",
    explanation=(
        "From macOS 15.4, dyld can refuse a file with two equal LC_RPATH commands; for a file "
        "built with SDK 26 or later it always does, which is an error. In ELF a repeated entry is "
        "a note, and an RPATH that a different RUNPATH overrides is a warning."
    ),
    example="Two LC_RPATH commands that both say @loader_path.",
    cure="Pass each -rpath once, or run `builddoctor fix`",
    needs_platform=True,
)
# For each way in which an entry is wrong: its rule, and its wording, with a slot for the entries.
FAULTS = {
    "absolute": (RPATH_ABSOLUTE, "{}, outside the installation"),
    "empty": (RPATH_RELATIVE, "an empty entry, which means the working directory"),
    "relative": (RPATH_RELATIVE, "{}, relative to the working directory"),
    "token": (
        RPATH_RELATIVE,
        "{}, which this loader takes literally, relative to the working directory",
    ),
    "dead": (RPATH_DEAD, "{}, where there is no directory"),
    "escaping": (RPATH_DEAD, "{}, which leaves site-packages"),
    "discarded": (
        RPATH_DEAD,
        "{}; musl knows no token but $ORIGIN, and drops the file's whole search path",
    ),
    "repeated": (RPATH_DUPLICATE, "{} twice"),
    "refusable": (RPATH_DUPLICATE, "{} twice, which newer macOS can refuse"),
    "refused": (RPATH_DUPLICATE, "{} twice, which dyld refuses for this SDK"),
    "overridden": (RPATH_DUPLICATE, "precedence over an RPATH, so {} is ignored"),
}
# The others are warnings, and have their rule's cure.
SEVERITIES = {"dead": Severity.NOTE, "repeated": Severity.NOTE, "refused": Severity.ERROR}
CURES = {
    "empty": "Remove the stray colon, which an empty variable often leaves, "
    "or run `builddoctor fix`",
    "token": "Write $ORIGIN for Linux, quoted against the shell and make, "
    "and @loader_path for macOS",
    "overridden": "Keep one of the two tags, with all the entries that are needed",
}


@checks(RPATH_ABSOLUTE, RPATH_RELATIVE, RPATH_DEAD, RPATH_DUPLICATE)
def search_paths(subject: Subject) -> Iterator[Finding]:
    loaded = subject.loading
    found = Sightings[str, tuple[str, str, str]](subject, RPATH_ABSOLUTE)
    for member, binary in loaded.binaries:
        for fault, entry in _faults(loaded, member, binary):
            evidence = entry, member.name, binary.search_path_tag
            severity = SEVERITIES.get(fault, Severity.WARNING)
            found.add(fault, member.name, evidence, severity=severity, rule=FAULTS[fault][0])
    for group in found:
        holders = defaultdict(list)
        for entry, path in sorted({item[:2] for item in group.evidence}):
            holders[entry].append(path)
        entries = sorted(holders, key=lambda entry: -len(holders[entry]))
        tags = " or ".join(sorted({tag for _, _, tag in group.evidence}))
        yield group.finding(
            f"the {tags} of {group.who()} has {FAULTS[group.cause][1].format(listing(entries))}",
            key=released_key(f"rpath_{group.cause}"),
            fix=CURES.get(group.cause),
            details={"entries": {entry: holders[entry] for entry in entries}},
            exact_items=(RUN_SPECIFIC.sub("*", entry) for entry in entries),
        )


def _faults(loaded: Simulation, member: Member, binary: Binary) -> Iterator[tuple[str, str]]:
    is_musl = binary.search_path and system_of(binary, loaded.artifact.tags).libc == "musl"
    for entry, times in Counter(binary.search_path).items():
        if is_musl and musl.discards((entry,)):
            yield "discarded", entry
        elif fault := _entry_fault(loaded, member, binary, entry):
            yield fault, entry
        if times > 1 and binary.format is Format.MACHO:
            yield "refused" if (binary.sdk or ()) >= FIRST_STRICT_SDK else "refusable", entry
        elif times > 1 and entry:
            yield "repeated", entry
    if binary.runpath is not None:
        for entry in set(binary.rpath or ()) - set(binary.runpath):
            yield "overridden", entry


def _entry_fault(loaded: Simulation, member: Member, binary: Binary, entry: str) -> str | None:
    is_macho = binary.format is Format.MACHO
    if path := expand(entry, loaded.site.own[member], binary):
        return None if "$" in entry[1:] else _destination_fault(loaded, path)
    # A build tree is run where it lies, and CMake pads its entries to make room for installing.
    if loaded.site.build_tree and (not entry or (entry[0] == "/" and loaded.site.directory(entry))):
        return None
    if entry.startswith("/"):
        return None if is_macho and f"{entry}/".startswith(APPLE_DIRECTORIES) else "absolute"
    if is_macho and (MACHO_PROGRAM.match(entry) or entry.startswith("@rpath")):
        return None  # the interpreter's directory, or whatever the loading file searches
    if not entry:
        return "empty"
    return "token" if "RIGIN" in entry or entry.startswith("@") else "relative"


def _destination_fault(loaded: Simulation, path: str) -> str | None:
    site, plain = loaded.site, posixpath.normpath(path)
    is_optional = canonicalize_name(site.top_level(plain) or "") in site.artifact.declared
    if site.directory(path) is not None or is_optional or loaded.dependencies.owning(plain):
        return None
    inside = site.on_disk or site.top_level(plain) or plain.startswith(f"{PREFIX}/lib64")
    return "dead" if inside or posixpath.dirname(plain) == PREFIX else "escaping"
