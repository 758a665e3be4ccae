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

SDIST_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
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
        artifact = open_one(label, scratch)
        if artifact.kind is Kind.DIRECTORY:
            for name in sorted(filter(_is_distribution, artifact.members)):
                del artifact.members[name]
                artifact.holds_distributions = True
                yield open_one(os.path.join(label, *name.split("/")), scratch)
        yield artifact


def _is_distribution(name: str) -> bool:
    return name.endswith(".whl") or (name.endswith(".tar.gz") and "/" not in name)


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
        from builddoctor.artifacts.sdist import open_sdist

        return open_sdist(path, label, scratch())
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
    return Kind.SDIST if name.endswith(SDIST_SUFFIXES) else Kind.FILE
