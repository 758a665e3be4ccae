"""Open a zip or tar file, or a conda package, as what it holds: sources, or built files."""

import contextlib
import json
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builddoctor.artifacts import archive
from builddoctor.artifacts.defects import Defect, DefectError, FileType, Flaw, identify
from builddoctor.artifacts.directory import open_directory
from builddoctor.artifacts.model import Artifact, Kind, Member, Metadata
from builddoctor.artifacts.storage import OnDisk, chunks
from builddoctor.binaries.magic import has_binary_magic
from builddoctor.model import limits
from builddoctor.platforms.file_patterns import is_named_like_binary

SOURCE_MARKS = ("PKG-INFO", "pyproject.toml", "setup.py")


def open_archive(path: Path, label: str, scratch: Path) -> Artifact:
    """An sdist, whose binaries are test data; or else a directory, unpacked into `scratch`."""
    stem = path.name.removesuffix(path.suffix).removesuffix(".tar")
    name, _, version = stem.rpartition("-")
    metadata = Metadata(canonicalize_name(name or stem), version if name else "")
    packed, home = (
        Artifact(label, path, Kind.SDIST, metadata=metadata),
        Path(tempfile.mkdtemp(dir=scratch)),
    )
    links: dict[str, str] = {}
    try:
        if path.suffix.lower() in (".zip", ".conda"):
            archive.list_members(packed)
            links = {
                x.name: x.read().decode(errors="replace")
                for x in packed.members.values()
                if stat.S_ISLNK(x.mode)
            }
            if path.suffix.lower() == ".conda":
                _unpack_conda(packed, home, links)
        else:
            with path.open("rb") as file:
                _unpack(packed, file, home, links)
        if _is_built(packed):
            return _lay_out(packed, links, home / path.name)
    except DefectError as error:
        packed.members.clear()
        packed.defects[:] = [error.defect]
    return packed


def _is_built(packed: Artifact) -> bool:
    if any(
        name.count("/") <= 1 and name.rpartition("/")[2] in SOURCE_MARKS for name in packed.members
    ):
        return False
    return any(
        name.endswith(".whl") or is_named_like_binary(name) or has_binary_magic(_head(member))
        for name, member in packed.members.items()
    )


def _head(member: Member) -> bytes:
    with open(member.storage.path, "rb") as file:
        return next(chunks(member.storage, file), b"")


def _lay_out(packed: Artifact, links: dict[str, str], root: Path) -> Artifact:
    """Links come last, and only those that stay inside, so that nothing is written through one."""
    if unsafe := [name for name in (*packed.members, *links) if not archive.stays_inside(name)]:
        packed.defects[:] = [Defect(Flaw.ESCAPING, (), tuple(unsafe))]
        return packed
    root.mkdir()
    for name, member in ((name, x) for name, x in packed.members.items() if name not in links):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with open(member.storage.path, "rb") as file, (root / name).open("wb") as copy:
            copy.writelines(chunks(member.storage, file))
        (root / name).chmod(0o600 | member.mode & 0o111)
    for name, target in links.items():
        with contextlib.suppress(OSError):
            if all(
                x.resolve().is_relative_to(root.resolve())
                for x in ((root / name).parent, (root / name).parent / target)
            ):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).symlink_to(target)
    tree = open_directory(root, packed.label)
    if index := tree.members.get("info/index.json"):
        _read_conda_index(tree, index)
    return tree


def _read_conda_index(tree: Artifact, index: Member) -> None:
    try:
        fields = json.loads(index.read())
        names = (canonicalize_name(line.split()[0]).strip("-") for line in fields["depends"])
        depends = tuple(Requirement(name) for name in names if name.replace("-", "").isalnum())
        tree.metadata = Metadata(canonicalize_name(fields["name"]), str(fields["version"]), depends)
    except (ValueError, LookupError, TypeError, AttributeError):
        return  # some other file of that name
    tree.shares_prefix = True


def _unpack_conda(packed: Artifact, home: Path, links: dict[str, str]) -> None:
    import zstandard

    parts = [name for name in packed.members if name.endswith(".tar.zst")]
    packed.members.clear()
    try:
        with zipfile.ZipFile(packed.path) as outer:
            for name in parts:
                with zstandard.ZstdDecompressor().stream_reader(outer.open(name)) as file:
                    _unpack(packed, file, home, links)
    except (zstandard.ZstdError, zipfile.BadZipFile) as error:
        raise DefectError(Flaw.CORRUPT_TAR, str(error)) from error


def _unpack(sdist: Artifact, stream: IO[bytes], directory: Path, links: dict[str, str]) -> None:
    """A tar file has no index, so its files are copied out, under names that cannot escape."""
    total, stored = 0, sdist.path.stat().st_size
    most = min(limits.INFLATED_BYTES, limits.INFLATION_RATIO * stored)
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as tar:
            for number, entry in enumerate(tar):
                total += entry.size
                limits.require_within(number, limits.MEMBERS, "members")
                limits.require_within(
                    total, max(most, limits.INFLATION_RATIO_FROM_BYTES), "inflated bytes"
                )
                name = entry.name.removeprefix("./")
                if entry.issym():
                    links[name] = entry.linkname
                elif entry.islnk() and (
                    same := sdist.members.get(entry.linkname.removeprefix("./"))
                ):
                    sdist.members[name] = Member(name, same.storage, entry.mode)
                elif source := tar.extractfile(entry) if entry.isfile() else None:
                    with tempfile.NamedTemporaryFile(dir=directory, delete=False) as copy:
                        shutil.copyfileobj(source, copy)
                    sdist.members[name] = Member(name, OnDisk(copy.name, entry.size), entry.mode)
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
        with sdist.path.open("rb") as file:
            kind = identify(file.read(512))
        if kind is None or kind is FileType.GZIP:
            raise DefectError(Flaw.CORRUPT_TAR, str(error)) from error
        raise DefectError(kind) from error
