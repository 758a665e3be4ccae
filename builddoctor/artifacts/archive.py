"""List a zip archive's members, and notice those that cannot be extracted safely."""

import stat
import struct
import zipfile
from collections import Counter
from collections.abc import Iterable

from builddoctor.artifacts.defects import Defect, DefectError, Flaw, identify
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.artifacts.storage import METHOD_NAMES, InZip
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

ABSOLUTE = lazy("/|[A-Za-z]:")
CONTROL = lazy(r"[\x00-\x1f\x7f]")
END_RECORDS_BYTES = (64 << 10) + 128


def list_members(artifact: Artifact) -> None:
    """Fill `artifact.members`. Raises DefectError if it is no zip archive."""
    entries = [entry for entry in _entries(artifact) if not entry.filename.endswith("/")]
    _require_bounded(entries, artifact.path.stat().st_size)
    path = str(artifact.path)
    for entry in entries:
        place = entry.orig_filename, entry.header_offset, entry.compress_size
        stored = InZip(
            path, entry.file_size, *place, entry.compress_type, entry.flag_bits, entry.CRC
        )
        name = entry.orig_filename.replace("\\", "/")
        artifact.members[name] = Member(name, stored, entry.external_attr >> 16)
    _note_unsafe(artifact, entries)


def stays_inside(name: str) -> bool:
    return not ABSOLUTE.match(name) and ".." not in name.replace("\\", "/").split("/")


def _entries(artifact: Artifact) -> list[zipfile.ZipInfo]:
    with artifact.path.open("rb") as file:
        head = file.read(512)
        file.seek(max(0, file.seek(0, 2) - END_RECORDS_BYTES))
        _require_short_directory(file.read())
        try:
            with zipfile.ZipFile(file) as archive:
                return archive.infolist()
        except (
            zipfile.BadZipFile,
            ValueError,
            NotImplementedError,
            OSError,
            OverflowError,
        ) as error:
            if head.startswith(b"PK"):
                raise DefectError(Flaw.TRUNCATED_ZIP) from error
            raise DefectError(identify(head) or Flaw.NOT_ZIP) from error


def _require_short_directory(tail: bytes) -> None:
    """Refuse too many members, before zipfile has built them all in memory."""
    for magic, layout in ((b"PK\6\6", "<32xQQ"), (b"PK\5\6", "<10xHI")):
        at = tail.rfind(magic)
        is_zip64 = magic == b"PK\6\6"
        if is_zip64 and tail[at + 56 : at + 60] != b"PK\6\7":
            continue
        if 0 <= at <= len(tail) - struct.calcsize(layout):
            count, size = struct.unpack_from(layout, tail, at)
            limits.require_within(count, limits.MEMBERS, "members")
            if is_zip64 or (size != 0xFFFFFFFF and tail[at + 20 :] == b"\0\0"):
                limits.require_within(size, limits.DIRECTORY_BYTES, "bytes in the list of members")
            return


def _require_bounded(entries: list[zipfile.ZipInfo], archive_bytes: int) -> None:
    limits.require_within(len(entries), limits.MEMBERS, "members")
    total = sum(entry.file_size for entry in entries)
    limits.require_within(total, limits.INFLATED_BYTES, "inflated bytes")
    if total > limits.INFLATION_RATIO_FROM_BYTES:
        ratio = total // archive_bytes
        limits.require_within(ratio, limits.INFLATION_RATIO, "inflated bytes per stored byte")
    if sum(entry.compress_size for entry in entries) > 2 * archive_bytes:
        raise DefectError(Flaw.OVERLAPPING)


def _note_unsafe(artifact: Artifact, entries: list[zipfile.ZipInfo]) -> None:
    def note(flaw: Flaw, names: Iterable[str], *values: str) -> None:
        if found := tuple(names):
            artifact.defects.append(Defect(flaw, values, found))

    members = artifact.members
    note(Flaw.ESCAPING, (name for name in members if not stays_inside(name)))
    note(Flaw.CONTROL_CHARACTERS, filter(CONTROL.search, members))
    if len(members) < len(entries):
        counts = Counter(entry.orig_filename.replace("\\", "/") for entry in entries)
        note(Flaw.DUPLICATE, (name for name, times in counts.items() if times > 1))
    note(Flaw.SYMLINK, (name for name, member in members.items() if stat.S_ISLNK(member.mode)))
    for method in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        packed = (entry.filename for entry in entries if entry.compress_type == method)
        note(Flaw.RARE_COMPRESSION, packed, METHOD_NAMES[method])
