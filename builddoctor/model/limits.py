"""Bounds on what an input can make builddoctor do, all far above real wheels."""

from builddoctor.model.errors import LimitError

MIB = 1 << 20
GIB = 1 << 30

MEMBERS = 500_000
DIRECTORY_BYTES = 64 * MIB
INFLATED_BYTES = 64 * GIB
# Deflate stops near 1,030 to 1. Real members that large stay under 20 to 1.
INFLATION_RATIO = 200
INFLATION_RATIO_FROM_BYTES = GIB
TEXT_BYTES = 64 * MIB
TABLE_BYTES = 512 * MIB
TABLE_ENTRIES = 4_000_000
HEADER_ENTRIES = 20_000
PARSE_SECONDS = 120

# The package's Python: expressions that are evaluated for one import, and for one outermost call.
EXPRESSIONS_EACH_IMPORT = 2_000_000
EXPRESSIONS_EACH_CALL = 10_000

# C and C++ sources. Compilers stop at about 200 nested includes and 256 nested brackets.
INCLUDE_DEPTH = 200
CONDITION_NESTING = 256
EXPRESSION_NESTING = 128
SCOPE_NESTING = 256
GUARD_MACROS = 200
RIVAL_OVERLOADS = 256
OPERAND_NESTING = 40
# A plain `check` follows names through so much of a wheel's own sources, or this share of its size.
FOLLOWED_BYTES = 2 * MIB
FOLLOWED_SHARE = 1 / 100
BUILD_NESTING = 100
BUILD_STEPS = 5_000_000
COMPILED_HEADERS = 500
COMPILE_SECONDS = 600

# Other programs: pip, patchelf, auditwheel and delocate, and how much of any output is kept.
TOOL_SECONDS = 3600
OUTPUT_BYTES = 4 * MIB
POLL_SECONDS = 0.1

# Smoke runs. `--case-timeout` bounds each case.
PROBE_SECONDS = 60
# Added to the case timeout wherever torch may be imported, or a device started, for the first time.
START_SECONDS = 120
# Compilation and example scripts get this many case timeouts, and a test command so many.
SLOW_FACTOR = 10
TESTS_FACTOR = 60
# On the CPU, a search for valid input is cut short after this long. It gives up after so many
# crashes, which cost little in a fork.
SEARCH_SECONDS = 10
SEARCH_TRIES = 1500
# For each of torch's own thousands of ops.
SWEEP_TRIES = 250
CRASHES_EACH_SEARCH = 2
CRASHES_EACH_FORKED_SEARCH = 12
REPLAYED_CALLS = 16
QUOTED_LINES = 200
# A case may use this share of the memory that is free, up to the limits below.
MEMORY_SHARE = 1 / 16
# One that goes past 2^31 elements may use this share.
HUGE_MEMORY_SHARE = 3 / 4
LARGEST_CORE_CASE = 4 * MIB
LARGEST_RECORDED_CALL = 64 * MIB


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitError(f"{what}: {amount:,} is past the limit of {limit:,}")
