"""Apply planned edits to one unpacked file: all of them, or none."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from builddoctor.binaries.facts import Format
from builddoctor.binaries.macho import rewriting
from builddoctor.model.errors import DamagedError
from builddoctor.repair import programs
from builddoctor.repair.plan import Edit
from builddoctor.repair.programs import RepairError


def apply(path: Path, edits: Sequence[Edit]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copyfile(path, Path(scratch, "binary")))
        for edit in edits:
            (_edit_elf if edit.binary.format is Format.ELF else _edit_macho)(copy, edit)
        path.chmod(0o600)
        shutil.copyfile(copy, path)


def _edit_elf(path: Path, edit: Edit) -> None:
    commands = [["--clear-execstack"]] if edit.clear_execstack else []
    commands += (["--remove-needed", name] for name in edit.unlinked)
    is_converted = edit.needs_runpath and edit.binary.search_path_tag == "RPATH"
    if is_converted or edit.search_path != list(edit.binary.search_path):
        # An RPATH stays one, and a new tag becomes one: a RUNPATH would stop inheritance.
        kind = [] if edit.needs_runpath else ["--force-rpath"]
        setting = [*kind, "--set-rpath", ":".join(edit.search_path)]
        commands.append(setting if edit.search_path else ["--remove-rpath"])
    for options in commands:
        programs.run("patchelf", [programs.patchelf(), *options, str(path)])


def _edit_macho(path: Path, edit: Edit) -> None:
    try:
        with path.open("r+b") as file:
            rewriting.rewrite(file, edit.binary.arch, edit.search_path, edit.relinked)
    except DamagedError as error:
        raise RepairError(str(error)) from error
