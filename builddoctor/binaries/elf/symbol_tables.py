"""ELF symbol and version tables, unpacked in bulk."""

from __future__ import annotations

import itertools
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from builddoctor.binaries.elf.image import ElfImage
from builddoctor.binaries.facts import Imports, Names, TableNames
from builddoctor.binaries.reader import StringTable
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ = 4, 5, 6, 10
DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
STB_LOCAL, STB_GLOBAL = 0, 1
STV_INTERNAL, STV_HIDDEN = 1, 2
VERSION_INDEX, NOT_DEFAULT = 0x7FFF, 0x8000
VER_FLG_WEAK = 2
# The fields of the version records that are used. pyelftools is slow over thousands.
VERNEED, VERNAUX, VERDEF, VERDAUX = "4xIII", "4xHHII", "4xH6xII", "I4x"
# For each value of a byte, whether it passes.
NONZERO = bytes(value > 0 for value in range(256))
GLOBAL = bytes(info >> 4 == STB_GLOBAL for info in range(256))
NOT_LOCAL = bytes(info >> 4 != STB_LOCAL for info in range(256))
VISIBLE = bytes(other & 3 not in (STV_INTERNAL, STV_HIDDEN) for other in range(256))


class VersionNeed(NamedTuple):
    library: str
    version: str
    weak: bool


class Symbols(NamedTuple):
    imports: tuple[Imports, ...] = ()
    exports: Names = Names()
    non_default_exports: Names = Names()
    versioned_exports: Names = Names()


def dynamic_strings(image: ElfImage) -> StringTable:
    if DT_STRTAB not in image.dynamic:
        return StringTable(b"\0")
    what = "the dynamic string table"
    offset = image.offset(image.dynamic[DT_STRTAB], what)
    return StringTable(image.file.read(offset, image.dynamic.get(DT_STRSZ, 0), what))


def versions_needed(image: ElfImage, strings: StringTable) -> dict[int, VersionNeed]:
    """The versions that it requires, by the index that symbols use for them."""
    if DT_VERNEED not in image.dynamic:
        return {}
    needs = {}
    seen = itertools.count()
    start = image.offset(image.dynamic[DT_VERNEED], "the version table")
    for at, (library, first) in _chain(image, VERNEED, start):
        for _, (flags, index, name) in _chain(image, VERNAUX, at + first):
            limits.require_within(next(seen), limits.HEADER_ENTRIES, "symbol versions")
            weak = bool(flags & VER_FLG_WEAK)
            needs[index & VERSION_INDEX] = VersionNeed(strings[library], strings[name], weak)
    return needs


def versions_defined(image: ElfImage, strings: StringTable) -> dict[int, str]:
    """The versions that it defines, by their index. The first is the file itself."""
    if DT_VERDEF not in image.dynamic:
        return {}
    start = image.offset(image.dynamic[DT_VERDEF], "the version table")
    return {
        index: strings[image.file.unpack(image.order + VERDAUX, at + first, "a version")[0]]
        for at, (index, first) in _chain(image, VERDEF, start)
    }


def _chain(image: ElfImage, layout: str, offset: int) -> Iterator[tuple[int, list[int]]]:
    """Follow the links, as glibc does: the declared count may be absurd."""
    for seen in itertools.count():
        limits.require_within(seen, limits.HEADER_ENTRIES, "symbol versions")
        *fields, link = image.file.unpack(image.order + layout, offset, "the version table")
        yield offset, fields
        if not link:
            return
        offset += link


