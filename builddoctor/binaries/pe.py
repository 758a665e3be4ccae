"""PE files to facts.

lief is given only the sections that hold the import tables: with the whole file it
needs over twice the file's size.
"""

import io
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from builddoctor.binaries.facts import Binary, Format, Imports, Names, Need, python_modules
from builddoctor.binaries.gpu.formats import code_in
from builddoctor.binaries.numpy_abi import old_numpy_use
from builddoctor.binaries.reader import BoundedReader, StringTable, decode_name
from builddoctor.model.errors import DamagedError

ARCHS = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64", 0x1C4: "armv7l"}
IMAGE_FILE_DLL, PE32_PLUS = 0x2000, 0x20B
EXPORTS, IMPORTS, LOAD_CONFIGURATION, DELAY_IMPORTS, CLR = 0, 1, 10, 13, 14
SECTION_BYTES, SYMBOL_BYTES, FILE_ALIGNMENT = 40, 18, 512
# Names can lie in another section than their table, so every small section is kept too.
SMALL_SECTION_BYTES = 4 << 20


class PeSection(NamedTuple):
    name: bytes
    virtual_size: int
    address: int
    size: int
    offset: int


class Layout:
    """Where the headers say that things are."""

    def __init__(self, file: BoundedReader, start: int) -> None:
        self.file, self.start = file, start
        fields = file.unpack("<HH4xIIHHH", start + 4, "its PE header")
        self.machine, count, self.symbols_at, self.symbols, optional, self.flags, magic = fields
        self.bits = 64 if magic == PE32_PLUS else 32
        directories = start + 24 + (112 if self.bits == 64 else 96)
        self.sections_at = start + 24 + optional
        present = min(16, max(0, self.sections_at - directories) // 8)
        listed = list(file.table("<II", directories, present, "its data directories"))
        self.directories = {index: address for index, (address, _) in enumerate(listed) if address}
        self.export_bytes = listed[EXPORTS][1] if listed else 0
        rows = file.table("<8sIIII16x", self.sections_at, count, "its section table")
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
        """Linkers write export names one after another, so one read takes them all."""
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

    def tables_only(self) -> io.BytesIO:
        """A copy of the file in which the big sections without tables are empty."""
        wanted = [self.directories.get(index, -1) for index in (IMPORTS, DELAY_IMPORTS)]
        end = self.sections_at + SECTION_BYTES * len(self.sections)
        headers = bytearray(self.file.read(0, end, "its headers"))
        struct.pack_into("<II", headers, self.start + 12, 0, 0)  # no COFF symbols
        copy = io.BytesIO()
        copy.write(headers)
        for index, section in enumerate(self.sections):
            holds_table = any(0 <= at - section.address < section.size for at in wanted)
            keep = holds_table or section.size <= SMALL_SECTION_BYTES or b"data" in section.name
            if copy.tell() > self.file.size + FILE_ALIGNMENT * (index + 1):
                raise DamagedError("its sections overlap")
            copy.write(bytes(-copy.tell() % FILE_ALIGNMENT))
            place = (section.size, copy.tell()) if keep and section.size else (0, 0)
            struct.pack_into("<II", headers, self.sections_at + SECTION_BYTES * index + 16, *place)
            if place[0]:
                copy.write(self.file.read(section.offset, section.size, "a section"))
        copy.seek(0)
        copy.write(headers)
        copy.seek(0)
        return copy


def parse(file: BoundedReader) -> tuple[Binary, ...]:
    layout = _layout(file)
    if layout is None:
        return ()
    parsed = _parse_tables(layout)
    libraries = [(library, False) for library in parsed.imports]
    libraries += [(library, True) for library in parsed.delay_imports]
    names, forwarders = _exports(layout)
    exports = Names(names)
    imports = tuple(
        Imports(decode_name(library.name), None, Names(map(_import_name, library.entries)))
        for library, _ in libraries
    )
    binary = Binary(
        format=Format.PE,
        arch=ARCHS.get(layout.machine, f"machine {layout.machine:#x}"),
        bits=layout.bits,
        executable=not layout.flags & IMAGE_FILE_DLL,
        needs=tuple(Need(decode_name(library.name), delayed) for library, delayed in libraries),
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


def _parse_tables(layout: Layout) -> Any:
    import lief

    lief.logging.disable()
    config = lief.PE.ParserConfig()
    config.parse_reloc = config.parse_rsrc = config.parse_signature = False
    config.parse_exports = False
    parsed = lief.PE.parse(layout.tables_only(), config)
    if parsed is None:
        raise DamagedError("its PE headers are corrupt")
    if IMPORTS in layout.directories:  # lief would pass over it in silence
        layout.offset(layout.directories[IMPORTS], "its import table")
    return parsed


def _import_name(entry: Any) -> str:
    return f"#{entry.ordinal}" if entry.is_ordinal else decode_name(entry.name)


def _exports(layout: Layout) -> tuple[list[str], dict[str, tuple[str, str]]]:
    """Unpacked in bulk: through lief, libtorch's 35,000 take longer than inflating the file."""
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
