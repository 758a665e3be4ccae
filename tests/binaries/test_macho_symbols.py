"""Symbol tables that only Apple's linker writes."""

import io
import struct

from builddoctor.binaries.macho import symbol_tables
from builddoctor.binaries.reader import BoundedReader


def test_a_reexported_symbol_is_no_import():
    undefined, indirect, strings = 0x01, 0x0B, b"\0_passed_on\0_called\0"
    entries = [(1, indirect, 1), (1, undefined, 0), (12, undefined, 0)]
    rows = b"".join(struct.pack("<IBxHQ", name, kind, 0, value) for name, kind, value in entries)
    image = BoundedReader.over(io.BytesIO(rows + strings))
    table = symbol_tables.Table(image, 64, 0, len(entries), len(rows), len(strings))
    (group,) = symbol_tables.imports(table, [], two_level=False)
    assert group.names.all == {"called"}