def dynamic_symbols(
    image: ElfImage, strings: StringTable, needs: dict[int, VersionNeed], defined: dict[int, str]
) -> Symbols:
    if DT_SYMTAB not in image.dynamic:
        return Symbols()
    count = _symbol_count(image)
    limits.require_within(count, limits.TABLE_ENTRIES, "entries in the symbol table")
    size = _symbol_bytes(image)
    table = _read(image, DT_SYMTAB, count * size, "the symbol table")
    versions = array("H", bytes(2 * count))
    if DT_VERSYM in image.dynamic:
        versions = _numbers(image, "H", _read(image, DT_VERSYM, 2 * count, "the version table"))
    # Whole columns are sliced out and combined as masks, a byte a symbol, without a loop.
    names = _numbers(image, "I", table)[:: size // 4]
    info, other, low, high = (
        table[at + (12 if image.bits == 32 else 4) :: size] for at in range(4)
    )
    is_defined = _mask(low, NONZERO) | _mask(high, NONZERO)
    exported = (is_defined & _mask(info, NOT_LOCAL) & _mask(other, VISIBLE)).to_bytes(count)
    imported = (~is_defined & _mask(info, GLOBAL)).to_bytes(count)

    imports: defaultdict[VersionNeed | None, list[int]] = defaultdict(list)
    for name, version in zip(compress(names, imported), compress(versions, imported), strict=True):
        if name:
            imports[needs.get(version & VERSION_INDEX)].append(name)
    groups = tuple(
        Imports(
            need.library if need else None, need.version if need else None, Names(strings.many(at))
        )
        for need, at in imports.items()
    )
    offsets = array("I", compress(names, exported))
    if not strings.holds(offsets):
        raise DamagedError("a name lies outside its string table")
    if not defined:
        return Symbols(groups, TableNames(strings, offsets))
    numbers = list(compress(versions, exported))
    marked = [pair for pair in zip(offsets, numbers, strict=True) if pair[1] > 1]
    versioned = (
        f"{strings[at]}@{defined[n & VERSION_INDEX]}"
        for at, n in marked
        if n & VERSION_INDEX in defined
    )
    only_old = {strings[at] for at, number in marked if number & NOT_DEFAULT}
    if only_old:
        only_old -= set(
            strings.many([at for at, n in zip(offsets, numbers, strict=True) if n < NOT_DEFAULT])
        )
    return Symbols(groups, TableNames(strings, offsets), Names(only_old), Names(versioned))


def _read(image: ElfImage, tag: int, size: int, what: str) -> bytes:
    return image.file.read(image.offset(image.dynamic[tag], what), size, what)


def _numbers(image: ElfImage, code: str, data: bytes) -> array[int]:
    numbers = array(code, data)
    if (image.order == "<") != (sys.byteorder == "little"):
        numbers.byteswap()
    return numbers


def _mask(column: bytes, test: bytes) -> int:
    return int.from_bytes(column.translate(test))


def all_definitions(image: ElfImage) -> Iterator[str]:
    table = image.section(".symtab")
    if table is None or table.link >= len(image.sections):
        return
    names = image.sections[table.link]
    strings = StringTable(image.file.read(names.offset, names.size, "the string table"))
    count = table.size // _symbol_bytes(image)
    rows = image.file.table(_symbol_layout(image), table.offset, count, "the symbol table")
    yield from (strings[name] for name, _, _, section in rows if name and section)


def _symbol_layout(image: ElfImage) -> str:
    """Name, info, other and section; the value and size are skipped."""
    return image.order + ("I8xBBH" if image.bits == 32 else "IBBH16x")


def _symbol_bytes(image: ElfImage) -> int:
    return 16 if image.bits == 32 else 24


def _symbol_count(image: ElfImage) -> int:
    """The dynamic section does not give the table's length; its hash tables imply it."""
    if DT_GNU_HASH in image.dynamic and (count := _count_from_gnu_hash(image)):
        return count
    if DT_HASH in image.dynamic:
        wide = image.bits == 64 and image.header.e_machine in ("EM_S390", "EM_ALPHA")
        offset = image.offset(image.dynamic[DT_HASH], "the hash table")
        layout = image.order + ("QQ" if wide else "II")
        return int(image.file.unpack(layout, offset, "the hash table")[1])
    if section := image.section(".dynsym"):
        return section.size // _symbol_bytes(image)
    start = image.dynamic[DT_SYMTAB]
    tables = (DT_STRTAB, DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED)
    following = [image.dynamic[tag] for tag in tables if image.dynamic.get(tag, 0) > start]
    return (min(following, default=start) - start) // _symbol_bytes(image)


def _count_from_gnu_hash(image: ElfImage) -> int | None:
    """The number of symbols, unless none is exported: the table then does not say."""
    what, word = "the GNU hash table", image.order + "I"
    offset = image.offset(image.dynamic[DT_GNU_HASH], what)
    bucket_count, first, bloom_words = image.file.unpack(image.order + "III", offset, what)
    buckets = offset + 16 + bloom_words * image.bits // 8
    (last,) = max(image.file.table(word, buckets, bucket_count, what), default=(0,))
    if not last or last < first:
        return None
    chain = buckets + 4 * (bucket_count + last - first)
    for length in range(limits.HEADER_ENTRIES):
        if image.file.unpack(word, chain + 4 * length, what)[0] & 1:
            return int(last) + length + 1
    raise DamagedError(f"a chain of {what} never ends")
