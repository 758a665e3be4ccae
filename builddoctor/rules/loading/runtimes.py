"""Language runtimes: left out, shipped under their system names, or linked by mistake."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.usage import Use
from builddoctor.artifacts.model import Kind
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Status
from builddoctor.model.english import listing
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.file_patterns import stem
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if
from builddoctor.rules.fingerprints import released_key

RUNTIME_NOT_BUNDLED = Rule(
    name="runtime-not-bundled",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A Visual C++ runtime is needed that Python does not ship",
    explanation=(
        "CPython brings vcruntime140.dll, but not msvcp140.dll or vcomp140.dll. Build machines "
        "have them; a fresh Windows or a container does not. A debug runtime is an error: only "
        "Visual Studio installs one, and it may not be redistributed."
    ),
    example="llvmlite.dll imports MSVCP140.dll, and the wheel has no copy.",
    cure="Bundle it with `delvewheel repair`, or link the runtime statically",
    needs_platform=True,
)
LIBRARY_NAME_CLASH = Rule(
    name="library-name-clash",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A common runtime is shipped under its system name",
    explanation=(
        "A process holds one library of each name. Packages imported later get this copy, which "
        "may be too old for them, and this package gets theirs if they come first. OpenMP runtimes "
        "are exempt: a second one in a process is the greater harm."
    ),
    example="pyarrow/msvcp140.dll, or a bundled libstdc++.so.6.",
    cure="Give the copy a unique name, as auditwheel and delvewheel do",
)
LINKS_LIBPYTHON = Rule(
    name="links-libpython",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A binary links to libpython",
    explanation=(
        "Outside Windows, Android and iOS an extension takes Python's symbols from the running "
        "interpreter. Many interpreters have no shared libpython, so the import fails, and with "
        "others a second interpreter is loaded into the process. It is an error if the library is "
        "another version's, or is named by its path on the build machine."
    ),
    example="An extension with NEEDED libpython3.12.so.1.0.",
    cure="Do not link it (CMake: Python::Module, not Python::Python)",
    needs_platform=True,
)


@checks(RUNTIME_NOT_BUNDLED)
def visual_cxx_runtime(subject: Subject) -> Iterator[Finding]:
    found = Sightings[bool, str](subject, RUNTIME_NOT_BUNDLED)
    for _, edge in subject.loading.links_to(providers.provider_of):
        name = edge.need.name.lower()
        # The launchers in a pure wheel are copied to where Python's own runtime is.
        if subject.artifact.is_pure and interpreter.ships_with_python(name, None):
            continue
        if edge.status is Status.MISSING and providers.provider_of(name) is providers.VISUAL_CXX:
            is_debug = bool(providers.DEBUG_RUNTIME.fullmatch(stem(name)))
            found.add(is_debug, edge.source.file.member.name, name, severity=error_if(is_debug))
    for group in found:
        names, what = sorted(set(group.evidence)), "which neither Python nor Windows ships"
        what = "a debug runtime that only Visual Studio has" if group.cause else what
        yield group.finding(
            f"{group.who('needs', 'need')} {listing(names)}, {what}",
            key=released_key("debug_runtime" if group.cause else "release_runtime"),
            fix="Build in release mode (/MD, not /MDd)" if group.cause else None,
            details={"libraries": names},
            items=names,
        )


@checks(LIBRARY_NAME_CLASH)
def runtimes_under_system_names(subject: Subject) -> Iterator[Finding]:
    loaded = subject.loading
    found = Sightings[None, str](subject, LIBRARY_NAME_CLASH)
    in_python = (x for x in loaded.entries if x.role is not Role.EXECUTABLE)
    images = {x.binary: x for entry in in_python for x in entry.loader.images.values()}
    for image in images.values() if subject.artifact.kind is Kind.WHEEL else ():
        name = image.file.name.lower()
        if image.binary.format is not Format.PE:
            name = image.binary.own_name or name
        # On macOS, only an install name that others use too can stand in for their library.
        name = name.removeprefix("@rpath/").removeprefix("/usr/lib/")
        if image.file.artifact is subject.artifact and providers.COMMON_RUNTIME.fullmatch(name):
            found.add(None, image.file.member.name, name)
    for group in found:
        names = sorted(set(group.evidence))
        message = f"it ships {listing(names)} under the name that other packages load too"
        yield group.finding(message, details={"libraries": names}, items=names)


def _is_python(name: str) -> bool:
    return bool(
        interpreter.PYTHON_DLL.fullmatch(name.lower()) or interpreter.LIBPYTHON.search(name)
    )


@checks(LINKS_LIBPYTHON)
def libpython(subject: Subject) -> Iterator[Finding]:
    tags = subject.artifact.tags
    any_version = tags and not tags.oldest_python and "none" in tags.abis and not tags.pure
    found = Sightings[None, str](subject, LINKS_LIBPYTHON)
    for entry, edge in subject.loading.links_to(_is_python):
        name = edge.need.name
        dll = interpreter.PYTHON_DLL.fullmatch(name.lower())
        if dll and not (dll["minor"] and any_version and entry.role is Role.LIBRARY):
            continue
        is_own = edge.status is Status.FOUND and entry.role is not Role.EXTENSION
        is_wrong = name.startswith("/") or interpreter.is_of_another_python(name, tags)
        is_wrong = is_wrong and edge.status is Status.INTERPRETER and not edge.need.optional
        is_mobile = entry.loader.system.libc == "bionic" or edge.source.binary.is_for_ios
        if is_wrong or not (is_own or is_mobile):
            is_fact = is_wrong and subject.loading.use_of(entry) is Use.DIRECT
            found.add(None, edge.source.file.member.name, name, severity=error_if(is_fact))
    for group in found:
        names = sorted(set(group.evidence))
        lacking = (
            "the Python that users have" if group.severity is Severity.ERROR else "many Pythons"
        )
        verb = "lacks" if group.severity is Severity.ERROR else "lack"
        message = f"{group.who('links', 'link')} {listing(names)}, which {lacking} {verb}"
        yield group.finding(message, details={"libraries": names}, items=names)
