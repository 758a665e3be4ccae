"""Extensions that do not export the function that Python calls to import them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.simulation import Entry, Simulation
from builddoctor.analysis.python.loading_calls import Effect
from builddoctor.binaries.facts import Binary
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import extension_name
from builddoctor.rules import Finding, Subject, checks
from builddoctor.rules.symbols.imports import EXPORT_MISSING

CREATES_MODULE = frozenset(("PyModule_Create2", "PyModuleDef_Init"))
CUSTOM_IMPORT = r"spec_from_file_location|ExtensionFileLoader|load_dynamic|create_dynamic"


@checks(EXPORT_MISSING)
def module_initialisers(subject: Subject) -> Iterator[Finding]:
    loaded, reported = subject.loading, set()
    linked = {need.name.rpartition("/")[2] for _, item in loaded.binaries for need in item.needs}
    for entry in loaded.entries:
        member, binary = entry.member, entry.loader.root.binary
        name = extension_name(member.name)
        if name is None or binary.executable or member in reported or member.basename in linked:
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
    binary, code = entry.loader.root.binary, loaded.code
    wanted = f"PyInit_{module}"
    if entry.role is Role.LIBRARY and module.startswith("lib") and not _creates_module(binary):
        return None
    mangled = re.compile(rf"_Z\d+{re.escape(wanted)}v|\?{re.escape(wanted)}@@")
    if any(map(mangled.match, binary.exports.all)):
        return ", only a C++ function of that name"
    is_imported = loaded.import_order.includes(entry.loader.root.file)
    by_path = code.opens(entry.loader.root.file) or providers.frameworks_of(binary.needed_names)
    if binary.python_modules:
        if not is_imported and (
            by_path or entry.role is Role.LIBRARY or code.mentions(CUSTOM_IMPORT)
        ):
            return None
        return f", but PyInit_{binary.python_modules[0]}"
    if by_path and not is_imported and not _creates_module(binary):
        return None
    if loaded.site.scanner.defined_symbols(entry.member, binary.arch, [wanted]).result():
        return ": it defines the function, but hides it"
    if is_imported or (_creates_module(binary) and entry.role is Role.EXTENSION):
        return ", so it cannot be imported"
    opens_some = any(code.calls(Effect.LOAD))
    if entry.role is Role.EXTENSION and not opens_some and not code.names(entry.member):
        return ", and no Python here opens it by path"
    return None


def _creates_module(binary: Binary) -> bool:
    return any(not CREATES_MODULE.isdisjoint(group.names.all) for group in binary.imports)
