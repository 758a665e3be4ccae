"""Mach-O files to facts, slice by slice.

lief is given only the load commands: with the whole file it needs three times the file's size.
"""

import io
from collections.abc import Iterator
from typing import Any

import lief

from builddoctor.binaries.facts import Binary, Format, Names, Need, SignatureFault, python_modules
from builddoctor.binaries.macho import signature, symbol_tables
from builddoctor.binaries.magic import FAT_MACHO_MAGICS, THIN_MACHO_MAGICS
from builddoctor.binaries.numpy_abi import old_numpy_use
from builddoctor.binaries.reader import BoundedReader, decode_name
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

lief.logging.disable()

ARCHS = {0x7: "i686", 0x1000007: "x86_64", 0xC: "armv7l", 0x100000C: "aarch64"}
MH_EXECUTE, MH_DYLIB, MH_BUNDLE = 2, 6, 8
MH_TWOLEVEL = 0x80
OS_NAMES = {1: "macos", 2: "ios", 6: "catalyst", 7: "ios-simulator"}
Command = lief.MachO.LoadCommand.TYPE
LOADS = (Command.LOAD_DYLIB, Command.REEXPORT_DYLIB, Command.LOAD_UPWARD_DYLIB)
OPTIONAL_LOADS = (Command.LOAD_WEAK_DYLIB, Command.LAZY_LOAD_DYLIB)


class Slice:
    """One architecture's image. lief's objects die with `_root`, so it is kept."""

    def __init__(self, image: BoundedReader) -> None:
        self.image = image
        magic, cpu, _, self.kind, count, size, self.flags = image.unpack("<7I", 0, "its header")
        self.bits = 64 if magic & 1 else 32
        self.arch = ARCHS.get(cpu, f"CPU type {cpu:#x}")
        image.require(28, max(size, 8 * count), "its load commands")
        limits.require_within(count, limits.HEADER_ENTRIES, "load commands")
        commands = image.peek(0, 32 + size)
        self._root = lief.MachO.parse(io.BytesIO(commands), lief.MachO.ParserConfig.quick)
        self.parsed: Any = self._root.at(0) if self._root and self._root.size else None
        if self.parsed is None or len(self.parsed.commands) < count:
            raise DamagedError("its load commands are corrupt")

    @property
    def table(self) -> symbol_tables.Table:
        found = self.parsed.symbol_command
        if found is None:
            return symbol_tables.Table(self.image, self.bits, 0, 0, 0, 0)
        symbols = found.symbol_offset, found.numberof_symbols
        return symbol_tables.Table(
            self.image, self.bits, *symbols, found.strings_offset, found.strings_size
        )


def parse(file: BoundedReader) -> tuple[Binary, ...]:
    try:
        return tuple(map(_facts, slices(file)))
    except UnicodeDecodeError as error:
        raise DamagedError("a path in its load commands is not UTF-8") from error


def all_definitions(file: BoundedReader, arch: str) -> Iterator[str]:
    for piece in slices(file):
        if piece.arch == arch:
            yield from symbol_tables.definitions(piece.table, exported_only=False)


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
            if kind in (MH_EXECUTE, MH_DYLIB, MH_BUNDLE):
                yield Slice(image)


def _facts(piece: Slice) -> Binary:
    parsed = piece.parsed
    for segment in parsed.segments:
        piece.image.require(segment.file_offset, segment.file_size, "a segment")
    needs = tuple(
        Need(
            decode_name(library.name),
            optional=library.command in OPTIONAL_LOADS,
            reexported=library.command == Command.REEXPORT_DYLIB,
        )
        for library in parsed.libraries
        if library.command in (*LOADS, *OPTIONAL_LOADS)
    )
    names = [library.name for library in parsed.libraries if library.command == Command.ID_DYLIB]
    exported, forwarders = _exports(piece, needs)
    exports = Names(exported)
    two_level = bool(piece.flags & MH_TWOLEVEL)
    os_name, minimum_os, sdk = _target(parsed, piece.arch)
    imports = symbol_tables.imports(piece.table, needs, two_level)
    return Binary(
        format=Format.MACHO,
        arch=piece.arch,
        bits=piece.bits,
        executable=piece.kind == MH_EXECUTE,
        own_name=decode_name(names[0]) if names else None,
        needs=needs,
        rpath=tuple(decode_name(entry.path) for entry in parsed.rpaths),
        imports=imports,
        old_numpy=old_numpy_use(_constants(piece), imports),
        exports=exports,
        forwarders=forwarders,
        python_modules=python_modules(exports),
        os_name=os_name,
        minimum_os=minimum_os,
        sdk=sdk,
        flat_namespace=not two_level,
        signature_fault=_signature_fault(piece) if piece.arch == "aarch64" else None,
    )


def _constants(piece: Slice) -> BoundedReader | None:
    """All of the first segment that follows the code: C's strings, and Rust's."""
    segment = piece.parsed.get_segment("__TEXT")
    code = segment and segment.get_section("__text")
    start = code.offset + code.size if code else 0
    size = segment.file_offset + segment.file_size - start if code else 0
    return piece.image.part(start, size, "a segment") if size > 0 else None


def _exports(piece: Slice, needs: tuple[Need, ...]) -> tuple[list[str], dict[str, tuple[str, str]]]:
    if command := piece.parsed.dyld_exports_trie:
        offset, size = command.data_offset, command.data_size
    elif command := piece.parsed.dyld_info:
        offset, size = command.export_info
    else:  # built for Mac OS X 10.5 or older
        return list(symbol_tables.definitions(piece.table, exported_only=True)), {}
    return symbol_tables.walk_exports(piece.image.read(offset, size, "the export trie"), needs)


def _target(
    parsed: Any, arch: str
) -> tuple[str | None, tuple[int, int] | None, tuple[int, int] | None]:
    # A zippered library is for macOS and for Catalyst.
    builds = [item for item in parsed.commands if item.command == Command.BUILD_VERSION]
    if build := min(builds, key=lambda item: _number(item.platform), default=None):
        name, minimum, sdk = OS_NAMES.get(_number(build.platform), "other"), build.minos, build.sdk
    elif old := parsed.version_min:
        ios = "ios" if arch.startswith(("aarch64", "arm")) else "ios-simulator"
        name = "macos" if old.command == Command.VERSION_MIN_MACOSX else ios
        minimum, sdk = old.version, old.sdk
    else:
        return None, None, None
    return name, (minimum[0], minimum[1]), (sdk[0], sdk[1])


def _number(value: Any) -> int:
    """lief gives a plain number for a value that its enumeration lacks."""
    return int(getattr(value, "value", value))


def _signature_fault(piece: Slice) -> SignatureFault | None:
    command = piece.parsed.code_signature
    if command is None:
        return SignatureFault("absent")
    return signature.find_fault(piece.image, command.data_offset, command.data_size)
