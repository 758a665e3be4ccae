"""What of an artifact no rule could examine, where no finding will say so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.artifacts.model import Artifact
from builddoctor.model.english import listing
from builddoctor.model.findings import Unchecked
from builddoctor.platforms.tags import parse_platform
from builddoctor.rules.subject import Subject


def own_gaps(subject: Subject) -> Iterator[Unchecked]:
    artifact = subject.artifact
    by_reason: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
    for what, reason in artifact.gaps:
        by_reason[reason, True].append(what)
    for rule, what, reason in damage(artifact):
        # Whoever has turned the rule off by name knows of such damage.
        if rule not in subject.selected:
            by_reason[reason, rule not in subject.options.ignore].append(what)
    for (reason, required), names in by_reason.items():
        yield subject.unchecked(listing(names, 10), reason, required=required)
    tags = artifact.tags.platform_tags if artifact.tags and artifact.native else ()
    if unknown := [tag for tag in tags if tag != "any" and not parse_platform(tag)]:
        yield subject.unchecked(f"what {listing(unknown)} promises", "the platform is not known")


def damage_beside(subject: Subject, other: Artifact) -> Iterator[Unchecked]:
    """Another artifact is not judged, so its damage is only a hole in what it was consulted for."""
    for _, what, reason in damage(other):
        yield subject.unchecked(f"against {what} of {other.path.name}", reason, required=True)


def damage(artifact: Artifact) -> Iterator[tuple[str | None, str, str]]:
    """What could not be read of all that was scanned: the rule that says so, the file, and why."""
    for defect in artifact.defects if not artifact.members else ():
        yield "wheel-unreadable", "everything", defect.message
    for name, member in artifact.members.items():
        if contents := member.contents:
            if contents.skipped:
                yield None, name, contents.skipped
            elif contents.unreadable:
                yield "wheel-unreadable", name, contents.unreadable
            elif contents.corrupt:
                yield "binary-corrupt", name, contents.corrupt
