"""What the release before had and this one lacks: tags, modules, scripts and data files."""

from collections.abc import Iterator

from builddoctor.artifacts.contents import WheelContents, outermost
from builddoctor.artifacts.model import Kind
from builddoctor.model.english import count, files, listing
from builddoctor.platforms.audience import audience_of, serves
from builddoctor.platforms.file_patterns import TEST_DATA_PATH, is_for_import
from builddoctor.rules import Finding, Severity, Subject, checks
from builddoctor.rules.catalogue import Release, checks_release
from builddoctor.rules.diff.release_changes import change

TAG_REMOVED = change(
    "tag-removed",
    Severity.ERROR,
    "A Python or a platform that had a wheel has none",
    "Its users get the sdist, or an older release. It is a note for a Python that Requires-Python "
    "now excludes. Tags are compared where a side is a directory or the published release.",
    "PyWavelets 1.2.0 has no wheel for cp37 on aarch64.",
    "Build the wheel, or announce that the support has ended",
)
FILE_REMOVED = change(
    "file-removed",
    Severity.ERROR,
    "A module, a script or a data file is gone",
    "A public module and a script are errors, and a data file is a warning. Private modules, "
    "tests and their data are a note.",
    "river 0.24.0 has 7 of the 465 Python files of 0.23.0.",
    "Restore it, or announce its removal",
)


@checks_release(TAG_REMOVED)
def tags(release: Release) -> Iterator[Finding]:
    now = [wheel.artifact.tags for wheel in release.wheels if wheel.artifact.tags]
    before = {user for item in release.previous for user in audience_of(item)}
    lost = sorted(user for user in before if not any(serves(item, user) for item in now))
    if not (lost and release.wheels):
        return
    wheel = release.wheels[0]
    metadata = wheel.artifact.metadata
    ended = [x for x in lost if metadata and x.is_excluded_by(metadata.requires_python)]
    for users, severity in ((ended, Severity.NOTE), (set(lost) - set(ended), Severity.ERROR)):
        if names := sorted(map(str, users)):
            yield TAG_REMOVED.finding(
                wheel,
                f"the release no longer has a wheel for {listing(names, 6)}",
                [],
                key=severity,
                severity=severity,
                details={"tags": names},
                exact_items=names,
            )


@checks(FILE_REMOVED)
def installed_files(subject: Subject) -> Iterator[Finding]:
    assert subject.previous
    if {subject.artifact.kind, subject.previous.artifact.kind} != {Kind.WHEEL}:
        return
    old, new = WheelContents(subject.previous.artifact), WheelContents(subject.artifact)

    def gone(
        key: str, severity: Severity, what: str, names: list[str], paths: list[str]
    ) -> Finding:
        return FILE_REMOVED.finding(
            subject, what, paths, key=key, severity=severity, details={key: names}, items=names
        )

    # binary-removed answers for the extensions.
    modules = old.modules.keys() - new.modules.keys() - old.extensions
    if public := {x for x in modules if is_for_import(x) and "._" not in f".{x}"}:
        what = f"it has lost {count(len(public), 'public module')}: {listing(outermost(public))}"
        paths = [old.modules[name] for name in outermost(public)]
        yield gone("modules", Severity.ERROR, what, sorted(public), paths)
    if scripts := sorted(old.scripts - new.scripts):
        what = f"it has lost {count(len(scripts), 'script')}: {listing(scripts)}"
        yield gone("scripts", Severity.ERROR, what, scripts, [])
    others = sorted(path for key, path in old.data_files.items() if key not in new.data_files)
    if data := [path for path in others if not TEST_DATA_PATH.search(path)]:
        yield gone("data", Severity.WARNING, f"{files(data, 'is', 'are')} gone", data, data)
    rest = [
        *(old.modules[name] for name in modules - public),
        *filter(TEST_DATA_PATH.search, others),
    ]
    if rest:
        what = f"it has lost {count(len(rest), 'file')} of private modules and tests"
        yield gone("private", Severity.NOTE, what, sorted(rest), rest)
