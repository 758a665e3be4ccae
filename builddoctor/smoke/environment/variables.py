"""Environment variables for the code under test: the caller's, less those that hide faults."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from builddoctor.smoke.environment.overlay import link

LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")
DROPPED = ("LD_", "DYLD_", "PYTHON", "__PYVENV", "XDG_CACHE", "XDG_CONFIG", "XDG_DATA", "XDG_STATE")
HOMES = ("HOME", "USERPROFILE")
TEMPORARY = ("TMPDIR", "TEMP", "TMP")


def for_tools(scratch: Path) -> dict[str, str]:
    """The variables for the user's own interpreter and pip, which may need any of them."""
    (scratch / "tmp").mkdir(exist_ok=True)
    temporary = dict.fromkeys(TEMPORARY, str(scratch / "tmp"))
    return {**os.environ, **temporary, "PYTHONDONTWRITEBYTECODE": "1"}


def of_caller() -> dict[str, str]:
    """What an example script gets back, so that it finds the user's data and caches."""
    return {name: value for name, value in os.environ.items() if name.startswith((*HOMES, "XDG_"))}


def for_wheel(scratch: Path, must_find_itself: Callable[[str], bool]) -> dict[str, str]:
    (scratch / "home").mkdir(exist_ok=True)
    kept = {key: value for key, value in for_tools(scratch).items() if not key.startswith(DROPPED)}
    kept |= dict.fromkeys(HOMES, str(scratch / "home"))
    kept |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONNOUSERSITE": "1"}
    if shim := _library_shim(scratch / "libraries", must_find_itself):
        kept["DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"] = str(shim)
    return kept


def _library_shim(shim: Path, must_find_itself: Callable[[str], bool]) -> Path | None:
    """The caller's library path without what the wheel needs.

    To drop it whole would lose the driver in many containers, and libpython on many clusters.
    """
    for variable in LIBRARY_PATHS:
        for directory in filter(os.path.isdir, os.environ.get(variable, "").split(os.pathsep)):
            for entry in Path(directory).absolute().glob("*.*"):
                is_library = ".so" in entry.name or entry.suffix == ".dylib"
                if is_library and not must_find_itself(entry.name):
                    link(entry, shim / entry.name)
    return shim if shim.exists() else None
