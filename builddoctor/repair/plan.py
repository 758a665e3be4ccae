"""Decide which edits cure a wheel's findings, without making them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.loaders.search_paths import entry_reaching
from builddoctor.model.english import files, listing
from builddoctor.model.findings import Finding
from builddoctor.platforms import providers

# Where users install toolkits, as opposed to where a build kept its environment.
INSTALLED = re.compile(r"/(?:usr|opt)/(?!_internal|python|conda|.*site-packages)")


@dataclass
class Edit:
    """The changes to one binary, or to one slice of a universal file."""

    path: str
    binary: Binary
    added: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    # Unsafe entries through which a library that no wheel supplies may be found.
    spared: list[str] = field(default_factory=list)
    deduplicate: bool = False
    # Mach-O: a library's recorded path, and its replacement.
    relinked: dict[str, str] = field(default_factory=dict)
    clear_execstack: bool = False
    sign: bool = False
    # ELF: libraries to link no longer, and whether the loader reads only RUNPATH.
    unlinked: list[str] = field(default_factory=list)
    needs_runpath: bool = False

    @property
    def search_path(self) -> list[str]:
        kept = [entry for entry in self.binary.search_path if entry not in self.dropped]
        return [*(dict.fromkeys(kept) if self.deduplicate else kept), *self.added]

    def steps(self) -> Iterator[str]:
        tag = self.binary.search_path_tag if self.binary.search_path else "search path"
        if self.added:
            yield f"add {listing(self.added)} to the {tag} of"
        if self.dropped:
            entries = listing(entry or "the empty entry" for entry in self.dropped)
            yield f"drop {entries} from the {tag} of"
        if self.deduplicate:
            yield f"drop repeated entries from the {tag} of"
        yield from (f"refer to {old} as {new} in" for old, new in self.relinked.items())
        if self.needs_runpath and self.binary.search_path_tag == "RPATH":
            yield "make a RUNPATH of the RPATH of"
        if self.unlinked:
            yield f"unlink {listing(self.unlinked)} from"
        if self.clear_execstack:
            yield "clear the executable stack of"
        if self.sign:
            yield "renew the signature of"


def describe(edits: Iterable[Edit]) -> list[str]:
    paths = defaultdict(list)
    for edit in edits:
        for step in edit.steps():
            paths[step].append(edit.path)
    return [
        f"{step} {names[0] if len(set(names)) == 1 else files(names)}"
        for step, names in paths.items()
    ]


def plan_edits(
    loaded: Simulation, findings: Sequence[Finding], *, clear_execstack: bool
) -> list[Edit]:
    """The edits that cure the reported faults. One that is ignored is taken to be deliberate."""
    reported = {(finding.rule, place.path) for finding in findings for place in finding.locations}
    edits = {binary: Edit(member.name, binary) for member, binary in loaded.binaries}
    unsafe = {
        (path, entry)
        for finding in findings
        if finding.rule in ("rpath-absolute", "rpath-relative")
        for entry, paths in finding.details["entries"].items()
        for path in paths
        if (finding.rule, path) in reported
    }
    edges = [edge for _, edge in loaded.links]
    for start, edge in loaded.links:
        if (edit := edits.get(edge.source.binary)) is None:
            continue
        libc = start.loader.system.libc
        if ("library-unreachable", edit.path) in reported:
            edit.needs_runpath = libc == "bionic"
            _reach(edit, edge)
        is_module = edge.source is start.loader.root and start.role is Role.EXTENSION
        is_needless = is_module and libc in ("glibc", "musl") and edge.status is Status.INTERPRETER
        if is_needless and ("links-libpython", edit.path) in reported:
            edit.unlinked.append(edge.need.name)
    relied_on = {place for edge in edges for place in _may_be_found_in(edge)}
    for member, binary in loaded.binaries:
        edit = edits[binary]
        for entry in dict.fromkeys(binary.search_path):
            if (member.name, entry) in unsafe:
                (edit.spared if entry in relied_on else edit.dropped).append(entry)
        kept = [entry for entry in binary.search_path if entry not in edit.dropped]
        has_repeats = len(set(kept)) < len(kept)
        edit.deduplicate = has_repeats and ("rpath-duplicate", member.name) in reported
        edit.needs_runpath |= edit.binary.runpath is not None
        edit.clear_execstack = clear_execstack and binary.executable_stack
        edit.sign = ("code-signature", member.name) in reported and bool(binary.signature_fault)
    return list(edits.values())


def _reach(edit: Edit, edge: Edge) -> None:
    source, file, name = edge.source, edge.file, edge.need.name
    if edge.status not in (Status.UNREACHABLE, Status.PRELOADED) or file is None:
        return
    is_others = edge.status is Status.PRELOADED and file.artifact is not source.file.artifact
    if source.binary.format is Format.PE or file.scheme != source.file.scheme or is_others:
        return
    entry = entry_reaching(file.directory, source.file, source.binary)
    if ":" in entry:
        return
    if name in (file.name, f"@rpath/{file.name}") and (
        name[0] == "@" or source.binary.format is Format.ELF
    ):
        if entry not in edit.search_path:
            edit.added.append(entry)
    elif source.binary.format is Format.MACHO:
        edit.relinked[name] = f"{entry}/{file.name}"


def _may_be_found_in(edge: Edge) -> Iterator[str]:
    """The entries through which a user's machine may supply what no wheel does."""
    origin, is_expected = providers.origin_of(edge.need.name), edge.status is Status.UNCHECKED
    if edge.status in (Status.MISSING, Status.EXTERNAL) or (is_expected and origin is None):
        yield from edge.searched
    elif is_expected and origin is not providers.Origin.WHEEL:
        yield from filter(INSTALLED.match, edge.searched)
