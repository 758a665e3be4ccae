"""Unpack a wheel, edit it, and pack it again with a new RECORD."""

import copy
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from delocate.wheeltools import WheelToolsError, rewrite_record

from builddoctor.repair import editing
from builddoctor.repair.plan import Edit
from builddoctor.repair.programs import RepairError


def rewrite(source: Path, target: Path, edits: Sequence[Edit]) -> dict[str, str]:
    """Write an edited copy of a wheel. Gives the reason for each file that was left as it was."""
    by_path, refused = defaultdict(list), {}
    for edit in edits:
        by_path[edit.path].append(edit)
    with tempfile.TemporaryDirectory(dir=target.parent) as tree, zipfile.ZipFile(source) as archive:
        places = {entry: Path(archive.extract(entry, tree)) for entry in archive.infolist()}
        if sum(path.is_file() for path in Path(tree).rglob("*")) < sum(
            not e.is_dir() for e in places
        ):
            raise RepairError("this file system cannot tell some of its members' names apart")
        for entry, place in places.items():
            try:
                if entry.filename in by_path:
                    editing.apply(place, by_path[entry.filename])
            except RepairError as error:
                refused[entry.filename] = str(error)
        try:
            rewrite_record(tree)
        except WheelToolsError as error:
            raise RepairError(f"RECORD cannot be rewritten: {error}") from error
        for record in set(Path(tree).glob("*.dist-info/RECORD")) - set(places.values()):
            places[zipfile.ZipInfo(record.relative_to(tree).as_posix())] = record
        _pack(places, target)
    return refused


def _pack(places: dict[zipfile.ZipInfo, Path], target: Path) -> None:
    """Order, dates and modes come from the old archive: delocate would take them from the disk."""
    with zipfile.ZipFile(target, "w") as archive:
        for old, place in places.items():
            entry = copy.copy(old)
            entry.extra, entry.compress_type = b"", zipfile.ZIP_DEFLATED
            if old.is_dir():
                archive.writestr(entry, b"", zipfile.ZIP_STORED)
            elif place.exists():  # a signature of the old RECORD does not
                entry.file_size = place.stat().st_size
                with place.open("rb") as data, archive.open(entry, "w") as member:
                    shutil.copyfileobj(data, member, 1 << 20)
