"""Tell from its strings that a binary was built for NumPy 1 alone."""

from collections.abc import Iterable

from builddoctor.binaries.facts import Imports, NumPyUse
from builddoctor.binaries.reader import BoundedReader

# Every way to NumPy's table of functions goes through this.
WAY_IN = "PyCapsule_GetPointer"
OLD_MODULES = (b"numpy.core.multiarray", b"numpy.core._multiarray_umath")
# What knows of NumPy 2 tries its module first, or asks for the version.
NEW_NAMES = (b"numpy._core", b"NumpyVersion")
REFUSAL = b"module compiled against ABI version"


def old_numpy_use(strings: BoundedReader | None, imports: Iterable[Imports]) -> NumPyUse | None:
    if strings is None or not any(WAY_IN in group.names.all for group in imports):
        return None

    def has(*needles: bytes) -> bool:
        return any(strings.find(needle, 0) is not None for needle in needles)

    if not (has(b"_ARRAY_API") and has(*OLD_MODULES)) or has(*NEW_NAMES):
        return None
    return NumPyUse.C_API if has(REFUSAL) else NumPyUse.BINDINGS
