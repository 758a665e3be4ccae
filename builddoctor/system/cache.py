"""The cache of downloads, which concurrent runs share."""

import os
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import platformdirs

_making: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def cache_directory() -> Path:
    default = platformdirs.user_cache_path("builddoctor", appauthor=False, opinion=False)
    return Path(os.environ.get("BUILDDOCTOR_CACHE_DIR") or default).absolute()


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """A directory that `make` fills once. It appears whole, so no run sees it half made."""
    home = cache_directory() / name
    with _making[home]:
        if not home.exists():
            home.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=home.parent))
            try:
                make(draft)
                draft.rename(home)
            except OSError:
                if not home.exists():  # or else another run has been quicker
                    raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return home
