"""List a zip archive's members, and notice those that cannot be extracted safely."""

from __future__ import annotations

import stat
import struct
import zipfile
from collections import Counter

from builddoctor.artifacts.identify import describe
from builddoctor.artifacts.model import Artifact, Defect, Member
from builddoctor.artifacts.storage import METHOD_NAMES, InZip
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError
from builddoctor.model.lazy_regex import lazy

ESCAPING = lazy(r"^[/\\]|^[A-Za-z]:|(?:^|[/\\])\.\.(?:[/\\]|$)")
CONTROL = lazy(r"[\x00-\x1f\x7f]")
END_RECORDS_BYTES = (64 << 10) + 128


def list_members(artifact: Artifact) -> None:
    """Fill `artifact.members`. Raises DamagedError if it is no zip archive."""
    entries = [entry for entry in _entries(artifact) if not entry.filename.endswith("/")]
    _require_bounded(entries, artifact.path.stat().st_size)
    path = str(artifact.path)
    for entry in entries:
        stored = InZip(
            path,
            entry.file_size,
            entry.orig_filename,
            entry.header_offset,
            entry.compress_size,
            entry.compress_type,
            entry.flag_bits,
            entry.CRC,
        )
        name = entry.orig_filename.replace("\\", "/")
        artifact.members[name] = Member(name, stored, entry.external_attr >> 16)
    _note_unsafe(artifact, entries)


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
                raise DamagedError(
                    "the zip archive is truncated or its central directory is corrupt, "
                    "as after an interrupted download or copy"
                ) from error
            raise DamagedError(f"the file is {describe(head) or 'not a zip archive'}") from error


def _require_short_directory(tail: bytes) -> None:
    """zipfile would build every entry in memory before they could be counted."""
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
        raise DamagedError("its members overlap or claim more bytes than the archive has")


def _note_unsafe(artifact: Artifact, entries: list[zipfile.ZipInfo]) -> None:
    def note(topic: str, message: str, names: list[str], *, fatal: bool = True) -> None:
        if names:
            artifact.defects.append(Defect(topic, message, tuple(names), fatal))

    members = artifact.members
    escaping = [name for name in members if ESCAPING.search(name)]
    note("unsafe", "a member's path escapes the installation directory", escaping)
    note(
        "unsafe", "a member's name holds control characters", list(filter(CONTROL.search, members))
    )
    if len(members) < len(entries):
        counts = Counter(entry.orig_filename.replace("\\", "/") for entry in entries)
        repeated = [name for name, times in counts.items() if times > 1]
        note("unsafe", "a duplicate member: the archive holds the same name twice", repeated)
    links = [name for name, member in members.items() if stat.S_ISLNK(member.mode)]
    note("unsafe", "a symlink member installs as a text file that holds its target's name", links)
    for method in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        packed = [entry.filename for entry in entries if entry.compress_type == method]
        message = f"members are compressed with {METHOD_NAMES[method]}, which PyPI rejects"
        note("unreadable", message, packed, fatal=False)
