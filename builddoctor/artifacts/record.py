"""RECORD: a wheel's list of its own files."""

import csv
import hashlib
import io

from builddoctor.artifacts.defects import DefectError, Flaw

# The wheel specification asks for SHA-256 or better. SHAKE digests have no fixed length.
ALGORITHMS = frozenset(
    name
    for name in hashlib.algorithms_guaranteed
    if name not in ("md5", "sha1") and not name.endswith("224") and not name.startswith("shake")
)


def parse(data: bytes) -> dict[str, tuple[str, str]]:
    """Each file's hash and size, as they are spelt."""
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DefectError(Flaw.RECORD_ENCODING, line) from error
    rows = csv.reader(io.StringIO(text, newline=""))
    entries = {}
    try:
        for row in filter(None, rows):
            if len(row) != 3:
                raise DefectError(Flaw.RECORD_FIELDS, rows.line_num, len(row))
            # Old Windows tools wrote backslashes, which installers accept.
            entries[row[0].replace("\\", "/")] = (row[1], row[2])
    except csv.Error as error:
        raise DefectError(Flaw.RECORD_SYNTAX, rows.line_num, str(error)) from error
    return entries


def algorithm_of(entry: tuple[str, str] | None) -> str | None:
    name = entry[0].partition("=")[0] if entry else None
    return name if name in ALGORITHMS else None
