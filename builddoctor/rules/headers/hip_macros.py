"""CUDA export macros that hipify leaves without a working HIP counterpart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.cxx import filenames
from builddoctor.cxx.exports.macros import ExportMacro
from builddoctor.cxx.includes import Search
from builddoctor.model.english import listing
from builddoctor.model.location import Location
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks

EXPORT_MACRO_UNMAPPED = Rule(
    name="export-macro-unmapped",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="A CUDA export macro has no working counterpart in the HIP build",
    explanation=(
        "The HIP library is built with its own flag. A macro that still answers to the CUDA flag "
        "is then dllimport on the library's own definitions, which Windows compilers reject; on "
        "Linux both meanings are the same, so nothing shows. The rule reads the artifact's hipify "
        "table, if it has one, and its HIP sources, which may also use a HIP macro that nothing "
        "defines. A project that builds for HIP with the CUDA flag and macros is consistent."
    ),
    example="hipify converts the build flag to TORCH_HIP_BUILD_MAIN_LIB, not TORCH_CUDA_CPP_API.",
    cure="Define a HIP macro under the HIP build flag, and map the CUDA macro to it for hipify",
)
TABLE_NAME = r"(?:hipif|to_?hip|2hip).*\.(?:py|json|ya?ml)$"
TABLE_ENTRY = r"""["'](\w++)["']\s*+[,:]\s*+[(\[]?\s*+["'](\w++)["']"""
HIP_WORDS = ("hip", "rocm")
BUILD_FILES = ("CMakeLists.txt", ".cmake", "setup.py", "meson.build", "Makefile", ".bzl")


class MacroFault(NamedTuple):
    """A macro's problem, as the end of a sentence, and where it shows."""

    macro: str
    problem: str
    locations: list[Location]


@checks(EXPORT_MACRO_UNMAPPED)
def check_hip_macros(subject: Subject) -> Iterator[Finding]:
    tree = subject.tree
    if not tree.sources:
        return
    project = _Project(subject, tree)
    found, problems = Sightings[str, str](subject, EXPORT_MACRO_UNMAPPED), dict[str, str]()
    for macro, problem, places in [*project.faults_of_definitions(), *project.faults_of_uses()]:
        for place in places:
            found.add(problems.setdefault(macro, problem), place, macro)
    for group in found:
        names = sorted(set(group.evidence))
        message = f"{listing(names)} {'is' if len(names) == 1 else 'are'} {group.cause}"
        yield group.finding(message, key=names[0], details={"macros": names}, items=names)


def _as_hip(name: str, platform: str = "HIP") -> str:
    return name.replace("CUDA", platform).replace("cuda", platform.lower())


def _is_cuda_name(name: str) -> bool:
    return "cuda" in name.lower()


def _is_hip_name(name: str) -> bool:
    return re.search(r"(?<![A-Z])(?:HIP|ROCM)", name.upper()) is not None


def _is_hip_source(path: str) -> bool:
    is_possible = any(word in path.lower() for word in HIP_WORDS)
    return is_possible and not filenames.words_of(path).isdisjoint(HIP_WORDS)


class _Project:
    def __init__(self, subject: Subject, tree: SourceTree) -> None:
        self._names = subject.artifact.members
        self._tree = tree
        self._macros = tree.export_macros
        # The macros that export only under a CUDA flag.
        self._cuda = {
            name: macro
            for name, macro in self._macros.items()
            if any(map(_is_cuda_name, macro.switches))
            and not any(map(_is_hip_name, macro.switches))
        }

    @cached_property
    def _table(self) -> dict[str, str]:
        paths = [name for name in self._names if "hip" in name and re.search(TABLE_NAME, name)]
        lines = (line for path in paths for line in self._tree.text(path).split("\n"))
        text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
        entries = re.findall(TABLE_ENTRY, text)
        return {old: new for old, new in entries if "cu" in old.lower()}

    @cached_property
    def _build_text(self) -> str:
        paths = [name for name in self._names if name.endswith(BUILD_FILES)]
        return "\n".join(map(self._tree.text, paths))

    def _hip_flag(self, macro: ExportMacro) -> str | None:
        """The flag that the HIP build of its library sets, if there is evidence of one."""
        switches = {flag for each in self._macros.values() for flag in each.switches}
        for flag in filter(_is_cuda_name, macro.switches):
            if self._table.get(flag, flag) != flag:
                return self._table[flag]
            for twin in (_as_hip(flag), _as_hip(flag, "ROCM")):
                if twin != flag and (twin in switches or twin in self._build_text):
                    return twin
        return None

    def faults_of_definitions(self) -> Iterator[MacroFault]:
        for name, macro in self._cuda.items():
            flag = self._hip_flag(macro)
            # hipify renames all that is in a CUDA directory's own headers, flags and macros alike.
            is_converted = "cuda" in filenames.words_of(macro.locations[0].path.rpartition("/")[0])
            if _is_hip_name(name) and not _is_cuda_name(name):
                flags = listing(macro.switches)
                yield MacroFault(name, f"for HIP but switched by {flags}", macro.locations)
            elif is_converted:
                continue
            elif self._table.get(name, name) != name:
                if not self._is_defined(self._table[name]):
                    problem = f"converted by hipify to {self._table[name]}, which is not defined"
                    yield MacroFault(name, problem, macro.locations)
            elif flag and (self._table or self._lacks_twin(macro, flag)):
                yield MacroFault(name, _imports_under(flag), macro.locations)

    def _lacks_twin(self, macro: ExportMacro, flag: str) -> bool:
        """With no table to read: a twin may have another name, so the macros are counted too."""
        for_hip = [each for each in self._macros.values() if flag in each.switches]
        for_cuda = [each for each in self._cuda.values() if self._hip_flag(each) == flag]
        return _as_hip(macro.name) not in self._macros and 0 < len(for_hip) < len(for_cuda)

    def _is_defined(self, name: str) -> bool:
        paths = [path for path, facts in self._tree.sources.items() if name in facts.macro_words]
        sources = map(self._tree.source, paths)
        in_sources = any(each.name == name for source in sources for each in source.definitions)
        return in_sources or name in self._build_text

    def faults_of_uses(self) -> Iterator[MacroFault]:
        problems = {}
        undefined = "used in HIP sources but defined nowhere"
        for name, macro in self._cuda.items():
            twin = self._table.get(name, _as_hip(name))
            if twin != name and not self._is_defined(twin):
                problems[twin] = undefined
            if self._table.get(name, name) == name and (flag := self._hip_flag(macro)):
                problems[name] = _imports_under(flag)
        if not problems:
            return
        used = re.compile(rf"\b(?:{'|'.join(map(re.escape, problems))})\b")
        # A header that hipify has yet to write may be what defines the macro.
        incomplete = Search(self._tree.graph, _is_hipified_header)
        for path in filter(_is_hip_source, self._tree.sources):
            text = self._tree.text(path)
            if not any(name in text for name in problems):
                continue
            source = self._tree.source(path)
            for match in used.finditer(source.code):
                if problems[match[0]] != undefined or not incomplete.succeeds_from(path):
                    place = source.location(path, match.start())
                    yield MacroFault(match[0], problems[match[0]], [place])


def _is_hipified_header(name: str) -> bool:
    """Whether hipify writes it. ROCm's own are such as hip/hip_runtime.h."""
    return _is_hip_source(name) and not name.startswith(("hip", "roc"))


def _imports_under(flag: str) -> str:
    return (
        f"left to the CUDA build flag, while the HIP build sets {flag}: "
        "on Windows that library imports what it should export"
    )
