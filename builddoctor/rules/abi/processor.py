"""Binaries that need a newer processor, or more thread-local room, than users have."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Entry, Role
from builddoctor.analysis.loading.usage import Use
from builddoctor.loaders.loader import Status
from builddoctor.platforms.cpus import oldest_cpu
from builddoctor.platforms.file_patterns import REPAIR_HASH
from builddoctor.platforms.providers import CXX_RUNTIME, OPENMP, provider_of
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if

CPU_TOO_NEW = Rule(
    name="cpu-too-new",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A binary is built for a newer x86-64 level than --cpu, by default x86-64-v2",
    explanation=(
        "glibc refuses a file whose ISA note demands more than the processor has. It is a warning "
        "where the note shows only that a module uses AVX2 or AVX-512, and nothing that it loads "
        "asks the processor first. One of several builds is exempt. Most compilers write no such "
        "note; `--emulate` needs none."
    ),
    example="An extension built with -march=native on a server.",
    cure="Build without -march=native, or declare the level with --cpu",
    needs_platform=True,
)
STATIC_TLS = Rule(
    name="static-tls",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A library needs more static thread-local storage than glibc keeps for it",
    explanation=(
        "Variables in the initial-exec model come out of about 1,700 bytes, which all libraries "
        "that are opened late must share. Then the import fails with 'cannot allocate memory in "
        "static TLS block'. It is a warning past 1,000 bytes, or 400 on aarch64 and ppc64le, where "
        "ordinary variables use that room up too."
    ),
    example="An extension with jemalloc, configured without --disable-initial-exec-tls.",
    cure="Compile with -ftls-model=global-dynamic",
    needs_platform=True,
)
RUNTIMES = (CXX_RUNTIME, OPENMP)
SPARE_TLS_BYTES = 2048
RISKY_TLS_BYTES, RISKY_TLS_BYTES_ELSEWHERE = {"aarch64": 400, "ppc64le": 400}, 1000


@checks(CPU_TOO_NEW)
def isa_levels(subject: Subject) -> Iterator[Finding]:
    loaded, cpu = subject.loading, oldest_cpu("x86_64", subject.options.cpu)
    assert cpu
    oldest = int(cpu.name[-1])
    levels = {entry: _level(entry, oldest) for entry in loaded.entries}
    late = {entry: level for entry, level in levels.items() if level[1] > oldest}
    found = Sightings[bool, int](subject, CPU_TOO_NEW)
    for entry, (is_demanded, level, path) in late.items():
        if loaded.use_of(entry, {x.member for x in late}) is Use.DIRECT:
            found.add(is_demanded, path, level, severity=error_if(is_demanded))
    for group in found:
        name = f"x86-64-v{max(group.evidence)}"
        message = f"{group.who('demands', 'demand')} {name}, so glibc refuses to load on {cpu.name}"
        if not group.cause:
            message = f"{group.who('uses', 'use')} {name} instructions without asking the "
            message += f"processor, and may crash on {cpu.name}"
        yield group.finding(message, key=group.severity, details={"level": name})


def _level(entry: Entry, oldest: int) -> tuple[bool, int, str]:
    """Whether a level is demanded or only used, which it is, and by what file."""
    images, root = entry.loader.images, entry.loader.root.binary
    owned = (x for x in images.values() if x.file.artifact is entry.loader.site.artifact)
    needed, path = max(((x.binary.isa_needed, x.file.member.name) for x in owned), default=(0, ""))
    if needed > oldest:
        return True, needed, path
    # A library that it links may be the one to ask.
    linked = (x.need.name for x in entry.loader.root.edges if x.status is not Status.SYSTEM)
    is_alone = all(provider_of(REPAIR_HASH.sub("", name)) in RUNTIMES for name in linked)
    is_module = entry.role is Role.EXTENSION and is_alone
    return False, root.isa_assumed * is_module, entry.member.name


@checks(STATIC_TLS)
def thread_local_room(subject: Subject) -> Iterator[Finding]:
    loaded = subject.loading
    found = Sightings[None, int](subject, STATIC_TLS)
    for entry in loaded.entries:
        system = entry.loader.system
        if entry.role is Role.EXECUTABLE or system.libc != "glibc":
            continue
        own = (x for x in entry.loader.images.values() if x.file.artifact is subject.artifact)
        sizes = {x.file.member.name: x.binary.static_tls_bytes for x in own}
        total, risky = sum(sizes.values()), RISKY_TLS_BYTES.get(system.arch)
        # A library that nothing opens may be meant for LD_PRELOAD, or for programs to link.
        if total > (risky or RISKY_TLS_BYTES_ELSEWHERE) and loaded.use_of(entry) is Use.DIRECT:
            is_fact = total > SPARE_TLS_BYTES and subject.artifact.tags
            found.add(None, max(sizes, key=sizes.__getitem__), total, severity=error_if(is_fact))
    for group in found:
        effect = "which other libraries may have used up"
        effect = "more than glibc has" if group.severity is Severity.ERROR else effect
        size = max(group.evidence)
        message = f"{group.who('needs', 'need')} {size:,} bytes of static TLS, {effect}"
        yield group.finding(message, details={"bytes": size})
