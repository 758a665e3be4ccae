"""The interpreter under test, and whether a wheel can be tried on it."""

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builddoctor.artifacts.model import Artifact
from builddoctor.artifacts.requirements import applying
from builddoctor.model import limits
from builddoctor.model.errors import UsageError
from builddoctor.system import processes

WORKER = str(Path(__file__).parents[1] / "worker" / "start.py")
# These mark an environment that holds builddoctor alone.
TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")


@dataclass(frozen=True)
class Interpreter:
    """What a Python installation says of itself."""

    executable: str
    prefix: str
    search_path: list[str]
    scheme: dict[str, str]
    extension_suffixes: list[str]
    platform: str
    is_64_bit: bool
    # Those that may differ from this process's.
    markers: dict[str, str]

    @cached_property
    def tags(self) -> list[str]:
        """The wheel tags that it accepts, best first."""
        version = tuple(map(int, self.markers["python_version"].split(".")))
        implementation = self.markers["implementation_name"]
        name = tags.INTERPRETER_SHORT_NAMES.get(implementation, implementation)
        python, platforms = f"{name}{version[0]}{version[1]}", self._platforms()
        if name == "cp":
            flags = re.search(r"(?:cpython-|cp)\d+([a-z]*)", " ".join(self.extension_suffixes))
            own = tags.cpython_tags(version, [python + (flags[1] if flags else "")], platforms)
        else:
            abi = "_".join(self.extension_suffixes[0].split(".")[1].split("-")[:2])
            own = tags.generic_tags(python, [abi], platforms)
        return [str(tag) for tag in (*own, *tags.compatible_tags(version, python, platforms))]

    def _platforms(self) -> list[str]:
        """Its platform tags. It runs on this machine, so only its processor mode can differ."""
        if sys.platform == "darwin":
            return list(tags.mac_platforms(arch=self.markers["platform_machine"]))
        if (self.platform, self.is_64_bit) == (sysconfig.get_platform(), sys.maxsize > 2**32):
            return list(tags.platform_tags())
        own = re.sub(r"[-.]", "_", self.platform)
        return [own if self.is_64_bit else own.replace("x86_64", "i686")]

    @cached_property
    def installed(self) -> dict[str, Path]:
        """Each distribution's metadata directory, by normalised name."""
        return metadata_directories(map(Path, self.search_path))

    def why_incompatible(self, wheel: Artifact) -> str | None:
        """Why pip would refuse to install it."""
        version = self.markers["python_full_version"]
        if wheel.tags is None or wheel.tags.expanded.isdisjoint(self.tags):
            return f"its tags do not fit {self.executable} ({self.tags[0]})"
        needed = wheel.metadata.requires_python if wheel.metadata else None
        if needed and not _admits(needed, version):
            return f"it requires Python {needed}, and {self.executable} is {version}"
        return None

    def unmet(self, wheels: Sequence[Artifact], installed: Mapping[str, Path]) -> list[str]:
        """What the wheels require that neither they nor `installed` provide."""
        given = {wheel.project: wheel.metadata for wheel in wheels if wheel.metadata}
        waiting = [
            item for own in given.values() for item in applying(own.requirements, self.markers)
        ]
        seen, unmet = set(), []
        while waiting:
            requirement = waiting.pop(0)
            name, wanted = canonicalize_name(requirement.name), str(requirement.specifier)
            if (identity := (name, wanted, frozenset(requirement.extras))) in seen:
                continue
            seen.add(identity)
            if name not in given and name not in installed:
                unmet.append(f"{name}{wanted}")
                continue
            version = given[name].version if name in given else _version(installed[name])
            if not _admits(wanted, version):
                unmet.append(f"{name}{wanted} (it has {version})")
            elif requirement.extras:
                further = given[name].requirements if name in given else _requires(installed[name])
                waiting += applying(further, self.markers, requirement.extras)
        return unmet


def metadata_directories(directories: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for directory in directories:
        entries = sorted(directory.glob("*.dist-info"))
        # Beside no .dist-info, an .egg-info marks a checkout rather than an installation.
        for entry in [*entries, *(directory.glob("*.egg-info") if entries else ())]:
            found.setdefault(canonicalize_name(entry.stem.partition("-")[0]), entry)
    return found


def _version(metadata: Path) -> str:
    return "".join(metadata.stem.split("-")[1:2]) or Distribution.at(metadata).version


def _requires(metadata: Path) -> Iterator[Requirement]:
    for line in Distribution.at(metadata).requires or ():
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue


def _admits(specifier: str, version: str) -> bool:
    try:
        return SpecifierSet(specifier).contains(Version(version), prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        return True


def python_in(prefix: Path) -> str | None:
    names = ("Scripts/python.exe", "python.exe") if os.name == "nt" else ("bin/python",)
    return next((str(prefix / name) for name in names if (prefix / name).exists()), None)


def locate(python: str | None) -> str:
    """The interpreter named, else the active environment's. Symlinks stay: they mark a venv."""
    if python is not None:
        found = python_in(Path(python)) if os.path.isdir(python) else shutil.which(python)
        if found is None:
            raise UsageError(f"--python {python}: there is no such interpreter")
        return os.path.abspath(found)
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if os.environ.get(variable) and (active := python_in(Path(os.environ[variable]))):
            return os.path.abspath(active)
    if any(Path(sys.prefix, name).exists() for name in TOOL_RECEIPTS):
        return shutil.which("python") or shutil.which("python3") or sys.executable
    return sys.executable


def probe(executable: str, cwd: Path, variables: Mapping[str, str]) -> Interpreter:
    command = [executable, "-B", WORKER, "probe"]
    try:
        done = processes.run(command, limits.PROBE_SECONDS, variables, cwd)
    except OSError as error:
        raise UsageError(f"cannot run {executable}: {error.strerror or error}") from error
    for line in done.stdout.splitlines():
        if line.startswith('{"executable"'):
            return Interpreter(**json.loads(line))
    raise UsageError(f"{executable} is not a Python that can run smoke tests: {done.last_line}")
