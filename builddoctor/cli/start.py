"""The console script."""

import contextlib
import gc
import io
import os
import signal
import sys

from builddoctor.system import spawning

READ_ARTIFACTS = {"check", "rpath", "exports", "abi", "headers", "smoke", "tree", "diff", "fix"}


def _open_closed_streams() -> None:
    """Or the next file to be opened would take the place of one."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115


def run() -> None:
    # Importing and judging make many lasting objects, which collections would only walk again.
    gc.set_threshold(200_000)
    _open_closed_streams()
    if READ_ARTIFACTS.intersection(sys.argv[1:2]) and not {"-h", "--help"}.intersection(sys.argv):
        with contextlib.suppress(OSError):  # reported when a worker is really needed
            spawning.start_early()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A cancelled CI job and a closed terminal must clean up as Ctrl-C does. nohup is respected.
    for number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        from builddoctor.cli.main import main

        # Paths are expanded later, and the globs given to --external must stay as they are.
        main(prog_name="builddoctor", windows_expand_args=False)
    except KeyboardInterrupt:
        sys.stderr.write("builddoctor: interrupted\n")
        sys.exit(130)
    finally:
        gc.freeze()  # spares a last collection of everything
