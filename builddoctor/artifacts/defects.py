"""What can be wrong with an archive or its metadata. `rules/wheel/` words each kind."""

import enum
from typing import NamedTuple

from builddoctor.model.errors import DamagedError

Flaw = enum.Enum(
    "Flaw",
    # The archive as a whole, and members that are unsafe to install.
    "TRUNCATED_ZIP NOT_ZIP OVERLAPPING EMPTY_ZIP ZIP_OF_WHEELS CORRUPT_TAR "
    "RARE_COMPRESSION ESCAPING CONTROL_CHARACTERS DUPLICATE SYMLINK "
    # The file name and the .dist-info directory.
    "FILE_NAME FILE_VERSION NO_DIST_INFO SEVERAL_DIST_INFOS MISNAMED_DIST_INFO METADATA_MISSING "
    "WHEEL_VERSION OTHER_TAGS OTHER_NAME OTHER_VERSION OTHER_LOCAL_VERSION BAD_REQUIREMENT "
    "STRAY_DATA RECORD_MISSING RECORD_ENCODING RECORD_FIELDS RECORD_SYNTAX "
    # One member that cannot be extracted.
    "OVERLONG SHORT BAD_CRC ENCRYPTED UNKNOWN_METHOD BAD_OFFSET NO_LOCAL_HEADER OTHER_LOCAL_NAME "
    "CUT_OFF CORRUPT_STREAM",
)


class FileType(enum.Enum):
    """What a file is instead of what its name promises, by how it starts in lower case."""

    EMPTY = ()
    LFS_POINTER = (b"version https://git-lfs",)
    HTML = (b"<!doctype html", b"<html")
    XML = (b"<?xml",)
    JSON = (b'{"',)
    GZIP = (b"\x1f\x8b",)
    STATIC_LIBRARY = (b"!<arch>",)
    RPM = (b"\xed\xab\xee\xdb",)


# Installers accept these: pip goes by the file name, and indexes of nightly and GPU builds rename
# files to add or drop a local version.
TOLERATED = (Flaw.RARE_COMPRESSION, Flaw.OTHER_TAGS, Flaw.OTHER_LOCAL_VERSION)


class Defect(NamedTuple):
    """One thing that is wrong, with the values that describe it and the members that show it."""

    flaw: Flaw | FileType
    values: tuple[object, ...] = ()
    members: tuple[str, ...] = ()

    @property
    def prevents_installation(self) -> bool:
        return self.flaw not in TOLERATED


class DefectError(DamagedError):
    """A defect that stops the reading."""

    def __init__(self, flaw: Flaw | FileType, *values: object) -> None:
        super().__init__(flaw, *values)
        self.defect = Defect(flaw, values)


def identify(head: bytes) -> FileType | None:
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    matches = (kind for kind in FileType if start.startswith(kind.value))
    return next(matches, None) if head else FileType.EMPTY
