"""What a report says of an artifact, apart from its findings."""

from dataclasses import replace

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.model import Artifact
from builddoctor.loaders.loader import Status
from builddoctor.model.findings import ArtifactSummary, Link
from builddoctor.model.unchecked import Unchecked
from builddoctor.rules.abi.gpu_code import code_of
from builddoctor.rules.subject import Subject

# Where entry points disagree about a link, the worst case is the one to show.
WORST_LAST = tuple(map(Status, ("unchecked", "mismatched", "corrupt", "unreachable", "missing")))


def summarise(artifact: Artifact) -> ArtifactSummary:
    codes = {member.name: tuple(map(str, code_of(member))) for member in artifact.native}
    members = artifact.members.items()
    codes |= {name: ("metal",) for name, x in members if x.contents and x.contents.metal_library}
    return ArtifactSummary(
        path=artifact.label,
        sha256=artifact.sha256,
        kind=artifact.kind,
        project=artifact.project or None,
        version=artifact.metadata.version if artifact.metadata else None,
        platforms=artifact.tags.platform_tags if artifact.tags else (),
        binaries=len(artifact.native),
        gpu_code={name: archs for name, archs in sorted(codes.items()) if archs},
    )


def analysed(
    summary: ArtifactSummary, subject: Subject, settled: list[Unchecked]
) -> ArtifactSummary:
    """With its library graph and its resolved symbols, whichever rules have run."""
    supplied = sorted({name for line in settled for name in line.subject.split(", ")})
    sound = subject.torch.sound if subject.torch.is_judged else []
    return replace(
        summary,
        torch_releases=tuple(dict.fromkeys(build.version for build in sound)),
        torch_range=subject.torch.span(sound) if sound else None,
        symbols_checked=subject.bindings.counts,
        links=_links(subject.loading),
        supplied_by_run=tuple(supplied),
    )


def _links(loaded: Simulation) -> tuple[Link, ...]:
    """The system's and the interpreter's libraries are left out: every binary needs them."""
    edges = [x for _, x in loaded.links if x.status not in (Status.SYSTEM, Status.INTERPRETER)]
    # Of the ends that one need comes to under several entry points, the worst is kept.
    edges += sorted(
        (x for x in edges if x.status in WORST_LAST), key=lambda x: WORST_LAST.index(x.status)
    )
    latest = {(edge.source.file.member.name, edge.need.name): edge for edge in edges}
    return tuple(
        Link(*key, edge.status, edge.file.member.name if edge.file else None)
        for key, edge in sorted(latest.items())
    )
