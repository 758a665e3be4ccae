"""Environment variables for the code under test: the caller's, less those that hide faults."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from builddoctor.smoke.environment.overlay import link

LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")
DROPPED = ("LD_", "DYLD_", "PYTHON", "__PYVENV", "XDG_CACHE", "XDG_CONFIG", "XDG_DATA", "XDG_STATE")
# The loader looks in these, under each directory of its path.
SEARCHED_BELOW = ("glibc-hwcaps", "tls", "x86_64", "haswell", "aarch64")
HOMES = ("HOME", "USERPROFILE")
TEMPORARY = ("TMPDIR", "TEMP", "TMP")


def for_tools(scratch: Path) -> dict[str, str]:
    """The variables for the user's own interpreter and pip, which may need any of them."""
    (scratch / "tmp").mkdir(exist_ok=True)
    temporary = dict.fromkeys(TEMPORARY, str(scratch / "tmp"))
    return {**os.environ, **temporary, "PYTHONDONTWRITEBYTECODE": "1"}


def for_tests(of_wheel: dict[str, str]) -> dict[str, str]:
    """Tests and examples get the user's home back, so that they find their data and caches."""
    own = {name: value for name, value in os.environ.items() if name.startswith((*HOMES, "XDG_"))}
    output = {"PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    return {**of_wheel, **own, **output}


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
            for entry in Path(directory).absolute().glob("*"):
                if ".so" in entry.name or entry.suffix == ".dylib":
                    is_offered = not must_find_itself(entry.name)
                else:  # a library's data: rocBLAS aborts unless `rocblas/library` is beside it
                    is_offered = entry.name not in SEARCHED_BELOW
                if is_offered:
                    link(entry, shim / entry.name)
    return shim if shim.exists() else None
