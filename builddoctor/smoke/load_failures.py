"""Read a real loader's complaint, and tie it to the link that the loader model has for it."""

import re
from itertools import pairwise
from posixpath import basename

from builddoctor.analysis.loading.failure import Cause, LoadFailure, Obstacle, RunEvidence
from builddoctor.loaders.loader import Edge, Status
from builddoctor.platforms.providers import Origin, origin_of
from builddoctor.smoke.wheel_index import WheelIndex

# As glibc, its trace mode, musl and dyld word them.
MISSING_LIBRARY = re.compile(
    r"([^\s:]+): cannot open shared object file|^\s*(\S+) => not found"
    r"|Error loading shared library ([^\s:]+)|Library not loaded: '?([^\s']+)",
    re.MULTILINE,
)
MISSING_SYMBOL = re.compile(
    r"undefined symbol: ([^\s,]+)|: (\S+): symbol not found"
    r"|[Ss]ymbol not found(?::| in flat namespace) ['(]?_([^\s')]+)"
)
# Windows does not say which library it missed.
UNNAMED_LIBRARY = re.compile(r"DLL load failed|Could not find module|WinError 126|DLL that was not")
MISSING_VERSION = re.compile(r"version `[^']+' not found")
FOUND = (Status.FOUND, Status.SYSTEM, Status.INTERPRETER, Status.PRELOADED)


def read_cause(text: str, path: str, index: WheelIndex, errors: tuple[str, ...] = ()) -> Cause:
    """The cause in a loader's message. `path` is the member that was being loaded, if any.

    `errors` are the exceptions of the attempt, from the last to the first.
    """
    if found := MISSING_LIBRARY.search(text):
        library = basename(next(filter(None, found.groups())))
        if library != basename(path):
            return Cause(Obstacle.LIBRARY, library, found[0].strip())
    if found := MISSING_SYMBOL.search(text):
        return Cause(Obstacle.SYMBOL, next(filter(None, found.groups())), found[0].strip(": "))
    for edge in _edges(path, index) if UNNAMED_LIBRARY.search(text) else ():
        # The machine usually has Microsoft's runtime.
        if edge.status not in FOUND and origin_of(edge.need.name) is not Origin.REDISTRIBUTABLE:
            return Cause(Obstacle.LIBRARY, edge.need.name, text)
    obstacle = Obstacle.VERSION if MISSING_VERSION.search(text) else Obstacle.OTHER
    words = text.strip().partition("\n")[0][:400]
    earlier = next((behind for error, behind in pairwise(errors) if error.endswith(words)), "")
    return Cause(obstacle, "", words, earlier)


def observed(path: str, cause: Cause, run: RunEvidence, index: WheelIndex) -> LoadFailure:
    member = index.wheel.members.get(path)
    entry = index.entry(member) if member and member in index.binaries else None
    if (library := cause.library) is None:
        return LoadFailure(path, entry, cause, run=run)
    edge = next((x for x in _edges(path, index) if basename(x.need.name) == library), None)
    status = Status.MISSING
    if index.model.shipped(library):
        status = Status.UNREACHABLE
    elif index.model.fallback.is_external(library):
        status = Status.EXTERNAL
    elif index.is_promised(library):
        status = Status.SYSTEM
    elif library in run.neighbours or (edge and edge.status is Status.UNCHECKED):
        status = Status.UNCHECKED
    return LoadFailure(path, entry, cause, status, edge, run)


def _edges(path: str, index: WheelIndex) -> list[Edge]:
    member = index.wheel.members.get(path)
    return list(index.entry(member).loader.edges) if member and member in index.binaries else []
