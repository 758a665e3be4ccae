"""Everything that a user can choose about a run."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from builddoctor.model.findings import Severity, severity_named

PATH_LISTS = ("with_paths", "include_dirs", "examples")
OF_FULL = ("fresh", "emulate", "deep")
CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "baseline": Path,
    "fail_on": severity_named,
    "python": os.fspath,
    "cuda_driver": str,
}


@dataclass(frozen=True)
class Ignore:
    """Accepts one rule's findings, or with no rule, one kind of `check` as not made.

    `path` is a glob for the finding's files, or for the subjects of what was not checked.
    `op` is one for the op that either is about.
    """

    rule: str
    reason: str
    path: str | None = None
    check: str | None = None
    op: str | None = None


@dataclass(frozen=True)
class Expectations:
    """What a release must have, and must not. Each is a glob."""

    tags: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    forbidden_libraries: tuple[str, ...] = ()
    forbidden_symbols: tuple[str, ...] = ()


@dataclass(frozen=True)
class Options:
    """A run's settings. docs/configuration.md describes them."""

    # Which rules run, and what counts.
    family: str | None = None
    select: tuple[str, ...] = ()
    enable: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    fail_on: Severity = Severity.ERROR
    severities: Mapping[str, Severity] = field(default_factory=dict)
    ignores: tuple[Ignore, ...] = ()
    baseline: Path | None = None
    config_label: str = "configuration"

    # What is installed beside the artifact, and what it must run on.
    with_paths: tuple[Path, ...] = ()
    with_deps: Literal["newest", "lowest"] | None = None
    external: tuple[str, ...] = ()
    gpu_archs: tuple[str, ...] = ()

    # Headers.
    targets: tuple[str, ...] = ()
    compile: bool = False
    compiler: str | None = None
    headers: tuple[str, ...] = ()
    include_dirs: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()

    # Smoke tests. `devices` must be present here; `target_devices` must be proven somewhere.
    smoke: bool = True
    python: str | None = None
    devices: tuple[str, ...] = ()
    target_devices: tuple[str, ...] = ()
    examples: tuple[Path, ...] = ()
    fresh: bool = False
    deep: bool = False
    case_timeout: float = 60.0

    jobs: int | None = None
    strict: bool = False
    tests: tuple[str, ...] = ()
    # The fields that were given for this one run, and not by a configuration for every command.
    asked: frozenset[str] = frozenset()
    emulate: bool = False
    cpu: tuple[str, ...] = ()
    # Stands for `fresh`, `emulate` and `deep`, with the newest and the lowest requirements.
    full: bool = False
    cuda_driver: str | None = None
    expect: Expectations = field(default_factory=Expectations)

    def __post_init__(self) -> None:
        """A program may give a string for a path, a severity or a list of one."""
        for item in fields(self):
            value = getattr(self, item.name)
            if isinstance(item.default, tuple):
                value = (value,) if isinstance(value, str | os.PathLike) else tuple(value)
                value = tuple(map(Path, value)) if item.name in PATH_LISTS else value
            elif item.name == "severities":
                value = {rule: severity_named(level) for rule, level in value.items()}
            elif item.name in CONVERSIONS and value is not None:
                value = CONVERSIONS[item.name](value)
            object.__setattr__(self, item.name, value)
        for name in OF_FULL if self.full else ():
            object.__setattr__(self, name, True)
