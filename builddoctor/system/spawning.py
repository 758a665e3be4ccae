"""Start worker processes; the first can start while the command is still importing its modules."""

import os
import subprocess
import sys

# -S skips site-packages' start-up hooks; the parent's sys.path is passed instead.
BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[1:]\n"
    "from builddoctor.system.pool_worker import serve; serve()"
)
# glibc would hand each inflated chunk's memory back to the kernel, and fault it in again.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

_spare: list[subprocess.Popen[bytes]] = []


def start_early() -> None:
    """Start a spare worker. If nobody takes it, it ends when this process does."""
    _spare.append(new_worker())


def new_worker() -> subprocess.Popen[bytes]:
    if _spare:
        return _spare.pop()
    # An editable install may be found through an import hook rather than sys.path.
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    return subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", BOOTSTRAP, *sys.path, home],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=KEEP_FREED_MEMORY | os.environ,
    )
