"""Lay links to what the user has installed into the throw-away site-packages.

A .pth file would do for imports, but `$ORIGIN/../torch/lib` needs a real neighbour.
"""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Container, Iterable, Mapping
from importlib.metadata import Distribution
from pathlib import Path

from installer.scripts import Script
from installer.utils import get_launcher_kind

from builddoctor.artifacts import record
from builddoctor.model.errors import DamagedError


def link(source: Path, target: Path) -> None:
    """Link a file into place, unless one is there. Windows allows symlinks only to some users."""
    if os.path.lexists(target) or not source.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.symlink_to(source, source.is_dir())
    except OSError:
        if sys.platform == "win32" and source.is_dir():
            import _winapi

            _winapi.CreateJunction(str(source), str(target))
        else:
            shutil.copy2(source, target)


def recorded_files(metadata: Path) -> list[str]:
    try:
        return list(record.parse((metadata / "RECORD").read_bytes()))
    except (OSError, DamagedError):
        return []


def borrow(
    installed: Mapping[str, Path],
    replaced: Iterable[str],
    scheme: Mapping[str, str],
    kept: str = "",
) -> set[str]:
    """Link in everything but the distributions replaced. Returns the names of the files linked.

    Nothing is put below `kept`, which is itself a link.
    """
    site, root = Path(scheme["platlib"]), Path(scheme["data"])
    old = [installed[name] for name in replaced if name in installed]
    contested = {entry.name for entry in site.iterdir()} | {path.name for path in old}
    contested |= {name.partition("/")[0] for path in old for name in recorded_files(path)}
    others = [path for path in installed.values() if path not in old]
    records = {path: recorded_files(path) for path in others}
    homes: dict[str, Path] = {}
    for path, names in records.items():
        for top in {name.partition("/")[0] for name in names}:
            # A namespace may have portions in several directories.
            if homes.setdefault(top, path.parent) != path.parent and _is_namespace(
                homes[top] / top
            ):
                contested.add(top)
    contested |= {"..", "__pycache__"}
    shared = contested - {kept}
    for path, names in records.items():
        # File by file, so that nothing of a replaced distribution comes along.
        for name in names:
            if name.partition("/")[0] in shared and not name.endswith(".pyc"):
                target = _destination(path.parent, name, site, root)
                if target.is_relative_to(root):
                    link(path.parent / name, target)
    for directory in dict.fromkeys(path.parent for path in installed.values()):
        for entry in directory.iterdir():
            if entry.name not in contested:
                link(entry, site / entry.name)
    return {name.rpartition("/")[2] for names in records.values() for name in names}


def _destination(source_site: Path, name: str, site: Path, root: Path) -> Path:
    """Where a recorded file goes. For Wine, one outside site-packages changes its layout."""
    if name.startswith("../") and site.parent.name == "Lib" != source_site.parent.name:
        return root / os.path.relpath(source_site / name, source_site.parents[2])
    return Path(os.path.normpath(site / name))


def write_scripts(metadata: Path, directory: Path, python: str, kept: Container[str]) -> None:
    """Replace links to a distribution's commands, which name the user's interpreter."""
    for entry in Distribution.at(metadata).entry_points.select(group="console_scripts"):
        path = directory / f"{entry.name}{'.exe' * (sys.platform == 'win32')}"
        if entry.attr and path.parent == directory and path.name not in kept:
            script = Script(entry.name, entry.module, entry.attr, "console")
            path.unlink(missing_ok=True)
            path.write_bytes(script.generate(python, get_launcher_kind())[1])
            path.chmod(stat.S_IRWXU)


def _is_namespace(path: Path) -> bool:
    return path.is_dir() and not (path / "__init__.py").exists()


def remove(directory: Path) -> None:
    """Delete a directory without following links, though its files may be read-only."""
    shutil.rmtree(directory, ignore_errors=True)
    if directory.exists():
        _make_writable(directory)
        shutil.rmtree(directory, ignore_errors=True)


def _make_writable(path: Path) -> None:
    with contextlib.suppress(OSError):
        status = path.lstat()
        if not stat.S_ISLNK(status.st_mode) and not getattr(status, "st_reparse_tag", 0):
            path.chmod(stat.S_IRWXU)
            for child in path.iterdir() if stat.S_ISDIR(status.st_mode) else ():
                _make_writable(child)
