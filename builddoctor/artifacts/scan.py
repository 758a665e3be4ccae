"""The one pass over a member: hash it, and parse it if it is a binary or a source file.

This runs in worker processes.
"""

import base64
import contextlib
import hashlib
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple, cast

from builddoctor.artifacts import storage as stored
from builddoctor.artifacts.defects import Defect, DefectError
from builddoctor.artifacts.import_lines import import_lines
from builddoctor.binaries import magic, parsing
from builddoctor.binaries.facts import Binary
from builddoctor.binaries.gpu import metal
from builddoctor.cxx.facts import SourceFacts
from builddoctor.cxx.scan_source import source_facts
from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError, DamagedError, LimitError
from builddoctor.platforms.file_patterns import is_named_like_binary
from builddoctor.platforms.targets import TARGETS
from builddoctor.system.pool_worker import deadline

IN_MEMORY_BYTES = 48 * limits.MIB
HEAD_BYTES = 64
READ_AHEAD_BYTES = 32 << 10
UNTIMED_SOURCE_BYTES = 64 << 10
# Python that may change where libraries are found. It is parsed only if a library goes missing.
LOADING_WORDS = (b"ctypes", b"_dll_directory", b"load_library", b"dlopen", b"PATH")


class ScanRequest(NamedTuple):
    """One member to scan, and what to look for in it."""

    name: str
    storage: stored.Storage
    # The hashlib name that RECORD uses for it, if it is to be verified.
    algorithm: str | None = None
    # Whether it is to be read as a C or C++ source, and for Python's loading code.
    sources: bool = False
    python: bool = False
    binaries: bool = True


class Contents(NamedTuple):
    """What the scan found in one member."""

    digest: str | None = None
    # The first bytes of a binary, or of a file named like one, to say what it is instead.
    head: bytes | None = None
    binaries: tuple[Binary, ...] = ()
    may_load_libraries: bool = False
    # Why it cannot be extracted; why it is a broken binary; why it was not examined.
    unreadable: Defect | None = None
    corrupt: str | None = None
    skipped: str | None = None
    source: SourceFacts | None = None
    metal_library: metal.MetalLibrary | None = None
    # Of a Python module: what look like the imports at its top level.
    imports: tuple[str, ...] = ()


def may_run_on_import(name: str) -> bool:
    return name.endswith((".py", ".pth")) and "/tests/" not in name


def scan_batch(requests: Sequence[ScanRequest]) -> list[Contents]:
    results = []
    for path, group in itertools.groupby(requests, lambda request: request.storage.path):
        batch = list(group)
        try:
            with open(path, "rb", READ_AHEAD_BYTES) as file:
                results += [_scan_or_explain(request, file) for request in batch]
        except OSError as error:
            results += [Contents(skipped=f"cannot read it: {error.strerror}")] * len(batch)
    return results


def defined_symbols(storage: stored.Storage, arch: str, wanted: frozenset[str]) -> frozenset[str]:
    """Which of `wanted` a binary defines at all, exported or not. Empty if it is stripped."""
    with open(storage.path, "rb") as file:
        source = stored.chunks(storage, file)
        with _seekable(storage, file, source) as stream, deadline(limits.PARSE_SECONDS):
            return parsing.defined_symbols(stream, arch, wanted)


def _scan_or_explain(request: ScanRequest, file: BinaryIO) -> Contents:
    try:
        return _scan(request, file)
    except DefectError as error:
        return Contents(unreadable=error.defect)
    except CannotCheckError as error:
        return Contents(skipped=str(error))
    except MemoryError:
        return Contents(skipped="there is not enough memory to read it")
    except OSError as error:
        return Contents(skipped=f"cannot read it: {error.strerror}")
    except Exception as error:  # one file's parser must not cost the others in its batch
        return Contents(skipped=f"internal fault: {error!r}")


def _scan(request: ScanRequest, file: BinaryIO) -> Contents:
    hasher = hashlib.new(request.algorithm) if request.algorithm else None

    def hashed() -> Iterator[bytes]:
        for chunk in stored.chunks(request.storage, file):
            if hasher:
                hasher.update(chunk)
            yield chunk

    rest = hashed()
    first = next(rest, b"")
    source = itertools.chain([first], rest)
    if request.binaries and magic.has_binary_magic(first):
        contents = _scan_binary(request.storage, file, first[:HEAD_BYTES], source)
    else:
        contents = _read_other(request, first, source)
    if isinstance(request.storage, stored.InZip):
        for _ in rest:  # the CRC and the hash need every byte
            pass
    if hasher is None:
        return contents
    digest = base64.urlsafe_b64encode(hasher.digest()).rstrip(b"=").decode()
    return Contents(digest, *contents[1:])


def _scan_binary(
    storage: stored.Storage, file: BinaryIO, head: bytes, source: Iterable[bytes]
) -> Contents:
    with _seekable(storage, file, source) as stream, deadline(limits.PARSE_SECONDS):
        try:
            return Contents(head=head, binaries=parsing.parse(stream))
        except DamagedError as error:
            return Contents(head=head, corrupt=str(error))


def _read_other(request: ScanRequest, first: bytes, source: Iterable[bytes]) -> Contents:
    if request.python and may_run_on_import(request.name):
        text = b"".join(itertools.islice(source, limits.TEXT_BYTES // limits.MIB))
        found = any(word in text for word in LOADING_WORDS)
        return Contents(may_load_libraries=found, imports=import_lines(text))
    if first.startswith(metal.MAGIC) and request.name.endswith(".metallib"):
        return Contents(metal_library=metal.read_header(first))
    if is_named_like_binary(request.name):
        return Contents(head=first[:HEAD_BYTES])
    if request.sources:
        return _scan_source(request, source)
    return Contents()


def _scan_source(request: ScanRequest, source: Iterable[bytes]) -> Contents:
    try:
        limits.require_within(request.storage.size, limits.TEXT_BYTES, "bytes in a source file")
        data = b"".join(source)
        # On Windows the timer is a thread, which costs more than scanning a usual header.
        is_large = len(data) > UNTIMED_SOURCE_BYTES
        with deadline(limits.PARSE_SECONDS) if is_large else contextlib.nullcontext():
            return Contents(source=source_facts(request.name, data, TARGETS.values()))
    except LimitError as error:
        return Contents(skipped=str(error))


@contextlib.contextmanager
def _seekable(
    storage: stored.Storage, file: BinaryIO, source: Iterable[bytes]
) -> Iterator[BinaryIO]:
    """A member's bytes with random access. A big one goes to a file that has no name."""
    if isinstance(storage, stored.OnDisk):
        yield file
    elif storage.size <= IN_MEMORY_BYTES:
        yield io.BytesIO(b"".join(source))
    else:
        import tempfile

        with contextlib.ExitStack() as stack:
            try:
                copy = stack.enter_context(tempfile.TemporaryFile())
                copy.writelines(source)
                copy.flush()
            except OSError as error:
                raise CannotCheckError(
                    f"cannot write it to the temporary directory ({error.strerror}); "
                    f"set TMPDIR to one with {storage.size // limits.MIB + 1:,} MB free"
                ) from error
            yield cast(BinaryIO, copy)  # on Windows it is a wrapper
