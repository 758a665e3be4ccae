"""One header, compiled alone for one target, and then made to print its types."""

import os
import re
from functools import cached_property
from typing import NamedTuple

from builddoctor.analysis.headers.compiler import Compiler
from builddoctor.analysis.headers.staging import Stage
from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.cxx.diagnostics import Diagnostic
from builddoctor.cxx.streams.operators import Streams
from builddoctor.cxx.streams.probes import Probe, probes_for
from builddoctor.model import limits
from builddoctor.model.location import Location
from builddoctor.platforms.targets import Target

UNIT_NAME = "builddoctor-unit."
CXX_ONLY = r"\b(?:namespace|template|class)\b|::"
# The probes follow the lines that include the header and <ostream>.
FIRST_PROBE_LINE = 3


class CompileFailure(NamedTuple):
    """A compiler's first error. `place` is None if that lies outside the artifact."""

    message: str
    place: Location | None
    missing_file: str | None = None
    is_refusal: bool = False
    # Where a system's header failed; or the type that cannot be printed, and under which macro.
    outside: str = ""
    printed_type: str = ""
    macro: str | None = None


def _is_ambiguity(message: str) -> bool:
    return "ambiguous" in message and "<<" in message


class HeaderCompiler:
    """Compiles an artifact's headers, each alone."""

    def __init__(self, tree: SourceTree, stage: Stage, compiler: Compiler) -> None:
        self._tree, self._stage, self._compiler = tree, stage, compiler
        self._probes: dict[str, list[Probe]] = {}

    def run(self, header: str, target: Target) -> CompileFailure | None:
        unit = f'#include "{(self._stage.root / header).as_posix()}"\n'
        first: Diagnostic | None = None
        for standard in self._compiler.standards:
            flags = [*standard, *self._stage.flags]
            if not (errors := self._compiler.errors(unit, target, flags)):
                return self._print_types(header, unit, target, flags)
            first = first or errors[0]
            if first.missing_file:
                return self._failure(first)
        assert first
        if header.endswith(".h") and not re.search(CXX_ONLY, self._tree.source(header).code):
            if not (errors := self._compiler.errors(unit, target, self._stage.flags, as_c=True)):
                return None
            # In a header that may be C, the C++ error may only be about the language.
            if self._stage.member_at(first.file) == header and not errors[0].missing_file:
                first = errors[0]
        return self._failure(first)

    def _print_types(
        self, header: str, include: str, target: Target, flags: list[str]
    ) -> CompileFailure | None:
        """The first ambiguity in printing its types, and the guarded ones that it includes."""
        own = self._probes_in(header)
        below = dict.fromkeys(found for _, _, found in self._tree.graph.closure(header))
        guarded = [each for path in below if path for each in self._guarded.get(path, ())]
        probes = list({each.code: each for each in [*guarded, *own]}.values())
        if not probes:
            return None
        macros = list(dict.fromkeys(name for each in probes for name in each.guards))
        limits.require_within(len(macros), limits.GUARD_MACROS, f"guard macros below {header}")
        unit = "\n".join([f"{include}#include <ostream>", *(each.code for each in probes), ""])
        for macro in [None, *macros]:
            extra = ["-fno-access-control", *([f"-D{macro}"] if macro else [])]
            for error in self._compiler.errors(unit, target, [*flags, *extra]):
                # A guard may remove the type too, or leave it unprintable on purpose.
                if UNIT_NAME in error.file and _is_ambiguity(error.message):
                    probe = probes[error.line - FIRST_PROBE_LINE]
                    return CompileFailure(
                        error.message, probe.location, printed_type=probe.type_name, macro=macro
                    )
        return None

    @cached_property
    def _guarded(self) -> dict[str, list[Probe]]:
        sources = self._tree.sources.items()
        paths = [path for path, facts in sources if facts.stream_suspects]
        return {path: [each for each in self._probes_in(path) if each.guards] for path in paths}

    def _probes_in(self, path: str) -> list[Probe]:
        if path not in self._probes:
            self._probes[path] = list(probes_for(path, Streams(self._tree.source(path))))
        return self._probes[path]

    def _failure(self, error: Diagnostic) -> CompileFailure:
        message = self._stage.shorten(error.message)
        member = self._stage.member_at(error.file)
        if member is None or member not in self._tree.members:
            where = f"{os.path.basename(error.file)}:{error.line}"
            return CompileFailure(message, None, error.missing_file, outside=where)
        lines = self._tree.text(member).split("\n")
        text = " ".join("".join(lines[error.line - 1 : error.line]).split())
        place = Location(member, error.line, "".join(filter(str.isprintable, text[:160])))
        is_refusal = re.match(r"# ?error\b", text) is not None
        return CompileFailure(message, place, error.missing_file, is_refusal)
