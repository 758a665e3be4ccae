"""Open a source distribution, whose sources are checked and whose binaries are test data."""

from __future__ import annotations

import lzma
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path

from packaging.utils import canonicalize_name

from builddoctor.artifacts import archive
from builddoctor.artifacts.identify import describe
from builddoctor.artifacts.model import Artifact, Defect, Kind, Member, Metadata
from builddoctor.artifacts.storage import OnDisk
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError


def open_sdist(path: Path, label: str, scratch: Path) -> Artifact:
    """A tar file has no index, so it is unpacked into `scratch`."""
    stem = path.name.removesuffix(path.suffix).removesuffix(".tar")
    name, _, version = stem.rpartition("-")
    metadata = Metadata(canonicalize_name(name or stem), version if name else "")
    sdist = Artifact(label, path, Kind.SDIST, metadata=metadata)
    try:
        if path.suffix == ".zip":
            archive.list_members(sdist)
            if sdist.members and all(name.endswith(".whl") for name in sdist.members):
                raise DamagedError("the file is a zip of wheels, such as a CI artifact: unzip it")
        else:
            _unpack(sdist, Path(tempfile.mkdtemp(dir=scratch)))
    except DamagedError as error:
        sdist.members.clear()
        sdist.defects[:] = [Defect("unreadable", str(error))]
    return sdist


def _unpack(sdist: Artifact, directory: Path) -> None:
    total, stored = 0, sdist.path.stat().st_size
    most = min(limits.INFLATED_BYTES, limits.INFLATION_RATIO * stored)
    try:
        with tarfile.open(sdist.path, "r|*") as tar:
            for number, entry in enumerate(tar):
                total += entry.size
                limits.require_within(number, limits.MEMBERS, "members")
                limits.require_within(
                    total, max(most, limits.INFLATION_RATIO_FROM_BYTES), "inflated bytes"
                )
                source = tar.extractfile(entry) if entry.isfile() else None
                if source is None or entry.size > limits.TEXT_BYTES:
                    continue
                target = directory / str(number)  # so that no name can escape
                with target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                name = entry.name.removeprefix("./")
                sdist.members[name] = Member(name, OnDisk(str(target), entry.size), entry.mode)
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
        with sdist.path.open("rb") as file:
            what = describe(file.read(512))
        if what is None or "gzip" in what:
            what = f"a truncated or corrupt tar archive ({error})"
        raise DamagedError(f"the file is {what}") from error
