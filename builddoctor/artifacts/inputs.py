"""From the paths that a user types to opened artifacts."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from builddoctor.artifacts.directory import open_directory, open_file
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.artifacts.wheel import open_wheel
from builddoctor.model.errors import CannotCheckError, UsageError
from builddoctor.model.unchecked import Omission, Omitted

ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip", ".conda")
Scratch = Callable[[], Path]


def expand(patterns: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Existing paths, once each. Windows shells leave globs to the program."""
    paths: dict[str, str] = {}
    for pattern in (os.fspath(item) for item in patterns):
        matches = [pattern] if os.path.lexists(pattern) else _glob(pattern)
        if not matches:
            what = "nothing matches" if glob.has_magic(pattern) else "no such file or directory:"
            raise UsageError(f"{what} {pattern}")
        for match in matches:
            if not os.path.isfile(match) and not os.path.isdir(match):
                raise UsageError(f"{match} is neither a file nor a directory")
            paths.setdefault(os.path.abspath(match), match)
    return list(paths.values())


def _glob(pattern: str) -> list[str]:
    # A directory that exists is meant literally, even with brackets in its name.
    directory, name = os.path.split(pattern)
    if os.path.isdir(directory):
        pattern = os.path.join(glob.escape(directory), name)
    return sorted(glob.glob(pattern, recursive=True))


def open_all(labels: Iterable[str], scratch: Scratch) -> Iterator[Artifact]:
    """The artifacts at these paths. A directory gives its wheels and sdists, then itself."""
    for label in labels:
        yield from _with_distributions(open_one(label, scratch), scratch, is_given=True)


def _with_distributions(
    artifact: Artifact, scratch: Scratch, *, is_given: bool
) -> Iterator[Artifact]:
    names = sorted(artifact.members) if artifact.kind is Kind.DIRECTORY else []
    # Beside wheels, or alone in dist/, an archive is a part of the release. Elsewhere it is data.
    tops = [name for name in names if is_given and "/" not in name and name.endswith(ARCHIVES)]
    is_release = any(x.endswith((".whl", ".tar.gz")) for x in names) or len(tops) == len(names)
    for name in (x for x in names if x.endswith(".whl") or (is_release and x in tops)):
        del artifact.members[name]
        artifact.holds_distributions = True
        inner = open_one(str(artifact.path / name), scratch)
        inner.label = os.path.join(artifact.label, *name.split("/"))
        yield from _with_distributions(inner, scratch, is_given=False)
    if artifact.holds_distributions:  # a link may lead to more of them
        artifact.omissions = [
            item._replace(kind=Omitted.UNREADABLE) if item.kind is Omitted.LINK else item
            for item in artifact.omissions
        ]
    yield artifact


def open_one(label: str, scratch: Scratch, *, keep_aliases: bool = False) -> Artifact:
    path = Path(label).absolute()
    kind = _kind(path)
    try:
        if kind is Kind.DIRECTORY:
            return open_directory(path, label, keep_aliases=keep_aliases)
        if kind is Kind.WHEEL:
            return open_wheel(path, label)
        if kind is Kind.FILE:
            return open_file(path, label)
        from builddoctor.artifacts.packed import open_archive

        return open_archive(path, label, scratch())
    except CannotCheckError as error:
        reason = str(error)
    except OSError as error:
        reason = f"cannot read or unpack it: {error.strerror or error}"
    return Artifact(label, path, kind, omissions=[Omission(Omitted.UNREADABLE, "", reason)])


def _kind(path: Path) -> Kind:
    if path.is_dir():
        return Kind.DIRECTORY
    name = path.name.lower()
    if name.endswith(".whl"):
        return Kind.WHEEL
    return Kind.SDIST if name.endswith(ARCHIVES) else Kind.FILE
