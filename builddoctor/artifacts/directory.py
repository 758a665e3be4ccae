"""Open a directory or a single file where it lies."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from builddoctor.artifacts.model import Artifact, Kind, Member
from builddoctor.artifacts.storage import OnDisk
from builddoctor.model import limits
from builddoctor.model.unchecked import Omission, Omitted

# Not all hidden directories: .libs and .dylibs hold libraries.
TOOL_DIRECTORIES = {".git", ".hg", ".svn", ".nox", ".tox", "__pycache__", "node_modules"}
TOOL_DIRECTORIES |= {".mypy_cache", ".pytest_cache", ".ruff_cache", "CMakeFiles"}


def open_file(path: Path, label: str) -> Artifact:
    status = path.stat()
    member = Member(path.name, OnDisk(os.path.realpath(path), status.st_size), status.st_mode)
    return Artifact(label, path, Kind.FILE, {member.name: member})


def open_directory(path: Path, label: str, *, keep_aliases: bool = False) -> Artifact:
    """A directory's files. A symlink to one of them is an alias, not a second file."""
    artifact = Artifact(label, path, Kind.DIRECTORY)
    root = os.path.realpath(path)
    for name, entry in _walk(artifact, root):
        try:
            status = entry.stat()
        except OSError as error:
            # A dangling link holds nothing; a library that needs it is reported as missing.
            if name.endswith(".whl") or not isinstance(error, FileNotFoundError):
                reason = f"cannot read it: {error.strerror}"
                artifact.omissions.append(Omission(Omitted.UNREADABLE, name, reason))
            continue
        real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
        is_alias = entry.is_symlink() and real.startswith(root + os.sep)
        if stat.S_ISDIR(status.st_mode) and not (is_alias or real == root or keep_aliases):
            reason = "a link to another directory is not followed; give it as an input"
            artifact.omissions.append(Omission(Omitted.LINK, name, reason))
        if stat.S_ISREG(status.st_mode) and (keep_aliases or not is_alias):
            artifact.members[name] = Member(name, OnDisk(real, status.st_size), status.st_mode)
            limits.require_within(len(artifact.members), limits.MEMBERS, "files")
    return artifact


def _walk(artifact: Artifact, root: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything but directories. Links to directories are not followed, so none can loop."""
    pending = [(root, "")]
    while pending:
        directory, prefix = pending.pop()
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            reason = f"cannot list it: {error.strerror}"
            artifact.omissions.append(Omission(Omitted.UNREADABLE, prefix or ".", reason))
            continue
        if prefix and any(entry.name == "pyvenv.cfg" for entry in entries):
            continue
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name, entry
            elif entry.name not in TOOL_DIRECTORIES:
                pending.append((entry.path, f"{prefix}{entry.name}/"))
