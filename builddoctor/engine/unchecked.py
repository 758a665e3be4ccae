"""What of an artifact no rule could examine, where no finding will say so."""

from collections.abc import Iterator

from builddoctor.artifacts.model import Artifact
from builddoctor.model.english import listing
from builddoctor.model.unchecked import Omission, Omitted, Unchecked
from builddoctor.platforms.tags import parse_platform
from builddoctor.rules.subject import Subject
from builddoctor.rules.wheel.binaries import BINARY_CORRUPT
from builddoctor.rules.wheel.container import WHEEL_UNREADABLE, describe


def unexamined(subject: Subject) -> Iterator[Unchecked]:
    artifact = subject.artifact
    unreported = (
        item
        for item in _damage(artifact)
        if item.kind is not Omitted.DAMAGE or item.subject not in subject.selected
    )
    yield from subject.unchecked_lines([*artifact.omissions, *unreported])
    tags = artifact.tags.platform_tags if artifact.tags and artifact.native else ()
    if unknown := [tag for tag in tags if tag != "any" and not parse_platform(tag)]:
        what = f"what {listing(unknown)} promises"
        yield subject.unchecked(Omitted.PLATFORM, unknown, what, "the platform is not known")


def damage_beside(subject: Subject, other: Artifact) -> Iterator[Unchecked]:
    """The damage of a companion or an old release, which is consulted and not judged."""
    for item in _damage(other):
        what = f"against {item.what} of {other.path.name}"
        yield subject.unchecked(Omitted.UNREADABLE, [other.path.name], what, item.reason)


def _damage(artifact: Artifact) -> Iterator[Omission]:
    """What could not be read of all that was scanned. Damage has its rule for a subject."""
    for defect in artifact.defects if not artifact.members else ():
        yield Omission(Omitted.DAMAGE, WHEEL_UNREADABLE.name, describe(defect), "everything")
    for name, member in artifact.members.items():
        if contents := member.contents:
            if contents.skipped:
                yield Omission(Omitted.UNREADABLE, name, contents.skipped, name)
            elif contents.unreadable:
                reason = describe(contents.unreadable)
                yield Omission(Omitted.DAMAGE, WHEEL_UNREADABLE.name, reason, name)
            elif contents.corrupt:
                yield Omission(Omitted.DAMAGE, BINARY_CORRUPT.name, contents.corrupt, name)
