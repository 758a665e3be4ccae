"""Resolve and install requirements with uv, for any platform, from the index that pip uses."""

import ast
import functools
import hashlib
import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from builddoctor.artifacts.download.index import pip_command
from builddoctor.artifacts.model import Artifact
from builddoctor.artifacts.requirements import python_version
from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.platforms.tags import Tags
from builddoctor.system import processes
from builddoctor.system.cache import cached

# pip's settings that hold lists, and uv's options for them.
PIP_SETTINGS = {
    "index-url": "--default-index",
    "extra-index-url": "--index",
    "find-links": "--find-links",
    "trusted-host": "--allow-insecure-host",
    "constraint": "--constraints",
}
SYSTEMS = {"linux": "manylinux_2_40", "musl": "unknown-linux-musl", "macos": "apple-darwin"}
SYSTEMS["windows"] = "pc-windows-msvc"
OWN_INDEX = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE")
SITES = ("lib/*/site-packages", "Lib/site-packages")


class UnresolvableError(CannotCheckError):
    """The index has no set of releases that meets the requirements on this platform."""


class Pin(NamedTuple):
    """A release that was chosen. `requirement` installs exactly it."""

    name: str
    version: str
    requirement: str
    is_native: bool


def find_uv() -> str | None:
    return shutil.which("uv", path=processes.search_path())


def requirements_of(wheels: Sequence[Artifact]) -> list[str]:
    """What some wheels require of others, without their extras. uv evaluates the markers."""
    given = {wheel.project for wheel in wheels}
    declared = (x for wheel in wheels if wheel.metadata for x in wheel.metadata.requirements)
    wanted = (x for x in declared if canonicalize_name(x.name) not in given)
    return [str(each) for each in wanted if not re.search(r"\bextra\b", str(each.marker))]


def target_options(tags: Tags | None) -> list[str]:
    """uv's options for the newest system that a wheel's tags admit; none if uv does not know it."""
    platform = tags.platforms[-1] if tags and tags.platforms else None
    if not (tags and platform) or platform.archs[-1] not in ("x86_64", "aarch64"):
        return []
    system = SYSTEMS.get("musl" if platform.libc == "musl" else platform.os)
    if not system or any(abi.endswith("t") for abi in tags.abis):
        return []
    version = "--python-version={}.{}".format(*python_version(tags))
    return [version, f"--python-platform={platform.archs[-1]}-{system}", "--only-binary=:all:"]


class Resolver:
    """uv for one target: an interpreter that runs here, and options that say how it differs."""

    def __init__(self, python: str, target: Sequence[str] = ()) -> None:
        self._target = ["--python", python, *target]

    def resolve(self, requirements: Sequence[str], *, lowest: bool) -> list[Pin]:
        if not requirements:
            return []
        # Old releases that have no wheel for the target would have to be built.
        choice = ["--resolution=lowest-direct", "--only-binary=:all:"] if lowest else []
        with tempfile.TemporaryDirectory() as scratch:
            listed = Path(scratch, "requirements.in")
            listed.write_text("\n".join(requirements), encoding="utf-8")
            said = self._uv("compile", str(listed), "--format=pylock.toml", *choice)
        return list(map(_pin, tomllib.loads(said).get("packages", ())))

    def install(self, pins: Iterable[Pin], identity: str) -> Path:
        """Their site-packages, in the cache. `identity` tells the target from others."""
        wanted = sorted(pin.requirement for pin in pins)
        key = hashlib.sha256(" ".join([identity, *self._target[2:], *wanted]).encode())

        # With --target, the libraries that some wheels put in the prefix would be misplaced.
        def fill(prefix: Path) -> None:
            if wanted:
                options = ["--no-deps", "--compile-bytecode", "--prefix", str(prefix)]
                self._uv("install", *options, *wanted)

        prefix = cached(f"prefixes/{key.hexdigest()[:16]}", fill)
        sites = (site for pattern in SITES for site in prefix.glob(pattern))
        return next(sites, prefix)

    def _uv(self, *arguments: str) -> str:
        if not (uv := find_uv()):
            raise CannotCheckError("uv is not installed: pip install 'builddoctor[emulate]'")
        command = [uv, "pip", *arguments, *self._target, *_index_options(), "--no-python-downloads"]
        # Away from any project, whose own sources and overrides are not what users get.
        done = processes.run(
            [*command, "-q", "--color=never"], limits.TOOL_SECONDS, os.environ, Path("/")
        )
        if done.status == 0:
            return done.stdout
        said = " ".join(re.sub(r"[^\x20-\x7e\s]", "", done.stderr).split())[:400] or done.last_line
        failure = UnresolvableError if "No solution found" in said else CannotCheckError
        raise failure(f"uv says: {said}")


def _pin(package: dict[str, Any]) -> Pin:
    name, version = package["name"], package.get("version", "")
    files = [
        each.get("name") or each.get("url") or each.get("path")
        for each in package.get("wheels", ())
    ]
    url = package.get("archive", {}).get("url")
    is_native = any(not file.endswith("-any.whl") for file in files)
    return Pin(name, version, f"{name} @ {url}" if url else f"{name}=={version}", is_native)


def _index_options() -> list[str]:
    """pip's index settings, which uv does not read; unless uv has been given its own."""
    if any(map(os.environ.get, OWN_INDEX)):
        return []
    settings = _pip_settings(
        tuple(sorted(x for x in os.environ.items() if x[0].startswith("PIP_")))
    )
    options = ["--index-strategy=unsafe-best-match"]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        options.append("--no-index")
        settings = {key: value for key, value in settings.items() if "index" not in key}
    for key, option in PIP_SETTINGS.items():
        values = (
            os.path.abspath(x) if os.path.exists(x) else x for x in settings.get(key, "").split()
        )
        # pip passes over a local place that does not exist.
        options += [f"{option}={x}" for x in values if key == "trusted-host" or _exists(x)]
    return options


def _exists(place: str) -> bool:
    return "://" in place.removeprefix("file://") or os.path.exists(place.removeprefix("file://"))


@functools.cache
def _pip_settings(_variables: object) -> dict[str, str]:
    """The variables are an argument so that a change to them is not hidden by the cache."""
    if not (pip := pip_command()):
        return {}
    listed = processes.run([*pip, "config", "list"], limits.PROBE_SECONDS, os.environ).stdout
    found = re.findall(r"^(global|install|:env:)\.([\w-]+)=(.*)$", listed, re.MULTILINE)
    found.sort(key=lambda setting: ("global", "install", ":env:").index(setting[0]))
    return {key: ast.literal_eval(value) for _, key, value in found}
