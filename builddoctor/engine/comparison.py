"""A whole `diff`: pair each new artifact with its predecessor, and judge what has changed."""

import dataclasses
from collections.abc import Iterator

from builddoctor.artifacts import inputs
from builddoctor.artifacts.model import Kind
from builddoctor.engine.run import StrPath
from builddoctor.engine.session import Progress, Session
from builddoctor.engine.verdict import Verdict
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Report
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.audience import predecessor
from builddoctor.rules.subject import Subject


def compare(
    old: StrPath | None, new: StrPath, options: Options, progress: Progress | None = None
) -> Report:
    """Without `old`, the last published release is fetched."""
    verdict = Verdict(dataclasses.replace(options, family="diff", select=(), enable=()))
    earlier, later = inputs.expand([old] if old else []), inputs.expand([new])
    with Session(verdict.options, progress) as session:
        after, is_release = _opened(session, later)
        if old is None:
            _require_one_project(after)
            earlier = list(_published(session, verdict, after, is_whole=is_release))
        before, was_release = _opened(session, earlier)
        if old and not (is_release or was_release):
            _judge(verdict, before[0], after[0])
        else:
            _require_one_project(after)
            _require_one_project(before or after)
            by_tags = {x.artifact.tags: x for x in before if x.artifact.tags}
            verdict.previous += by_tags if old and was_release else ()
            for subject in after:
                tags = subject.artifact.tags and predecessor(subject.artifact.tags, by_tags)
                _judge(verdict, by_tags[tags] if tags else None, subject)
        verdict.add(*session.companions.unused())
    return verdict.report()


def _opened(session: Session, labels: list[str]) -> tuple[list[Subject], bool]:
    """The artifacts of one side, and whether they are a release. Of a release, only its wheels."""
    subjects = list(session.subjects(labels))
    is_release = len(labels) > 1 or any(x.artifact.holds_distributions for x in subjects)
    wheels = [item for item in subjects if item.artifact.kind is Kind.WHEEL]
    if is_release and wheels:
        return wheels, True
    subjects = [item for item in subjects if not item.artifact.holds_distributions]
    if len(subjects) > 1:
        raise UsageError(f"diff takes wheels, or one artifact on each side, not {len(subjects)}")
    return subjects, False


def _require_one_project(subjects: list[Subject]) -> None:
    if other := next((x.artifact for x in subjects if x.artifact.kind is not Kind.WHEEL), None):
        raise UsageError(f"{other.label} is no wheel, so it cannot be compared with a release")
    metadata = (x.artifact.metadata for x in subjects)
    releases = sorted({f"{x.name} {x.version.partition('+')[0]}" for x in metadata if x})
    if len(releases) > 1:
        raise UsageError(f"each side of diff is one release, not {releases[0]} and {releases[1]}")


def _published(
    session: Session, verdict: Verdict, wheels: list[Subject], *, is_whole: bool
) -> Iterator[str]:
    """The predecessors on the index. The tags of a whole release are compared with all of its."""
    from builddoctor.artifacts.download.index import Index, last_release

    if not (metadata := wheels[0].artifact.metadata):
        return
    session.progress(f"Asking the index for {metadata.name}")
    wanted, published = last_release(metadata.name, metadata.version)
    verdict.previous += published if is_whole else ()
    paired = (predecessor(x.artifact.tags, published) for x in wheels if x.artifact.tags)
    for tags in dict.fromkeys(filter(None, paired)):
        session.progress(f"Downloading {wanted} for {min(tags.expanded)}")
        yield str(Index(tags, lowest=False).fetch(wanted))


def _judge(verdict: Verdict, before: Subject | None, after: Subject) -> None:
    if before is None:
        reason = "the old release has no wheel for its Python and platform"
        verdict.add(after.unchecked(Omitted.PLATFORM, [], "changes", reason))
    elif before.artifact.damaged or not before.artifact.members or before.artifact.omissions:
        verdict.judge(before)
        reason = "the old release cannot be read"
        verdict.add(after.unchecked(Omitted.UNREADABLE, [before.artifact.label], "changes", reason))
    elif after.artifact.members:
        after.previous = before
    verdict.judge(after)
