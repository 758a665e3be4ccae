"""What a wheel installs, under names that stay the same from build to build."""

from __future__ import annotations

import dataclasses
from functools import cached_property

from builddoctor.artifacts.model import Artifact, Member
from builddoctor.platforms.file_patterns import extension_name, is_importable, without_versions


class WheelContents:
    """It holds no facts of binaries, so that one for each wheel of a release can be kept."""

    def __init__(self, wheel: Artifact) -> None:
        self.artifact = dataclasses.replace(wheel, members={}, record=None, scan=None)
        # Dotted names, each with its member.
        self.modules: dict[str, str] = {}
        self.extensions: set[str] = set()
        self.scripts = set(wheel.scripts)
        self.libraries: list[str] = []
        self._others: list[str] = []
        self.gpu_code = {str(c) for x in wheel.native for b in x.binaries for c in b.gpu_code}
        for member in wheel.members.values():
            self._add(member, *wheel.scheme_path(member))

    def _add(self, member: Member, scheme: str, path: str) -> None:
        is_extension = any(x.python_modules for x in member.binaries) and extension_name(path)
        if scheme == "scripts":
            self.scripts.add(path.lower().removesuffix(".exe"))
        elif scheme == "site" and (is_extension or path.endswith(".py")):
            folder = path.removesuffix(member.basename).replace("/", ".")
            name = (folder + member.basename.partition(".")[0]).removesuffix(".__init__")
            if is_importable(name):
                self.modules[name] = member.name
                self.extensions |= {name} if is_extension else set()
        elif member.binaries:
            self.libraries.append(path)
        elif not (".dist-info/" in path or path.endswith(".pyc")):
            self._others.append(path)

    @cached_property
    def data_files(self) -> dict[str, str]:
        return {without_versions(path): path for path in self._others}


def outermost(modules: set[str]) -> list[str]:
    """Without those whose package is among them."""
    return sorted(name for name in modules if name.rpartition(".")[0] not in modules)
