"""C++ and OpenMP runtimes that go wrong beside another copy in the same process."""

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.usage import Use
from builddoctor.analysis.symbols.torch_range import leads_into_torch
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Edge, Image, Status
from builddoctor.model.english import listing
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import has_repair_hash, is_named_like_binary, stem
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks

EXPORTED_LIBSTDCXX = Rule(
    name="exported-libstdcxx",
    families=("exports",),
    severity=Severity.WARNING,
    summary="An extension exports a libstdc++ that is linked into it",
    explanation=(
        "glibc merges the two runtimes' unique symbols, such as the ids of locale facets, once any "
        "other package loads libstdc++.so.6. Streams and regular expressions then crash, "
        "depending on the order of imports."
    ),
    example="An extension linked with -static-libstdc++ alone.",
    cure="Add -Wl,--exclude-libs,ALL, or link libstdc++ dynamically",
)
CONSTEXPR_MUTEX = Rule(
    name="constexpr-mutex",
    families=("abi",),
    severity=Severity.WARNING,
    summary="A std::mutex needs a newer msvcp140.dll than the process may have",
    explanation=(
        "Visual Studio 17.10 stopped calling `_Mtx_init_in_situ`. The first lock crashes with an "
        "older msvcp140.dll, such as one that another package has loaded. A copy under a name of "
        "its own is safe."
    ),
    example="An extension that imports _Mtx_lock from MSVCP140.dll, used after PyQt5.",
    cure="Define _DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR, or bundle the DLL with `delvewheel repair`",
)
SECOND_OPENMP = Rule(
    name="second-openmp",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="Two OpenMP runtimes end up in one process",
    explanation=(
        "LLVM's and Intel's runtimes abort with 'OMP: Error #15', or crash, when they meet each "
        "other or a second copy. The wheel's own are compared with one another, with those of "
        "each `--with` wheel, and with that of a torch that it requires. GNU's and Microsoft's "
        "tolerate company."
    ),
    example="A macOS extension with .dylibs/libomp.dylib, used beside torch.",
    cure="Link one runtime; beside torch, use its copy through an rpath to torch/lib",
)
# The library's own functions. A toolset's libstdc++_nonshared.a has none of them.
OF_LIBSTDCXX = frozenset({"_ZNSt6locale7classicEv", "_ZNSt8ios_base4InitC1Ev"})
INTOLERANT_OPENMP = ("omp", "iomp5", "iomp5md", "omp140.x86_64", "omp140.aarch64")


@checks(EXPORTED_LIBSTDCXX)
def static_libstdcxx(subject: Subject) -> Iterator[Finding]:
    found = Sightings[None, None](subject, EXPORTED_LIBSTDCXX)
    for member, binary in subject.loading.binaries:
        is_runtime = stem(binary.own_name or member.name) in providers.CXX_RUNTIME.libraries.split()
        has_copy = binary.exports.among(OF_LIBSTDCXX)
        if has_copy and binary.format is Format.ELF and not (binary.executable or is_runtime):
            found.add(None, member.name)
    for group in found:
        yield group.finding(f"{group.who('exports', 'export')} a static copy of libstdc++")


@checks(CONSTEXPR_MUTEX)
def mutexes(subject: Subject) -> Iterator[Finding]:
    found = Sightings[None, None](subject, CONSTEXPR_MUTEX)
    for entry, edge in subject.loading.links_to(lambda name: name.lower() == "msvcp140.dll"):
        if edge.status is Status.FOUND:
            continue
        imported = edge.source.binary.imported
        is_new = "_Mtx_lock" in imported and imported.isdisjoint(("_Mtx_init_in_situ", "_Mtx_init"))
        if is_new and entry.role is not Role.EXECUTABLE:
            found.add(None, edge.source.file.member.name)
    for group in found:
        yield group.finding(
            f"{group.who('locks', 'lock')} a std::mutex that crashes with an msvcp140.dll from "
            "before 14.40, and the wheel leaves it to the process which copy is used"
        )


@checks(SECOND_OPENMP)
def openmp_runtimes(subject: Subject) -> Iterator[Finding]:
    loaded = subject.loading
    links = [
        (entry, _identity(edge.target), edge)
        for entry, edge in loaded.links_to(lambda name: "omp" in name.lower())
        if edge.target and edge.target.file.artifact is subject.artifact
        if stem(edge.target.file.name) in INTOLERANT_OPENMP and entry.role is not Role.EXECUTABLE
    ]
    # Who uses a file is slow to learn, so it is asked only once there may be two runtimes.
    if _second_runtime(subject, {name: edge for _, name, edge in links}):
        used = {name: edge for entry, name, edge in links if loaded.use_of(entry) is Use.DIRECT}
        yield from _second_runtime(subject, used)


def _second_runtime(subject: Subject, own: dict[str, Edge]) -> list[Finding]:
    paths = sorted(edge.file.member.name for edge in own.values() if edge.file)
    if not (paths and (others := paths[1:] or list(_of_others(subject, own)))):
        return []
    message = f"it loads {paths[0]}, a second OpenMP runtime beside {listing(others)}"
    return [SECOND_OPENMP.finding(subject, message, paths)]


def _identity(image: Image) -> str:
    """What a loader tells one library from another by."""
    is_macho = image.binary.format is Format.MACHO
    return image.file.path if is_macho else (image.binary.own_name or image.file.name).lower()


def _of_others(subject: Subject, own: dict[str, Edge]) -> Iterator[str]:
    for companion in subject.companions:
        for member in companion.members.values():
            name = member.basename.lower()
            if is_named_like_binary(name) and stem(name) in INTOLERANT_OPENMP and name not in own:
                yield f"{companion.path.name}'s {member.basename}"
    if not subject.torch.is_expected:
        return
    paths = (path for edge in own.values() for path in edge.source.binary.search_path)
    if any(map(leads_into_torch, paths)):
        return  # it may take torch's copy first
    shared = {stem(name) for name in own if "/" not in name and not has_repair_hash(name)}
    builds = subject.torch.admitted
    if builds and all(x.libraries.keys() & set(INTOLERANT_OPENMP) - shared for x in builds):
        yield "torch's"
