"""What a report says of an artifact, apart from its findings."""

from __future__ import annotations

from builddoctor.findings import ArtifactSummary
from builddoctor.rules.subject import Subject


def summarise(subject: Subject) -> ArtifactSummary:
    artifact = subject.artifact
    return ArtifactSummary(
        path=artifact.label,
        sha256=artifact.sha256,
        kind=artifact.kind,
        binaries=len(artifact.native),
    )
