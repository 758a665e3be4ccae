"""Bounds on what a smoke run may cost. `--case-timeout` bounds each case."""

from builddoctor.model.limits import MIB

PROBE_SECONDS = 60
INSTALL_SECONDS = 3600
# Added to the case timeout wherever torch may be imported, or a device started, for the first time.
START_SECONDS = 120
# Compilation and example scripts get this many case timeouts.
SLOW_FACTOR = 10
# A search for valid input is cut short after this long, and gives up after this many crashes.
SEARCH_SECONDS = 10
CRASHES_EACH_SEARCH = 2
# Until then, every case runs in a spawned worker.
DEATHS_BEFORE_BRANCHING = 4
# A case may use this share of the memory that is free, up to the limits below.
MEMORY_SHARE = 1 / 16
LARGEST_CORE_CASE = 4 * MIB
LARGEST_RECORDED_CALL = 64 * MIB
LOG_TAIL_BYTES = 16 << 10
OUTPUT_BYTES = 4 * MIB
POLL_SECONDS = 0.1
