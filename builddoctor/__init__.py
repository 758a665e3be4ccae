"""The gate that native Python wheels pass before release. docs/reports.md describes this API."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from builddoctor.model.version import __version__

if TYPE_CHECKING:
    from builddoctor.api import check, diff
    from builddoctor.engine.config import load_options
    from builddoctor.engine.merge import merge
    from builddoctor.model.errors import CannotCheckError, UsageError
    from builddoctor.model.findings import ExitStatus, Finding, Report, Severity
    from builddoctor.model.options import Ignore, Options
    from builddoctor.reports.formats import render
    from builddoctor.reports.json_report import read_report

__all__ = [
    "CannotCheckError",
    "ExitStatus",
    "Finding",
    "Ignore",
    "Options",
    "Report",
    "Severity",
    "UsageError",
    "__version__",
    "check",
    "diff",
    "load_options",
    "merge",
    "read_report",
    "render",
]
# Imported on first use, so that `--help` and each worker process load only what they need.
_HOMES = "model.errors model.findings model.options reports.formats engine.config"
_HOMES += " reports.json_report engine.merge api"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home in _HOMES.split() if name in __all__ else ():
            if hasattr(module := importlib.import_module(f"builddoctor.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module 'builddoctor' has no attribute {name!r}")
