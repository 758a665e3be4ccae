"""The reading of batches of files for the export rules. This runs in worker processes."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.artifacts.storage import Storage, read_whole
from builddoctor.cxx.exports.interface import Interface, Reading, read_interface
from builddoctor.cxx.exports.skim import Skim, skim
from builddoctor.cxx.syntax import lexer
from builddoctor.model import limits
from builddoctor.model.errors import LimitError
from builddoctor.system.pool_worker import deadline


class SourceFile(NamedTuple):
    """A file for a worker to read, with the names whose uses are sought in it."""

    path: str
    storage: Storage
    used: frozenset[str] = frozenset()


def batches(files: list[SourceFile], size: int) -> Iterator[list[SourceFile]]:
    totals = itertools.accumulate(each.storage.size for each in files)
    for _, batch in itertools.groupby(files, lambda _: next(totals) // size):
        yield list(batch)


def skim_files(macros: frozenset[str], files: list[SourceFile]) -> dict[str, Skim]:
    with deadline(limits.PARSE_SECONDS):
        return {each.path: skim(lexer.decode(read_whole(each.storage)), macros) for each in files}


def read_interfaces(request: Reading, files: list[SourceFile]) -> dict[str, Interface]:
    found = {}
    for path, storage, used in files:
        try:
            with deadline(limits.PARSE_SECONDS):
                found[path] = read_interface(lexer.decode(read_whole(storage)), request, used)
        except LimitError as error:
            raise LimitError(f"{path}: {error}") from error
    return found
