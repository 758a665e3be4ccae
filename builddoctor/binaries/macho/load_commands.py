"""A Mach-O file's slices, and what their load commands say. The layouts are macholib's."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from macholib import mach_o
from macholib.ptypes import sizeof

from builddoctor.binaries.magic import FAT_MACHO_MAGICS, THIN_MACHO_MAGICS
from builddoctor.binaries.reader import BoundedReader
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

ARCHS = {0x7: "i686", 0x1000007: "x86_64", 0xC: "armv7l", 0x100000C: "aarch64"}
LOADS = (mach_o.LC_LOAD_DYLIB, mach_o.LC_REEXPORT_DYLIB, mach_o.LC_LOAD_UPWARD_DYLIB)
OPTIONAL_LOADS = (mach_o.LC_LOAD_WEAK_DYLIB, mach_o.LC_LAZY_LOAD_DYLIB)
SECTION_LAYOUTS = {mach_o.LC_SEGMENT: mach_o.section, mach_o.LC_SEGMENT_64: mach_o.section_64}
# Each command begins with its kind and its size.
HEAD_BYTES = 8
CORRUPT = "its load commands are corrupt"


def _unpack(layout: Any, data: bytes, at: int) -> Any:
    if at + sizeof(layout) > len(data):
        raise DamagedError(CORRUPT)
    return layout.from_str(data[at : at + sizeof(layout)], _endian_="<")


class LoadCommand(NamedTuple):
    kind: int
    data: bytes

    @property
    def fields(self) -> Any:
        return _unpack(mach_o.LC_REGISTRY[self.kind], self.data, HEAD_BYTES)

    @property
    def path_offset(self) -> int:
        """For a library or a search path."""
        offset = int(_unpack(mach_o.lc_str, self.data, HEAD_BYTES))
        if not HEAD_BYTES < offset < len(self.data):
            raise DamagedError(CORRUPT)
        return offset

    @property
    def path(self) -> str:
        try:
            return self.data[self.path_offset :].partition(b"\0")[0].decode()
        except UnicodeDecodeError as error:
            raise DamagedError("a path in its load commands is not UTF-8") from error

    def sections(self) -> Iterator[Any]:
        segment, layout = self.fields, SECTION_LAYOUTS[self.kind]
        start = HEAD_BYTES + sizeof(segment)
        for index in range(segment.nsects):
            yield _unpack(layout, self.data, start + index * sizeof(layout))


class Slice:
    """One architecture's image."""

    def __init__(self, image: BoundedReader) -> None:
        self.image = image
        header = image.unpack("<7I", 0, "its header")
        magic, cpu, _, self.kind, self._count, self.commands_size, self.flags = header
        self.bits = 64 if magic & 1 else 32
        self.commands_offset = 32 if self.bits == 64 else 28
        self.arch = ARCHS.get(cpu, f"CPU type {cpu:#x}")

    @cached_property
    def commands(self) -> list[LoadCommand]:
        what = "its load commands"
        self.image.require(self.commands_offset, HEAD_BYTES * self._count, what)
        limits.require_within(self._count, limits.HEADER_ENTRIES, "load commands")
        data, found, at = self.image.read(self.commands_offset, self.commands_size, what), [], 0
        for _ in range(self._count):
            head = _unpack(mach_o.load_command, data, at)
            if head.cmdsize < HEAD_BYTES or at + head.cmdsize > len(data):
                raise DamagedError(CORRUPT)
            found.append(LoadCommand(int(head.cmd), data[at : at + head.cmdsize]))
            at += head.cmdsize
        return found

    def all_of(self, *kinds: int) -> list[LoadCommand]:
        return [command for command in self.commands if command.kind in kinds]

    def fields_of(self, *kinds: int) -> Any:
        """Those of its first command of these kinds, or None."""
        return next((command.fields for command in self.all_of(*kinds)), None)

    @property
    def segments(self) -> list[LoadCommand]:
        return self.all_of(*SECTION_LAYOUTS)


def images(file: BoundedReader) -> list[BoundedReader]:
    magic = file.peek(0, 4)
    if magic not in FAT_MACHO_MAGICS:
        return [file]
    (count,) = file.unpack(">I", 4, "its universal header")
    layout = ">8xII4x" if magic == FAT_MACHO_MAGICS[0] else ">8xQQ8x"
    rows = file.table(layout, 8, count, "its universal header")
    return [file.part(offset, size, "one of its slices") for offset, size in rows]


def slices(file: BoundedReader) -> Iterator[Slice]:
    for image in images(file):
        # Others are static archives, objects, debug companions or PowerPC code.
        if image.peek(0, 4) in THIN_MACHO_MAGICS:
            (kind,) = image.unpack("<I", 12, "its header")
            if kind in (mach_o.MH_EXECUTE, mach_o.MH_DYLIB, mach_o.MH_BUNDLE):
                yield Slice(image)
