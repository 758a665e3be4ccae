"""Mach-O files to facts, slice by slice."""

from collections.abc import Iterator

from macholib import mach_o

from builddoctor.binaries.facts import Binary, Format, Names, Need, SignatureFault, python_modules
from builddoctor.binaries.macho import signature, symbol_tables
from builddoctor.binaries.macho.load_commands import LOADS, OPTIONAL_LOADS, Slice, slices
from builddoctor.binaries.numpy_abi import old_numpy_use
from builddoctor.binaries.reader import BoundedReader

OS_NAMES = {1: "macos", 2: "ios", 6: "catalyst", 7: "ios-simulator"}


def parse(file: BoundedReader) -> tuple[Binary, ...]:
    return tuple(map(_facts, slices(file)))


def all_definitions(file: BoundedReader, arch: str) -> Iterator[str]:
    for piece in slices(file):
        if piece.arch == arch:
            yield from symbol_tables.definitions(_table(piece), exported_only=False)


def _facts(piece: Slice) -> Binary:
    for segment in (command.fields for command in piece.segments):
        piece.image.require(segment.fileoff, segment.filesize, "a segment")
    needs = tuple(
        Need(x.path, x.kind in OPTIONAL_LOADS, reexported=x.kind == mach_o.LC_REEXPORT_DYLIB)
        for x in piece.all_of(*LOADS, *OPTIONAL_LOADS)
    )
    exported, forwarders = _exports(piece, needs)
    exports = Names(exported)
    two_level = bool(piece.flags & mach_o.MH_TWOLEVEL)
    os_name, minimum_os, sdk = _target(piece)
    imports = symbol_tables.imports(_externals(piece), needs, two_level)
    return Binary(
        format=Format.MACHO,
        arch=piece.arch,
        bits=piece.bits,
        executable=piece.kind == mach_o.MH_EXECUTE,
        own_name=next((command.path for command in piece.all_of(mach_o.LC_ID_DYLIB)), None),
        needs=needs,
        rpath=tuple(command.path for command in piece.all_of(mach_o.LC_RPATH)),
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


def _table(piece: Slice) -> symbol_tables.Table:
    found = piece.fields_of(mach_o.LC_SYMTAB)
    place = (found.symoff, found.nsyms, found.stroff, found.strsize) if found else (0, 0, 0, 0)
    return symbol_tables.Table(piece.image, piece.bits, *map(int, place))


def _externals(piece: Slice) -> symbol_tables.Table:
    """Its symbols but the local ones, which come first and are most of an unstripped file's."""
    found = piece.fields_of(mach_o.LC_DYSYMTAB)
    return _table(piece).after(found.nlocalsym if found and not found.ilocalsym else 0)


def _constants(piece: Slice) -> BoundedReader | None:
    """All of the first segment that follows the code: C's strings, and Rust's."""
    for command in piece.segments:
        for code in (x for x in command.sections() if x.sectname.rstrip(b"\0") == b"__text"):
            start = code.offset + code.size
            size = command.fields.fileoff + command.fields.filesize - start
            return piece.image.part(start, size, "a segment") if size > 0 else None
    return None


def _exports(piece: Slice, needs: tuple[Need, ...]) -> tuple[list[str], dict[str, tuple[str, str]]]:
    if found := piece.fields_of(mach_o.LC_DYLD_EXPORTS_TRIE):
        offset, size = found.dataoff, found.datasize
    elif found := piece.fields_of(mach_o.LC_DYLD_INFO, mach_o.LC_DYLD_INFO_ONLY):
        offset, size = found.export_off, found.export_size
    else:  # built for Mac OS X 10.5 or older
        return list(symbol_tables.definitions(_table(piece), exported_only=True)), {}
    return symbol_tables.walk_exports(piece.image.read(offset, size, "the export trie"), needs)


def _target(piece: Slice) -> tuple[str | None, tuple[int, int] | None, tuple[int, int] | None]:
    # A zippered library is for macOS and for Catalyst.
    builds = [command.fields for command in piece.all_of(mach_o.LC_BUILD_VERSION)]
    if build := min(builds, key=lambda item: item.platform, default=None):
        return OS_NAMES.get(build.platform, "other"), _release(build.minos), _release(build.sdk)
    ios = "ios" if piece.arch.startswith(("aarch64", "arm")) else "ios-simulator"
    for name, kind in (
        ("macos", mach_o.LC_VERSION_MIN_MACOSX),
        (ios, mach_o.LC_VERSION_MIN_IPHONEOS),
    ):
        if old := piece.fields_of(kind):
            return name, _release(old.version), _release(old.sdk)
    return None, None, None


def _release(packed: int) -> tuple[int, int]:
    return packed >> 16, packed >> 8 & 0xFF


def _signature_fault(piece: Slice) -> SignatureFault | None:
    found = piece.fields_of(mach_o.LC_CODE_SIGNATURE)
    if found is None:
        return SignatureFault("absent")
    return signature.find_fault(piece.image, found.dataoff, found.datasize)
