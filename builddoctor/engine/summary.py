"""What a report says of an artifact, apart from its findings."""

from __future__ import annotations

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.symbols.triage import bind
from builddoctor.loaders.loader import Status
from builddoctor.model.findings import ArtifactSummary, Link
from builddoctor.rules.abi.gpu_code import code_of
from builddoctor.rules.loading.shared import simulate
from builddoctor.rules.subject import Subject

# Where entry points disagree about a link, the worst case is the one to show.
WORST_LAST = (
    Status.UNCHECKED,
    Status.MISMATCHED,
    Status.CORRUPT,
    Status.UNREACHABLE,
    Status.MISSING,
)


def summarise(subject: Subject) -> ArtifactSummary:
    artifact = subject.artifact
    loaded, bindings = subject.computed(simulate), subject.computed(bind)
    codes = {member.name: tuple(map(str, code_of(member))) for member in artifact.native}
    return ArtifactSummary(
        path=artifact.label,
        sha256=artifact.sha256,
        kind=artifact.kind,
        project=artifact.project or None,
        version=artifact.metadata.version if artifact.metadata else None,
        platforms=artifact.tags.platform_tags if artifact.tags else (),
        binaries=len(artifact.native),
        gpu_code={name: archs for name, archs in sorted(codes.items()) if archs},
        symbols_checked=bindings.counts if bindings else {},
        links=_links(loaded) if loaded else (),
    )


def _links(loaded: Simulation) -> tuple[Link, ...]:
    """The system's and the interpreter's libraries are left out: every binary needs them."""
    edges = [
        edge
        for entry in loaded.entries
        for edge in loaded.own_edges(entry)
        if edge.status not in (Status.SYSTEM, Status.INTERPRETER)
    ]
    edges.sort(key=lambda edge: WORST_LAST.index(edge.status) if edge.status in WORST_LAST else -1)
    latest = {(edge.source.file.member.name, edge.need.name): edge for edge in edges}
    return tuple(
        Link(*key, edge.status, edge.file.member.name if edge.file else None)
        for key, edge in sorted(latest.items())
    )
