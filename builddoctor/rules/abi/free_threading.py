"""Extensions that were compiled for the GIL, in a wheel for a free-threaded Python."""

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role, role_of
from builddoctor.binaries.facts import Binary
from builddoctor.platforms.file_patterns import extension_name
from builddoctor.platforms.interpreter import PYTHON_DLL
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks

BUILT_FOR_THE_GIL = Rule(
    name="built-for-the-gil",
    families=("abi",),
    severity=Severity.ERROR,
    summary="An extension in a free-threaded wheel counts references as under the GIL",
    explanation=(
        "A free-threaded Python lays objects out differently. Its `Py_DECREF` calls "
        "`_Py_DecRefShared`, and an extension that calls only `_Py_Dealloc` was compiled with the "
        "usual headers. It is found and loaded, and then crashes."
    ),
    example="An abi3 extension in a cp313-cp313t wheel.",
    cure="Build with the free-threaded Python, with Py_GIL_DISABLED and without Py_LIMITED_API",
)
SHARED_COUNTS = frozenset({"_Py_DecRefShared", "_Py_MergeZeroLocalRefcount"})


@checks(BUILT_FOR_THE_GIL)
def reference_counts(subject: Subject) -> Iterator[Finding]:
    tags = subject.artifact.tags
    if not (tags and any(abi.endswith("t") for abi in tags.abis)):
        return
    found = Sightings[None, None](subject, BUILT_FOR_THE_GIL)
    for member, binary in subject.loading.binaries:
        name = extension_name(member.name)
        is_found = name and (name.version is None or "t" in name.flags)
        if is_found and role_of(member, binary) is Role.EXTENSION and _counts_plainly(binary):
            found.add(None, member.name)
    for group in found:
        yield group.finding(
            f"{group.who('was', 'were')} compiled for a Python with the GIL, but the wheel is "
            f"tagged {'.'.join(tags.abis)}"
        )


def _counts_plainly(binary: Binary) -> bool:
    dlls = filter(None, (PYTHON_DLL.fullmatch(name.lower()) for name in binary.needed_names))
    if any(dll["minor"] and not dll["free"] for dll in dlls):
        return False  # it is reported for the DLL that it lacks
    return "_Py_Dealloc" in binary.imported and SHARED_COUNTS.isdisjoint(binary.imported)
