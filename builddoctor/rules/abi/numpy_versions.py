"""Binaries that were built for NumPy 1, in a wheel that lets pip install NumPy 2."""

from collections.abc import Iterator

from packaging.utils import canonicalize_name

from builddoctor.analysis.loading.usage import Use
from builddoctor.artifacts import requirements
from builddoctor.binaries.facts import NumPyUse
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if

NUMPY_ABI = Rule(
    name="numpy-abi",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A binary is built for NumPy 1, and the wheel admits NumPy 2",
    explanation=(
        "NumPy 2 exists from Python 3.9 on, and refuses a module that was compiled with NumPy 1's "
        "headers. It is a warning for an old pybind11, which imports and then misreads arrays, "
        "and where NumPy is not required directly, since another requirement may hold it back."
    ),
    example="An extension built with NumPy 1.26, and Requires-Dist: numpy>=1.7.",
    cure="Build with NumPy 2 and pybind11 2.12 or later, or require numpy<2",
)
FIRST_PYTHON = (3, 9)
EFFECTS = {
    NumPyUse.C_API: "built with NumPy 1's headers, which NumPy 2 refuses",
    NumPyUse.BINDINGS: "built with bindings that read NumPy 2's arrays wrongly",
}


@checks(NUMPY_ABI)
def numpy_2(subject: Subject) -> Iterator[Finding]:
    artifact, loaded = subject.artifact, subject.loading
    is_numpy = artifact.project == "numpy"
    if is_numpy or not artifact.metadata or max(artifact.pythons, default=(0, 0)) < FIRST_PYTHON:
        return
    wanted = requirements.applicable(artifact, artifact.tags)
    wanted = [item for item in wanted if canonicalize_name(item.name) == "numpy"]
    releases = (f"2.{minor}.{micro}" for minor in range(10) for micro in range(7))
    if wanted and not any(all(x in item.specifier for item in wanted) for x in releases):
        return
    found = Sightings[NumPyUse, None](subject, NUMPY_ABI)
    for member, binary in loaded.binaries:
        # Bindings carry that code along whether or not the package takes arrays.
        if (use := binary.old_numpy) and (wanted or use is NumPyUse.C_API):
            is_direct = loaded.use_of(loaded.entry_for(member, binary)) is Use.DIRECT
            is_fact = wanted and use is NumPyUse.C_API and is_direct
            found.add(use, member.name, severity=error_if(is_fact))
    admits = f"`numpy{wanted[0].specifier}` admits NumPy 2" if wanted else "nothing rules that out"
    for group in found:
        message = f"{group.who('is', 'are')} {EFFECTS[group.cause]}; {admits}"
        yield group.finding(message, key=group.cause.name)
