"""Open a source distribution, whose sources are checked and whose binaries are test data."""

import lzma
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path

from packaging.utils import canonicalize_name

from builddoctor.artifacts import archive
from builddoctor.artifacts.defects import DefectError, FileType, Flaw, identify
from builddoctor.artifacts.model import Artifact, Kind, Member, Metadata
from builddoctor.artifacts.storage import OnDisk
from builddoctor.cxx.filenames import is_source
from builddoctor.model import limits


def open_sdist(path: Path, label: str, scratch: Path) -> Artifact:
    """Open an sdist. A tar file has no index, so it is unpacked into `scratch`."""
    stem = path.name.removesuffix(path.suffix).removesuffix(".tar")
    name, _, version = stem.rpartition("-")
    metadata = Metadata(canonicalize_name(name or stem), version if name else "")
    sdist = Artifact(label, path, Kind.SDIST, metadata=metadata)
    try:
        if path.suffix == ".zip":
            archive.list_members(sdist)
            if sdist.members and all(name.endswith(".whl") for name in sdist.members):
                raise DefectError(Flaw.ZIPPED_ARTIFACT)
        else:
            _unpack(sdist, Path(tempfile.mkdtemp(dir=scratch)))
    except DefectError as error:
        sdist.members.clear()
        sdist.defects[:] = [error.defect]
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
                if source is None or (entry.size > limits.TEXT_BYTES and not is_source(entry.name)):
                    continue
                target = directory / str(number)  # so that no name can escape
                with target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                name = entry.name.removeprefix("./")
                sdist.members[name] = Member(name, OnDisk(str(target), entry.size), entry.mode)
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
        with sdist.path.open("rb") as file:
            kind = identify(file.read(512))
        if kind is None or kind is FileType.GZIP:
            raise DefectError(Flaw.CORRUPT_TAR, str(error)) from error
        raise DefectError(kind) from error
