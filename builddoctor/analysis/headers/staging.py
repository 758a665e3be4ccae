"""Puts headers where a compiler can read them, and works out its include directories."""

import os
from collections.abc import Sequence
from pathlib import Path

from builddoctor.analysis.headers.tree import OUTSIDE, SourceTree
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.cxx import filenames


class Stage:
    """The headers on disk: a directory where it lies, an archive's copied into `scratch`."""

    def __init__(self, tree: SourceTree, defines: Sequence[str], scratch: Path) -> None:
        self._tree = tree
        included = self._tree.includers.by_include
        self._included_names = {include[1:].rpartition("/")[2] for include in included}
        self.root = self._place(tree.artifact, scratch / "own")
        self._roots = {"": self.root}
        for number, companion in enumerate(tree.companions):
            self._roots[f"{OUTSIDE}{number}/"] = self._place(companion, scratch / f"with{number}")
        self.flags = [f"-D{define}" for define in defines]
        self.flags += [f"-I{path.absolute()}" for path in tree.include_dirs]
        self.flags += [f"-I{path}" for path in self._on_disk(self._named_include())]
        # After the system's, so that a guessed directory cannot hide a standard header.
        for path in self._on_disk(self._implied_by_includes()):
            self.flags += ["-idirafter", str(path)]

    def member_at(self, file: str) -> str | None:
        """The artifact's name for a path that the compiler printed."""
        path = Path(os.path.normpath(file))
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else None

    def shorten(self, text: str) -> str:
        for root in self._roots.values():
            text = text.replace(f"{root}{os.sep}", "").replace(f"{root.as_posix()}/", "")
        return text

    def _place(self, artifact: Artifact, directory: Path) -> Path:
        if artifact.kind in (Kind.DIRECTORY, Kind.FILE):
            path = Path(os.path.normpath(artifact.path))
            return path if artifact.kind is Kind.DIRECTORY else path.parent
        for name, member in artifact.members.items():
            is_wanted = filenames.is_header(name) or member.basename in self._included_names
            target = Path(os.path.normpath(directory / name))
            # A name that climbs out is reported as an unsafe member, and never written.
            if (is_wanted or name.endswith(".def")) and target.is_relative_to(directory):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(member.read())
        return directory

    def _named_include(self) -> list[str]:
        """The outermost directories of that name, the artifact's own before those of `--with`."""
        parts = (f"/{path}".partition("/include/") for path in self._tree.members)
        found = {f"{above}{name}"[1:] for above, name, _ in parts if name}
        return sorted(found, key=lambda path: (path.startswith(OUTSIDE), path))

    def _implied_by_includes(self) -> list[str]:
        parts = (f"/{path}".rpartition("/include/") for path in self._tree.members)
        found = {""} | {f"{above}{name}"[1:] for above, name, _ in parts}
        for include, includers in self._tree.includers.by_include.items():
            path = self._tree.graph.resolve(includers[0], include) if include[1:] else None
            if path and f"/{path}".endswith(f"/{include[1:]}"):
                found.add(path.removesuffix(include[1:]))
        return sorted(found)

    def _on_disk(self, directories: list[str]) -> list[Path]:
        paths = []
        for directory in directories:
            prefix = directory[: directory.index("/") + 1] if directory.startswith(OUTSIDE) else ""
            if prefix in self._roots:
                paths.append(self._roots[prefix] / directory.removeprefix(prefix))
        return paths
