"""Time whole commands, as a user would. POSIX only."""

import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

CHECK = [sys.executable, "-m", "builddoctor", "check", "--no-smoke"]
# An installed program has its bytecode.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    # Of the largest single process, workers included.
    megabytes: float


def once(command):
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet, env=ENVIRONMENT)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1), command
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak)


def side_by_side(commands, rounds):
    """Medians. The commands take turns, so that a noisy moment hits them alike."""
    runs = [[once(command) for command in commands] for _ in range(rounds)]
    return [
        Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*runs, strict=True)
    ]
