"""Imports that fail on a fresh installation: of a lost module, or of one that is not required."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from builddoctor.analysis.python.certainty import Certainty
from builddoctor.analysis.python.package_imports import LostModule, PackageImports
from builddoctor.analysis.python.standard_library import UserMachine
from builddoctor.artifacts import requirements
from builddoctor.artifacts.model import Kind
from builddoctor.model.english import listing
from builddoctor.platforms import interpreter, providers
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if
from builddoctor.rules.symbols.torch_dependency import torch_links

MODULE_MISSING = Rule(
    name="module-missing",
    families=("imports",),
    severity=Severity.ERROR,
    summary="The package imports a module of its own that is not in the wheel",
    explanation=(
        "It is an error at the top level of a module that the package always imports, or of a "
        "public one directly in the package. It is a warning in a deeper one, which users may "
        "never import, and a note if that only wraps an extension which this build leaves out. "
        "Behind `try` it is an error if a platform wheel has no native code at "
        "all, and a warning if a stub or a Cython source shows that an extension was meant. What "
        "an import hook, an extension or a sibling distribution may supply is left to a run."
    ),
    example="river 0.24.0 has 7 of its 465 Python files.",
    cure="Correct the build's list of packages, and make it fail if an extension does not build",
)
IMPORT_UNDECLARED = Rule(
    name="import-undeclared",
    families=("imports",),
    severity=Severity.WARNING,
    summary="Importing the package imports a distribution that it does not require",
    explanation=(
        "It works while another requirement happens to bring that distribution. An import name "
        "need not be like its distribution's, so an unfamiliar one is reported only if every "
        "requirement is accounted for."
    ),
    example="`import pkg_resources` on Windows, without setuptools among the requirements.",
    cure="Add it to the project's dependencies, or import it only where it is needed",
)


@checks(MODULE_MISSING, IMPORT_UNDECLARED)
def imports(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    if artifact.kind is not Kind.WHEEL or artifact.damaged:
        return
    markers = requirements.marker_environment(artifact.tags)
    machine = UserMachine(markers, interpreter.exact_python(artifact.tags))
    found = PackageImports(subject.loading.sources, machine)
    yield from _lost(subject, found)
    yield from _undeclared(subject, found)


def _lost(subject: Subject, imports: PackageImports) -> Iterator[Finding]:
    found = Sightings[Certainty, str](subject, MODULE_MISSING)
    if_tried = functools.partial(_severity_if_tried, subject)
    for item in imports.lost(if_tried):
        is_sure = item.certainty is Certainty.ALWAYS
        severity = _severity_if_sure(subject, item) if is_sure else if_tried(item.path)
        if item.importer.file and severity:
            found.add(item.certainty, item.importer.file.member.name, item.name, severity=severity)
    for group in found:
        names, is_tried = sorted(set(group.evidence)), group.cause is Certainty.TRIED
        verbs = ("tries to import", "try to import") if is_tried else ("imports", "import")
        yield group.finding(
            f"{group.who(*verbs)} {listing(names)}, which the wheel lacks",
            key=group.cause.name,
            details={"modules": names},
            items=names,
        )


def _severity_if_sure(subject: Subject, item: LostModule) -> Severity:
    # A wrapper is often shipped for each extension that some build has.
    is_left_out = item.name.rpartition(".")[2].startswith("_") and subject.artifact.native
    if is_left_out and not item.is_at_the_front:
        return Severity.NOTE
    return error_if(item.is_at_the_front)


def _severity_if_tried(subject: Subject, path: str) -> Severity | None:
    artifact, site = subject.artifact, subject.loading.site
    if artifact.is_pure:
        return None
    has_abi = bool(artifact.tags and "none" not in artifact.tags.abis)
    if has_abi and not artifact.native and artifact.tags and artifact.tags.platforms:
        return Severity.ERROR
    is_meant = any(site.find(path + suffix) for suffix in (".pyi", ".pyx"))
    return Severity.WARNING if is_meant else None


def _undeclared(subject: Subject, imports: PackageImports) -> Iterator[Finding]:
    from stdlibs import py3

    artifact, known = subject.artifact, providers.plain_modules()
    required = {canonicalize_name(x.name) for x in requirements.applicable(artifact, artifact.tags)}
    names = imports.foreign_names - py3.module_names - {"__main__"}
    frameworks = {framework.name for framework in providers.FRAMEWORKS}
    if torch_links(subject):
        names -= frameworks  # dependency-undeclared answers for it
    unexplained = required - set(known.values()) - set(map(canonicalize_name, names))
    found = Sightings[None, str](subject, IMPORT_UNDECLARED)
    for name in sorted(names):
        distribution = known.get(name, canonicalize_name(name))
        is_required = any(distribution in x or providers.resembles(name, x) for x in required)
        is_familiar = name in known or distribution in artifact.declared | frameworks
        is_suspect = not is_required and (is_familiar or not unexplained)
        if is_suspect and (module := imports.always_importing(name)) and module.file:
            found.add(None, module.file.member.name, name)
    for group in found:
        yield group.finding(
            f"importing the package imports {listing(group.evidence)}, which it does not require",
            details={"modules": group.evidence},
            items=group.evidence,
        )
