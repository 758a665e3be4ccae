"""Everything that a user can choose about a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from builddoctor.model.findings import Severity


@dataclass(frozen=True)
class Ignore:
    """Accepts one rule's findings, everywhere or at the paths that match a glob."""

    rule: str
    reason: str
    path: str | None = None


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
