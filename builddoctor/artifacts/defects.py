"""What can be wrong with an archive or its metadata. `rules/wheel/` words each kind."""

import enum
from typing import NamedTuple

from builddoctor.model.errors import DamagedError


class Flaw(enum.StrEnum):
    """The kinds of defect."""

    # The archive as a whole.
    TRUNCATED_ZIP = enum.auto()
    NOT_ZIP = enum.auto()
    OVERLAPPING = enum.auto()
    EMPTY_ZIP = enum.auto()
    ZIP_OF_WHEELS = enum.auto()
    ZIPPED_ARTIFACT = enum.auto()
    CORRUPT_TAR = enum.auto()
    RARE_COMPRESSION = enum.auto()
    # Members that are unsafe to install.
    ESCAPING = enum.auto()
    CONTROL_CHARACTERS = enum.auto()
    DUPLICATE = enum.auto()
    SYMLINK = enum.auto()
    # The file name and the .dist-info directory.
    FILE_NAME = enum.auto()
    FILE_VERSION = enum.auto()
    NO_DIST_INFO = enum.auto()
    SEVERAL_DIST_INFOS = enum.auto()
    MISNAMED_DIST_INFO = enum.auto()
    METADATA_MISSING = enum.auto()
    WHEEL_VERSION = enum.auto()
    OTHER_TAGS = enum.auto()
    OTHER_NAME = enum.auto()
    OTHER_VERSION = enum.auto()
    OTHER_LOCAL_VERSION = enum.auto()
    BAD_REQUIREMENT = enum.auto()
    STRAY_DATA = enum.auto()
    RECORD_MISSING = enum.auto()
    RECORD_ENCODING = enum.auto()
    RECORD_FIELDS = enum.auto()
    RECORD_SYNTAX = enum.auto()
    # One member that cannot be extracted.
    OVERLONG = enum.auto()
    SHORT = enum.auto()
    BAD_CRC = enum.auto()
    ENCRYPTED = enum.auto()
    UNKNOWN_METHOD = enum.auto()
    BAD_OFFSET = enum.auto()
    NO_LOCAL_HEADER = enum.auto()
    OTHER_LOCAL_NAME = enum.auto()
    CUT_OFF = enum.auto()
    CORRUPT_STREAM = enum.auto()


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
