"""The PE and Mach-O readers against lief, and on tables that no linker here writes."""

import io
import struct

import lief
import pytest

from builddoctor.binaries import parsing
from builddoctor.binaries.macho import symbol_tables
from builddoctor.binaries.reader import BoundedReader
from builddoctor.model import limits
from builddoctor.model.errors import LimitError
from fixtures.toolchain import MACOS, WINDOWS, WINDOWS_ARM


def built(cc, target, **options):
    core = cc.library(target, "core", "EXPORT int one(void) { return 1; }")
    return cc.extension(target, calls=["one"], links=[core], **options)


def facts(path):
    with path.open("rb") as file:
        (binary,) = parsing.parse(file)
    return binary


@pytest.mark.parametrize("target", [WINDOWS, WINDOWS_ARM])
def test_pe_imports_are_those_that_lief_reads(cc, target):
    path = built(cc, target)
    theirs = lief.PE.parse(path)
    expected = {x.name: {entry.name for entry in x.entries} for x in theirs.imports}
    assert {group.library: group.names.all for group in facts(path).imports} == expected
    assert expected["core.dll"] == {"one"}


def test_load_commands_are_those_that_lief_reads(cc):
    path = built(cc, MACOS, rpath=["@loader_path/lib", "/opt/\u00e9"])
    root, ours = lief.MachO.parse(path), facts(path)
    theirs = root.at(0)
    assert list(ours.rpath) == [entry.path for entry in theirs.rpaths]
    loads = (x for x in theirs.libraries if x.command != lief.MachO.LoadCommand.TYPE.ID_DYLIB)
    assert [need.name for need in ours.needs] == [library.name for library in loads]
    assert list(ours.minimum_os) == theirs.build_version.minos[:2]
    assert ours.imported == {symbol.name.removeprefix("_") for symbol in theirs.imported_symbols}


def test_import_tables_have_one_limit_between_them(cc, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_ENTRIES", 20)
    names = [f"f{n}" for n in range(12)]
    links = [
        cc.library(WINDOWS, stem, "".join(f"EXPORT int {stem}{x}() {{ return 1; }}" for x in names))
        for stem in "ab"
    ]
    path = cc.extension(WINDOWS, calls=[stem + x for stem in "ab" for x in names], links=links)
    with pytest.raises(LimitError, match="import table"):
        facts(path)


def test_a_reexported_symbol_is_no_import():
    undefined, indirect, strings = 0x01, 0x0B, b"\0_passed_on\0_called\0"
    entries = [(1, indirect, 1), (1, undefined, 0), (12, undefined, 0)]
    rows = b"".join(struct.pack("<IBxHQ", name, kind, 0, value) for name, kind, value in entries)
    image = BoundedReader.over(io.BytesIO(rows + strings))
    table = symbol_tables.Table(image, 64, 0, len(entries), len(rows), len(strings))
    (group,) = symbol_tables.imports(table, [], two_level=False)
    assert group.names.all == {"called"}
