"""Ask pip for one wheel, for another platform than the host's if need be, and keep it."""

import contextlib
import filecmp
import hashlib
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from builddoctor.artifacts.requirements import python_version
from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.platforms import architectures
from builddoctor.platforms.tags import LEGACY_MANYLINUX, Platform, Tags
from builddoctor.system import processes
from builddoctor.system.cache import cache_directory

# A user's system may be any that is at least as new as the wheel's tag.
NEWEST_GLIBC_MINOR, NEWEST_MACOS = 50, 30


def pip_command() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    return list(filter(None, [shutil.which("pip")]))


class Index:
    """The user's package index, as pip sees it for one platform."""

    def __init__(self, tags: Tags | None, *, lowest: bool) -> None:
        self._lowest = lowest
        platforms = _installable(tags.platforms[-1]) if tags and tags.platforms else []
        self._target = [
            "--only-binary=:all:",
            "--python-version={}.{}".format(*python_version(tags)),
            *(f"--platform={tag}" for tag in platforms),
            *(
                f"--abi={abi}"
                for abi in (tags.abis if tags else ())
                if re.fullmatch(r"cp\d+t", abi)
            ),
        ]

    def fetch(self, requirement: Requirement) -> Path:
        name = canonicalize_name(requirement.name)
        if requirement.url:
            raise CannotCheckError("it is required by URL; download it and pass it with --with")
        # For the newest, pip chooses, so that the user's own constraints hold.
        wanted = (
            f"=={self._lowest_version(name, requirement)}"
            if self._lowest
            else requirement.specifier
        )
        target = hashlib.sha256(" ".join(self._target).encode()).hexdigest()[:12]
        home = cache_directory() / "wheels" / f"{name}-{target}"
        home.mkdir(parents=True, exist_ok=True)
        # Runs share the cache, so a wheel appears in it whole. Links show pip what is there.
        with tempfile.TemporaryDirectory(dir=home) as own:
            for wheel in home.glob("*.whl"):
                with contextlib.suppress(OSError):
                    os.link(wheel, Path(own, wheel.name))
            said = self._pip("download", "--no-deps", "--dest", own, f"{name}{wanted}")
            saved = re.search(r"(?m)(?:Saved|already downloaded) .*[/\\](.+\.whl)$", said)
            if saved is None:
                raise CannotCheckError(f"pip saved no wheel of {name}")
            fresh, kept = Path(own, saved[1]), home / saved[1]
            # Another run may be reading the copy that is there.
            if not (kept.exists() and filecmp.cmp(fresh, kept)):
                fresh.replace(kept)
        return kept

    def _lowest_version(self, name: str, requirement: Requirement) -> Version:
        listed = re.search(
            r"Available versions: (.*)", self._pip("index", "versions", "--pre", name)
        )
        try:
            versions = [Version(text) for text in listed[1].split(",")] if listed else []
        except InvalidVersion as error:
            raise CannotCheckError(f"the index lists a bad version of {name}: {error}") from error
        allowed = list(requirement.specifier.filter(versions))
        if not allowed:
            raise CannotCheckError(f"the index has no such wheel of {name} for this platform")
        return min(allowed)

    def _pip(self, *arguments: str) -> str:
        done = _run_pip(*arguments, *self._target)
        if done.status != 0:
            raise CannotCheckError(_complaint(done))
        return done.stdout


def last_release(name: str, version: str) -> tuple[Requirement, list[Tags]]:
    """The newest final release before a version, and the tags of all its wheels."""
    # Only at this level does pip name the files for other platforms.
    said = _run_pip("index", "versions", "-vv", name)
    releases = defaultdict(list)
    for filename in set(re.findall(r"[\w.!+-]+\.whl", unquote(said.stdout))):
        with contextlib.suppress(ValueError):
            project, found, *_ = parse_wheel_filename(filename)
            is_earlier = Version(found.public) < Version(Version(version).public)
            if project == name and is_earlier and not found.is_prerelease:
                releases[found].append(Tags.from_filename(filename))
    if not releases:
        cause = f"; {_complaint(said)}" if said.status else ""
        raise CannotCheckError(f"the index has no wheel of {name} from before {version}{cause}")
    return Requirement(f"{name}=={max(releases)}"), list(filter(None, releases[max(releases)]))


def _run_pip(*arguments: str) -> processes.Finished:
    if not (program := pip_command()):
        raise CannotCheckError("pip is not installed")
    command = [*program, *arguments, "--disable-pip-version-check", "--no-input"]
    variables = os.environ | {"PIP_QUIET": "0", "PIP_NO_COLOR": "1"}
    return processes.run(command, limits.TOOL_SECONDS, variables)


def _complaint(done: processes.Finished) -> str:
    lines = re.findall(r"(?m)^(?:ERROR|.*Retrying).*", done.stderr) or [done.last_line]
    return f"pip says: {' '.join(lines[:1] + lines[1:][-1:])}"


def _installable(platform: Platform) -> list[str]:
    arch = platform.archs[-1]
    if platform.os == "macos":  # pip adds the older versions itself
        return [f"macosx_{NEWEST_MACOS}_0_{architectures.vendor_name(arch)}"]
    if platform.os != "linux":
        return [platform.tag]
    tags = [f"musllinux_1_{minor}_{arch}" for minor in (2, 1)]
    if platform.libc != "musl":
        tags = [f"manylinux_2_{minor}_{arch}" for minor in range(NEWEST_GLIBC_MINOR, 4, -1)]
        tags += [f"{name}_{arch}" for name in reversed(LEGACY_MANYLINUX)]
    return [*tags, f"linux_{arch}"]
