"""Extensions that do not export the function that Python calls to import them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Entry, Role
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.platforms.file_patterns import extension_name
from builddoctor.platforms.interpreter import PYTHON_SYMBOL
from builddoctor.rules import Finding, Subject, checks
from builddoctor.rules.symbols.imports import EXPORT_MISSING


@checks(EXPORT_MISSING)
def module_initialisers(subject: Subject) -> Iterator[Finding]:
    loaded, reported = subject.loading, set()
    for entry in loaded.entries:
        member, binary = entry.member, entry.loader.root.binary
        name = extension_name(member.name)
        if name is None or binary.executable or member in reported or member in loaded.usage.linked:
            continue
        module = name.module
        if module in binary.python_modules or f"init{module}" in binary.exports.all:
            continue
        if module.isascii() and (problem := _problem(loaded, entry, module)):
            reported.add(member)
            yield EXPORT_MISSING.finding(
                subject,
                f"{member.basename} does not export PyInit_{module}{problem}",
                [member.name],
                key=f"init {member.name}",
                fix=f"Declare PyInit_{module} with PyMODINIT_FUNC, keep it in any export list, "
                "and name the module as its file",
                details={"library": member.basename, "symbols": [f"PyInit_{module}"]},
                items=[f"PyInit_{module}"],
            )


def _problem(loaded: Simulation, entry: Entry, module: str) -> str | None:
    """Why it cannot be imported, unless it is only named like an extension."""
    binary, wanted = entry.loader.root.binary, f"PyInit_{module}"
    mangled = re.compile(rf"_Z\d+{re.escape(wanted)}v|\?{re.escape(wanted)}@@")
    uses_python = any(PYTHON_SYMBOL.match(x) for group in binary.imports for x in group.names.all)
    if not (uses_python or entry.role is Role.EXTENSION) and module.startswith("lib"):
        return None
    if any(map(mangled.match, binary.exports.all)):
        return ", only a C++ function of that name"
    is_imported = loaded.usage.is_imported(entry.member, entry.loader.system)
    is_opened = loaded.usage.is_named(entry.member, entry.loader.system)
    if binary.python_modules:
        is_public = entry.role is Role.EXTENSION and not (
            is_opened or loaded.frameworks_under(entry)
        )
        return f", but PyInit_{binary.python_modules[0]}" if is_imported or is_public else None
    if is_opened and not (is_imported or binary.creates_module):
        return None
    if loaded.site.scanner.defined_symbols(entry.member, binary.arch, [wanted]).result():
        return ": it defines the function, but hides it"
    if is_imported or entry.role is Role.EXTENSION:
        return ", so it cannot be imported"
    name = extension_name(entry.member.name)
    is_alone = loaded.usage.is_direct(entry.member, binary, entry.loader.system)
    is_for_import = name and name.certain and is_alone and not loaded.frameworks_under(entry)
    return ", and nothing else here can open it" if is_for_import else None
