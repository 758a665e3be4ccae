"""What a kernel or loader refuses when it maps a file, or what mapping it does to the process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role
from builddoctor.binaries.facts import Binary
from builddoctor.model.english import files
from builddoctor.model.findings import Finding, Severity
from builddoctor.platforms.architectures import SMALLEST_PAGE
from builddoctor.platforms.file_patterns import extension_name
from builddoctor.platforms.systems import System, system_of
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.loading.shared import if_promised, simulation
from builddoctor.rules.subject import Subject

EXECUTABLE_STACK = Rule(
    name="executable-stack",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A library asks for an executable stack",
    explanation=(
        "glibc 2.41 and later (Debian 13, Fedora 42) refuse to `dlopen` it, as does SELinux. The "
        "usual cause is one assembly file without a `.note.GNU-stack` section. It is a warning "
        "in an executable, in a library that only executables load, and under musl."
    ),
    example="GNU_STACK is RWE in libctranslate2.so.",
    cure="Link with -Wl,-z,noexecstack, or run `builddoctor fix --clear-execstack`",
)
SEGMENT_ALIGNMENT = Rule(
    name="segment-alignment",
    families=("abi",),
    severity=Severity.WARNING,
    summary="An ELF segment cannot be mapped with the platform's page size",
    explanation=(
        "Some aarch64 and ppc64le kernels use 64 KB pages, and Android 16 KB ones. A segment whose "
        "address and offset disagree even within a 4 KB page is an error, and so is one that "
        "breaks its own alignment where glibc may be older than 2.35. Old patchelf, or `strip` "
        "after patchelf, causes both."
    ),
    example="A LOAD segment aligned to 0x1000 in a manylinux2014_aarch64 wheel.",
    cure="Link with -Wl,-z,max-page-size=65536, and strip before a current patchelf, not after",
)
CODE_SIGNATURE = Rule(
    name="code-signature",
    families=("abi",),
    severity=Severity.ERROR,
    summary="An arm64 Mach-O file is unsigned, or was changed after signing",
    explanation=(
        "Apple silicon runs only signed code, and kills the process at the first page whose hash "
        "is stale. `strip` and `install_name_tool` from other toolchains leave it so."
    ),
    example="libgfortran.5.dylib after its install name was edited in place.",
    cure="Run `codesign --force --sign - FILE` as the last step of the build",
)
FAST_MATH = Rule(
    name="fast-math",
    families=("abi",),
    severity=Severity.WARNING,
    summary="A library turns off subnormal numbers for the whole process",
    explanation=(
        "Linking with -ffast-math or -Ofast adds a constructor that sets flush-to-zero. Importing "
        "the module then changes the results of NumPy, torch and everything else."
    ),
    example="An extension linked with -Ofast by GCC 12 or older.",
    cure="Leave -ffast-math, -Ofast and -funsafe-math-optimizations off the link command",
)
DLOPEN_REFUSED = Rule(
    name="dlopen-refused",
    families=("abi",),
    severity=Severity.ERROR,
    summary="Python must open a file that the loader will not open",
    explanation=(
        "An extension is linked as an executable, or it or one of its libraries with -z nodlopen. "
        "Thread-local variables in the initial-exec model are a warning under musl, which refuses "
        "them in a library that is opened late."
    ),
    example="An extension linked with -pie in place of -shared.",
    cure="Link with -shared, without -z nodlopen or -ftls-model=initial-exec",
)
FIRST_LENIENT_GLIBC = (2, 35)


@checks(EXECUTABLE_STACK)
def stacks(subject: Subject) -> Iterator[Finding]:
    refused, others = set[str](), set[str]()
    for entry in simulation(subject).entries:
        opened = entry.role is not Role.EXECUTABLE and entry.loader.system.libc == "glibc"
        for image in entry.loader.images.values():
            if image.binary.executable_stack and image.file.artifact is subject.artifact:
                (refused if opened else others).add(image.file.member.name)
    for paths, severity, effect in (
        (refused, Severity.ERROR, "glibc 2.41 and later refuse to load"),
        (others - refused, Severity.WARNING, "hardened systems refuse"),
    ):
        if paths:
            yield EXECUTABLE_STACK.finding(
                subject,
                f"{files(paths, 'asks', 'ask')} for an executable stack, which {effect}",
                paths,
                key=severity,
                severity=if_promised(subject, severity),
            )


@checks(DLOPEN_REFUSED)
def late_loading(subject: Subject) -> Iterator[Finding]:
    groups = defaultdict(set)
    for entry in simulation(subject).entries:
        name, root = extension_name(entry.member.name), entry.loader.root
        if name and name.certain and root.binary.executable:
            groups[Severity.ERROR, "linked as an executable"].add(entry.member.name)
        for image in entry.loader.images.values() if entry.role is Role.EXTENSION else ():
            if image.binary.no_dlopen:
                groups[Severity.ERROR, "linked with -z nodlopen"].add(image.file.member.name)
            elif image.binary.static_tls and entry.loader.system.libc == "musl":
                groups[Severity.WARNING, "built with initial-exec TLS"].add(image.file.member.name)
    for (severity, what), paths in groups.items():
        message = f"{files(paths, 'is', 'are')} {what}, which the loader refuses on import"
        severity = if_promised(subject, severity)
        yield DLOPEN_REFUSED.finding(subject, message, paths, key=what, severity=severity)


@checks(SEGMENT_ALIGNMENT)
def segments(subject: Subject) -> Iterator[Finding]:
    groups = defaultdict(set)
    for member, binary in simulation(subject).binaries:
        if fault := _misalignment(binary, system_of(binary, subject.artifact.tags)):
            groups[fault].add(member.name)
    for (severity, what), paths in groups.items():
        message = f"{files(paths, 'has', 'have')} a segment {what}"
        severity = if_promised(subject, severity)
        yield SEGMENT_ALIGNMENT.finding(subject, message, paths, key=what, severity=severity)


def _misalignment(binary: Binary, system: System) -> tuple[Severity, str] | None:
    shifts = [(at.address - at.offset, max(at.alignment, 1)) for at in binary.segments]
    if any(shift % SMALLEST_PAGE for shift, _ in shifts):
        return Severity.ERROR, "whose address and offset are not aligned alike, so it cannot load"
    if not binary.executable and any(shift % alignment for shift, alignment in shifts):
        promised = system.libc == "glibc" and (system.version or (9, 0)) < FIRST_LENIENT_GLIBC
        what = "that breaks its own alignment, which glibc before 2.35 refuses"
        return Severity.ERROR if promised else Severity.WARNING, what
    page = system.largest_page
    if page > SMALLEST_PAGE and any(
        shift % page or alignment < page for shift, alignment in shifts
    ):
        return Severity.WARNING, f"that is not aligned for kernels with {page >> 10} KB pages"
    return None


@checks(CODE_SIGNATURE)
def signatures(subject: Subject) -> Iterator[Finding]:
    groups: defaultdict[bool, dict[str, str]] = defaultdict(dict)
    for member, binary in simulation(subject).binaries:
        # An iOS library is signed with the app that it goes into.
        if binary.signature_fault and binary.os_name != "ios":
            groups["stale" in binary.signature_fault][member.name] = binary.signature_fault
    for stale, faults in groups.items():
        first = min(faults)
        cause = faults[first] if len(faults) == 1 else f"in {files([first])}, {faults[first]}"
        yield CODE_SIGNATURE.finding(
            subject,
            f"{files(faults)} cannot run on Apple silicon: {cause}",
            faults,
            key="stale" if stale else "absent",
            severity=if_promised(subject, Severity.ERROR),
            details={"faults": dict(sorted(faults.items()))},
        )


@checks(FAST_MATH)
def fast_math(subject: Subject) -> Iterator[Finding]:
    binaries = simulation(subject).binaries
    if paths := [m.name for m, binary in binaries if binary.fast_math and not binary.executable]:
        message = f"loading {files(paths)} sets flush-to-zero for the whole process"
        yield FAST_MATH.finding(subject, message, paths)
