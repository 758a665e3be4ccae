"""A wheel that is unlike the others of its release."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from builddoctor.artifacts.contents import WheelContents, outermost
from builddoctor.model.english import count, leaf, listing
from builddoctor.platforms.audience import machines_of
from builddoctor.platforms.file_patterns import is_for_import
from builddoctor.rules import Finding, Rule, Severity
from builddoctor.rules.catalogue import Release, checks_release

SIBLING_DIFFERS = Rule(
    name="sibling-differs",
    families=("release",),
    severity=Severity.WARNING,
    summary="A wheel lacks what the other wheels of the call have, or declares something else",
    explanation=(
        "Modules and GPU code are compared among the wheels for one platform and kind of "
        "interpreter. A module is also missed if the wheels of two or more other platforms all "
        "have it, and this one has none in its place. Versions and requirements must agree "
        "everywhere: uv and Poetry read one wheel's metadata for all."
    ),
    example="The cp313 wheel was built without nvcc, and has no kernels.",
    cure="Build every wheel from the same commit and settings, into an empty directory",
)
K = TypeVar("K", bound=Hashable)


def _grouped(
    wheels: Iterable[WheelContents], key: Callable[[WheelContents], K]
) -> list[list[WheelContents]]:
    groups = defaultdict(list)
    for wheel in wheels:
        groups[key(wheel)].append(wheel)
    return [group for group in groups.values() if len(group) > 1]


def _version(wheel: WheelContents) -> str:
    return wheel.artifact.metadata.version if wheel.artifact.metadata else ""


def _requirements(wheel: WheelContents) -> frozenset[str]:
    metadata = wheel.artifact.metadata
    return frozenset(map(str, metadata.requirements if metadata else ()))


def _machines(wheel: WheelContents) -> frozenset[str]:
    return machines_of(wheel.artifact.tags) if wheel.artifact.tags else frozenset()


def _kind(wheel: WheelContents) -> tuple[frozenset[str], str]:
    return _machines(wheel), wheel.artifact.tags.interpreters[0][:2] if wheel.artifact.tags else ""


@checks_release(SIBLING_DIFFERS)
def siblings(release: Release) -> Iterator[Finding]:
    for project in _grouped(release.wheels, lambda wheel: wheel.artifact.project):
        yield from _versions(project)
        # Each local version, such as +cpu, is a release of its own.
        for wheels in _grouped(project, _version):
            yield from _declarations(wheels)
            for wheel in wheels:
                yield from _modules(wheel, wheels)
                yield from _gpu_code(wheel, wheels)


def _finding(wheel: WheelContents, key: str, message: str, items: Iterable[str] = ()) -> Finding:
    details = {key: sorted(items)}
    return SIBLING_DIFFERS.finding(wheel, message, [], key=key, details=details, items=details[key])


def _versions(wheels: list[WheelContents]) -> Iterator[Finding]:
    public = {wheel: _version(wheel).partition("+")[0] for wheel in wheels}
    # Of versions that are equally common, the last is mostly the newest.
    usual, times = Counter(reversed(public.values())).most_common(1)[0]
    for wheel in (x for x in wheels if public[x] != usual):
        message = f"its version is {public[wheel]}, beside {count(times, 'wheel')} of {usual}"
        yield _finding(wheel, "versions", message, [public[wheel]])


def _declarations(wheels: list[WheelContents]) -> Iterator[Finding]:
    usual, _ = Counter(map(_requirements, wheels)).most_common(1)[0]
    for wheel in wheels:
        sides = {"has": _requirements(wheel) - usual, "lacks": usual - _requirements(wheel)}
        if told := [f"{verb} {listing(sorted(x), 3)}" for verb, x in sides.items() if x]:
            message = f"its requirements are unlike its siblings': it {', and '.join(told)}"
            yield _finding(wheel, "requirements", message, sides["has"] | sides["lacks"])


def _modules(wheel: WheelContents, wheels: list[WheelContents]) -> Iterator[Finding]:
    if wheel.artifact.is_pure:
        return  # a fallback, which lacks the extensions on purpose
    alike = [x for x in wheels if _kind(x) == _kind(wheel) and x is not wheel]
    others = [x for x in wheels if _machines(x) != _machines(wheel) and not x.artifact.is_pure]
    lacking = set[str]().union(*(x.modules for x in alike)) - wheel.modules.keys()
    if len(set(map(_machines, others))) > 1 and _kind(wheel)[1] in {_kind(x)[1] for x in others}:
        usual = set.intersection(*(set(x.modules) for x in others))
        # A build for one system often has an extension of its own in another's place.
        if wheel.extensions <= usual or not wheel.extensions:
            lacking |= usual - wheel.modules.keys()
    if names := outermost(set(filter(is_for_import, lacking))):
        having = next(x for x in (*alike, *others) if names[0] in x.modules)
        message = f"it lacks {listing(names)}, which {leaf(having.artifact.label)} has"
        yield _finding(wheel, "modules", message, names)


def _gpu_code(wheel: WheelContents, wheels: list[WheelContents]) -> Iterator[Finding]:
    alike = (x for x in wheels if _machines(x) == _machines(wheel))
    fullest = max(alike, key=lambda x: len(x.gpu_code - wheel.gpu_code))
    if lacking := sorted(fullest.gpu_code - wheel.gpu_code):
        message = (
            f"it lacks code for {listing(lacking, 6)}, which {leaf(fullest.artifact.label)} has"
        )
        yield _finding(wheel, "architectures", message, lacking)
