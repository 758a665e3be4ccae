"""PE files to facts."""

import itertools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.binaries.facts import Binary, Format, Imports, Names, Need, python_modules
from builddoctor.binaries.gpu.formats import code_in
from builddoctor.binaries.numpy_abi import old_numpy_use
from builddoctor.binaries.reader import BoundedReader, StringTable, decode_name
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

ARCHS = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64", 0x1C4: "armv7l"}
IMAGE_FILE_DLL, PE32_PLUS = 0x2000, 0x20B
EXPORTS, IMPORTS, LOAD_CONFIGURATION, DELAY_IMPORTS, CLR = 0, 1, 10, 13, 14
SYMBOL_BYTES = 18
# An import descriptor's fields: its lookup table, its name and its address table.
DESCRIPTORS = {IMPORTS: "<I8xII", DELAY_IMPORTS: "<4xI4xII12x"}


class PeSection(NamedTuple):
    name: bytes
    virtual_size: int
    address: int
    size: int
    offset: int


class Layout:
    """Where the headers say that things are."""

    def __init__(self, file: BoundedReader, start: int) -> None:
        self.file, self._rows_read = file, 0
        fields = file.unpack("<HH4xIIHHH", start + 4, "its PE header")
        self.machine, count, self.symbols_at, self.symbols, optional, self.flags, magic = fields
        self.bits = 64 if magic == PE32_PLUS else 32
        directories = start + 24 + (112 if self.bits == 64 else 96)
        sections_at = start + 24 + optional
        present = min(16, max(0, sections_at - directories) // 8)
        listed = list(file.table("<II", directories, present, "its data directories"))
        self.directories = {index: address for index, (address, _) in enumerate(listed) if address}
        self.export_bytes = listed[EXPORTS][1] if listed else 0
        rows = file.table("<8sIIII16x", sections_at, count, "its section table")
        self.sections = [PeSection(*row) for row in rows]
        for section in self.sections:
            if section.size:
                file.require(section.offset, section.size, "a section")

    def offset(self, address: int, what: str) -> int:
        for section in self.sections:
            if 0 <= address - section.address < section.size:
                return section.offset + address - section.address
        raise DamagedError(f"{what} lies outside every section")

    def strings(self, addresses: list[int]) -> list[str]:
        """Linkers write names one after another, so one read takes them all."""
        if not addresses:
            return []
        first, last = (self.offset(at, "a name") for at in (min(addresses), max(addresses)))
        if last - first != max(addresses) - min(addresses):  # in different sections
            return [name for at in addresses for name in self.strings([at])]
        end = self.file.find(b"\0", last) or last
        table, shift = (
            StringTable(self.file.read(first, end + 1 - first, "its names")),
            min(addresses),
        )
        return table.many([at - shift for at in addresses])

    def contents(self, name: str) -> BoundedReader | None:
        for section in self.sections:
            if section.name == name.encode()[:8] and section.size:
                return self.file.part(section.offset, section.size, "a section")
        return None

    def rows(self, layout: str, address: int, what: str) -> Iterator[tuple[int, ...]]:
        """A table that ends where its reader stops."""
        start, size = self.offset(address, what), struct.calcsize(layout)
        for index in itertools.count():
            self._rows_read += 1
            limits.require_within(self._rows_read, limits.TABLE_ENTRIES, f"entries in {what}")
            yield self.file.unpack(layout, start + index * size, what)


def parse(file: BoundedReader) -> tuple[Binary, ...]:
    layout = _layout(file)
    if layout is None:
        return ()
    libraries = [*_imports(layout, IMPORTS), *_imports(layout, DELAY_IMPORTS)]
    names, forwarders = _exports(layout)
    exports = Names(names)
    imports = tuple(Imports(need.name, None, symbols) for need, symbols in libraries)
    binary = Binary(
        format=Format.PE,
        arch=ARCHS.get(layout.machine, f"machine {layout.machine:#x}"),
        bits=layout.bits,
        executable=not layout.flags & IMAGE_FILE_DLL,
        needs=tuple(need for need, _ in libraries),
        imports=imports,
        exports=exports,
        forwarders=forwarders,
        python_modules=python_modules(exports),
        gpu_units=code_in(layout.contents),
        old_numpy=old_numpy_use(layout.contents(".rdata"), imports),
        managed=CLR in layout.directories,
        dependent_load_flags=_dependent_load_flags(layout),
    )
    return (binary,)


def _dependent_load_flags(layout: Layout) -> int:
    address, what = layout.directories.get(LOAD_CONFIGURATION, 0), "its load configuration"
    # A packer may leave it in a section that is filled only at run time.
    if not any(address and 0 <= address - x.address < x.size for x in layout.sections):
        return 0
    start, field = layout.offset(address, what), 78 if layout.bits == 64 else 54
    (size,) = layout.file.unpack("<I", start, what)
    return int(layout.file.unpack("<H", start + field, what)[0]) if size > field else 0


def all_definitions(file: BoundedReader, arch: str) -> Iterator[str]:
    """The names in its COFF symbol table, which MinGW keeps and MSVC does not."""
    layout = _layout(file)
    if layout is None or not layout.symbols_at:
        return
    strings_at = layout.symbols_at + SYMBOL_BYTES * layout.symbols
    (size,) = file.unpack("<I", strings_at, "the string table")
    strings = StringTable(file.read(strings_at, size, "the string table"))
    auxiliary = 0
    rows = file.table("<8s4xh3xB", layout.symbols_at, layout.symbols, "the symbol table")
    for name, section, following in rows:
        if auxiliary:
            auxiliary -= 1
            continue
        auxiliary = following
        if section > 0 and name.startswith(bytes(4)):
            yield strings[int.from_bytes(name[4:], "little")]
        elif section > 0:
            yield decode_name(name.rstrip(b"\0"))


def _layout(file: BoundedReader) -> Layout | None:
    """Its headers, or None for another kind of file that starts with MZ."""
    start = int.from_bytes(file.peek(0x3C, 4), "little")
    return Layout(file, start) if file.peek(start, 4) == b"PE\0\0" else None


def _imports(layout: Layout, directory: int) -> Iterator[tuple[Need, Names]]:
    if directory not in layout.directories:
        return
    what, by_ordinal = "its import table", 1 << layout.bits - 1
    for row in layout.rows(DESCRIPTORS[directory], layout.directories[directory], what):
        lookups, name, addresses = row if directory == IMPORTS else (row[2], *row[:2])
        if not (name and addresses):
            return
        # Some linkers leave out the lookup table, which the address table copies until loading.
        rows = layout.rows("<Q" if layout.bits == 64 else "<I", lookups or addresses, what)
        entries = list(itertools.takewhile(bool, (entry for (entry,) in rows)))
        ordinals = [f"#{entry & 0xFFFF}" for entry in entries if entry & by_ordinal]
        # A name follows two bytes of hint.
        symbols = layout.strings([entry + 2 for entry in entries if not entry & by_ordinal])
        (library,) = layout.strings([name])
        yield Need(library, optional=directory == DELAY_IMPORTS), Names([*symbols, *ordinals])


def _exports(layout: Layout) -> tuple[list[str], dict[str, tuple[str, str]]]:
    if EXPORTS not in layout.directories:
        return [], {}
    start, what = layout.directories[EXPORTS], "its export table"
    end = start + layout.export_bytes
    base, count, named, *tables = layout.file.unpack("<16x6I", layout.offset(start, what), what)

    def column(code: str, address: int, length: int) -> list[int]:
        at = layout.offset(address, what) if length else 0
        return [value for (value,) in layout.file.table(f"<{code}", at, length, what)]

    addresses = column("I", tables[0], count)
    spellings = [(f"#{base + index}", index) for index, address in enumerate(addresses) if address]
    spellings += zip(
        layout.strings(column("I", tables[1], named)), column("H", tables[2], named), strict=True
    )
    moved = [
        (name, addresses[i]) for name, i in spellings if i < count and start <= addresses[i] < end
    ]
    targets = (text.rpartition(".") for text in layout.strings([at for _, at in moved]))
    forwarders = {
        name: (f"{library}.dll", symbol)
        for (name, _), (library, _, symbol) in zip(moved, targets, strict=True)
    }
    return [name for name, _ in spellings], forwarders
