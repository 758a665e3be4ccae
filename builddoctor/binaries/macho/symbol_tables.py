"""Mach-O symbol tables and export tries, unpacked in bulk."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from builddoctor.binaries.facts import ANY_IMAGE, Imports, Names, Need
from builddoctor.binaries.reader import BoundedReader, StringTable, decode_name
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

N_STAB, N_PEXT, N_TYPE, N_EXT, N_INDR = 0xE0, 0x10, 0x0E, 0x01, 0x0A
N_WEAK_REF, N_REF_TO_WEAK = 0x40, 0x80
EXPORT_REEXPORT = 0x08


class Table(NamedTuple):
    image: BoundedReader
    bits: int
    offset: int
    symbols: int
    strings_offset: int
    strings_size: int

    def rows(self) -> Iterator[tuple[int, ...]]:
        """Name, type, description and value."""
        layout = "<IBxHQ" if self.bits == 64 else "<IBxHI"
        return self.image.table(layout, self.offset, self.symbols, "the symbol table")

    def after(self, count: int) -> "Table":
        count = min(count, self.symbols)
        offset = self.offset + count * (16 if self.bits == 64 else 12)
        return self._replace(offset=offset, symbols=self.symbols - count)

    def strings(self, last: int | None = None) -> StringTable:
        """With `last`, only as far as the name at that offset."""
        whole = self.image.part(self.strings_offset, self.strings_size, "the string table")
        end = None if last is None else whole.find(b"\0", last)
        data = whole.read(0, whole.size if end is None else end, "the string table")
        return StringTable(data + b"\0")


def imports(table: Table, needs: Sequence[Need], two_level: bool) -> tuple[Imports, ...]:
    undefined, indirect = [], []
    for name, kind, description, value in table.rows():
        if kind & (N_STAB | N_TYPE | N_EXT) == N_EXT and not (value or description & N_WEAK_REF):
            undefined.append((name, description))
        elif kind == N_INDR | N_EXT:
            indirect.append(name)
    strings = table.strings(max([0, *indirect, *(name for name, _ in undefined)]))
    # What it exports on another library's behalf is listed as undefined too, and never bound.
    forwarded = set(strings.many(indirect))
    groups: defaultdict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for name, description in undefined:
        ordinal = description >> 8
        library = needs[ordinal - 1].name if two_level and 0 < ordinal <= len(needs) else None
        scope = ANY_IMAGE if description & N_REF_TO_WEAK else None
        if (symbol := strings[name]) not in forwarded:
            groups[library, scope].append(symbol.removeprefix("_"))
    return tuple(Imports(*source, Names(names)) for source, names in groups.items())


def definitions(table: Table, *, exported_only: bool) -> Iterator[str]:
    strings = table.strings()
    for name, kind, _, _ in table.rows():
        visible = kind & (N_EXT | N_PEXT) == N_EXT
        if not kind & N_STAB and kind & N_TYPE and (visible or not exported_only):
            yield strings[name].removeprefix("_")


def walk_exports(
    trie: bytes, needs: Sequence[Need]
) -> tuple[list[str], dict[str, tuple[str, str]]]:
    """The exported names, and those of them that another library defines."""
    names, forwarders = [], {}
    pending = [(0, b"")] if trie else []
    # A node takes several bytes, so more visits than bytes can only mean a cycle.
    visits_left, bytes_left = len(trie), limits.TABLE_BYTES
    try:
        while pending:
            at, prefix = pending.pop()
            visits_left, bytes_left = visits_left - 1, bytes_left - len(prefix)
            if visits_left < 0 or bytes_left < 0:
                raise DamagedError("its export trie has a cycle")
            size, at = _uleb(trie, at)
            if size:
                name = decode_name(prefix).removeprefix("_")
                names.append(name)
                if trie[at] & EXPORT_REEXPORT:
                    ordinal, start = _uleb(trie, _uleb(trie, at)[1])
                    other = decode_name(trie[start : trie.index(0, start)]).removeprefix("_")
                    forwarders[name] = (needs[ordinal - 1].name, other or name)
                at += size
            children, at = trie[at], at + 1
            for _ in range(children):
                end = trie.index(0, at)
                child, following = _uleb(trie, end + 1)
                pending.append((child, prefix + trie[at:end]))
                at = following
            limits.require_within(len(pending), limits.TABLE_ENTRIES, "nodes in the export trie")
    except (IndexError, ValueError) as error:
        raise DamagedError("its export trie is corrupt") from error
    return names, forwarders


def _uleb(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) & 0x80:
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if shift > 63:
            raise ValueError("number too long")
    return value | byte << shift, at + 1
