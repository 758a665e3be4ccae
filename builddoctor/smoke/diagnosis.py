"""Why a binary did not load, and whether that is the wheel's fault."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from builddoctor.artifacts.model import Member
from builddoctor.binaries.demangling import demangle
from builddoctor.model.findings import Severity
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import has_repair_hash, stem
from builddoctor.smoke.observations import certainty
from builddoctor.smoke.wheel_index import WheelIndex, variant_family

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
GPU_BUILD = re.compile(r"(?:torch|c10)_(?:cuda|hip|xpu)\w*|sycl\d*|ur_\w+|svml|imf|intlc|irng")


@dataclass(frozen=True)
class Cause:
    text: str
    library: str | None = None
    symbol: str | None = None

    @property
    def key(self) -> str:
        return self.library or self.symbol or re.sub(r"^.*?: |\d+", "", self.text)

    @property
    def details(self) -> dict[str, str]:
        named = {"cause": self.text, "library": self.library, "symbol": self.symbol}
        return {name: value for name, value in named.items() if value}

    def __str__(self) -> str:
        if self.library:
            return f"{self.library} is not found"
        return f"nothing defines {demangle(self.symbol)}" if self.symbol else self.text


def read_cause(
    text: str, member: Member | None, contents: WheelIndex, neighbours: Collection[str]
) -> Cause:
    if found := MISSING_LIBRARY.search(text):
        library = next(filter(None, found.groups())).rpartition("/")[2]
        if member is None or library != member.basename:
            return Cause(found[0].strip(), library=library)
    if found := MISSING_SYMBOL.search(text):
        return Cause(found[0].strip(": "), symbol=next(filter(None, found.groups())))
    if member in contents.binaries and member and UNNAMED_LIBRARY.search(text):
        there = {name.lower() for name in (*contents.shipped, *neighbours)}
        for name in contents.all_needs(member):
            supplied = contents.is_systems_to_supply(name) and not providers.provider_of(name)
            is_runtime = re.match(r"(?i)python\d|vcruntime|msvcp", name)
            if name.lower() not in there and not supplied and not is_runtime:
                return Cause(text, library=name)
    return Cause(text.strip().partition("\n")[0][:400])


def excuse(cause: Cause, contents: WheelIndex) -> str | None:
    """Why the failure is this machine's, not the wheel's."""
    if cause.library is None or cause.library in contents.shipped:
        return None
    if contents.is_users_to_supply(cause.library):
        return "in need of a library that users supply, which this machine lacks"
    if contents.is_systems_to_supply(cause.library):
        return "in need of a driver or system library that this machine lacks"
    return None


def is_common_package(library: str | None) -> bool:
    """Whether users often install it themselves, so that to rely on it is only a hazard."""
    provider = providers.provider_of(library) if library else None
    is_common = bool(provider and provider.origin is providers.Origin.PACKAGE)
    return is_common and not has_repair_hash(str(library))


def is_shadowed(cause: Cause, contents: WheelIndex) -> bool:
    """Whether this machine's older copy of a shipped library had been loaded first."""
    found = re.search(r"(?:^|\s)/\S*/([^/\s]+): version `", cause.text)
    return bool(found and found[1] in contents.shipped)


def is_gpu_runtime(library: str) -> bool:
    is_toolkit = providers.provider_of(library) in (providers.CUDA, providers.ROCM)
    return is_toolkit or bool(GPU_BUILD.fullmatch(stem(library)))


@dataclass(frozen=True)
class LoadFailure:
    """A library that did not load, though the wheel's packages were imported."""

    member: Member
    cause: Cause
    is_module: bool
    # The package tried to load it, and went on without it.
    swallowed: bool
    crashed: bool = False


def judge(
    failure: LoadFailure,
    loaded: Collection[Member],
    contents: WheelIndex,
    neighbours: Collection[str],
) -> Severity | str:
    """A severity, or the reason why the failure shows no fault."""
    member, cause = failure.member, failure.cause
    if reason := excuse(cause, contents):
        return reason
    family = variant_family(member)
    variants = [other for other in contents.binaries if variant_family(other) == family]
    unreachable = cause.library in contents.shipped
    if any(other in loaded for other in variants) and not unreachable:
        return "another build of the same library loads here"
    if failure.crashed and "SIGILL" in cause.text:
        return "in need of instructions that this processor lacks"
    if cause.library and not unreachable:
        return _judge_outside(
            failure, cause.library, bool(loaded), len(variants), contents, neighbours
        )
    if is_shadowed(cause, contents):
        return Severity.WARNING
    if failure.swallowed:
        return Severity.ERROR
    if cause.symbol and _is_exported_by_another(cause.symbol, member, contents):
        return "in need of symbols from whichever of the wheel's binaries is the host"
    if cause.library and contents.mentions(stem(cause.library)):
        return Severity.WARNING  # the package may load that first
    is_used = failure.is_module or contents.links_torch(member)
    return certainty(is_used or (not loaded and contents.mentions(stem(member.basename))))


def _judge_outside(
    failure: LoadFailure,
    library: str,
    others_load: bool,
    variants: int,
    contents: WheelIndex,
    neighbours: Collection[str],
) -> Severity | str:
    """For a library that needs one which the wheel does not ship."""
    if is_gpu_runtime(library) and library not in neighbours:
        reason = "built for a GPU runtime that this environment lacks"
        return Severity.WARNING if failure.swallowed else reason
    is_optional = is_common_package(library) or variants > 1
    if has_repair_hash(library) and library not in neighbours:
        return certainty(failure.swallowed or failure.is_module)
    if failure.swallowed:
        return certainty(not is_optional)
    if library in neighbours and not failure.is_module:
        return "in need of a library that another package must load first"
    if others_load or variants > 1:
        plug_in = "optional, and in need of a library that this machine lacks"
        return Severity.WARNING if failure.is_module and not is_optional else plug_in
    is_used = failure.is_module or contents.mentions(stem(failure.member.basename))
    return certainty(is_used and not is_optional and library not in neighbours)


def _is_exported_by_another(symbol: str, member: Member, contents: WheelIndex) -> bool:
    others = (binary for other, binary in contents.binaries.items() if other is not member)
    return any(symbol in binary.exports.all for binary in others)
