"""The functions behind the commands, for programs."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from builddoctor.engine import comparison, run
from builddoctor.engine.run import StrPath
from builddoctor.model.findings import Report
from builddoctor.model.options import Options


def check(
    paths: StrPath | Iterable[StrPath], options: Options | None = None, **changes: Any
) -> Report:
    """The report of `builddoctor check`. Keywords set fields of `options`, as in `smoke=False`.

    No configuration is read unless `options` comes from `load_options`.
    """
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return run.run(several, _changed(options, changes))


def diff(
    old: StrPath | None, new: StrPath, options: Options | None = None, **changes: Any
) -> Report:
    """The report of `builddoctor diff`. Without `old`, the last published release is fetched."""
    return comparison.compare(old, new, _changed(options, changes))


def _changed(options: Options | None, changes: dict[str, Any]) -> Options:
    options = options or Options()
    given = {name for name, value in changes.items() if value not in (None, False, (), [])}
    return dataclasses.replace(options, **{"asked": options.asked | given, **changes})
