"""Write a file so that it appears whole or not at all."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from builddoctor.model.errors import CannotCheckError

STREAMS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to fill, which becomes `path` if the block succeeds."""
    partial = path.with_name(f".{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise CannotCheckError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    # A descriptor that a shell has redirected to a file is written where it stands.
    named = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", STREAMS.get(str(path), str(path)))
    if named or (path.exists() and not path.is_file()):
        try:
            with open(int(named[1]) if named else path, "wb", closefd=not named) as file:
                file.write(data)
        except OSError as error:
            raise CannotCheckError(f"cannot write {path}: {error.strerror}") from error
        return
    with replacing(path.resolve()) as partial:
        partial.write_bytes(data)
