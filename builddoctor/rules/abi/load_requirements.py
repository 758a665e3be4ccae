"""What a kernel or loader refuses when it maps a file, or what mapping it does to the process."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role
from builddoctor.loaders.dyld import FIRST_STRICT_SDK
from builddoctor.model.english import files, listing
from builddoctor.platforms.architectures import SMALLEST_PAGE
from builddoctor.platforms.file_patterns import extension_name
from builddoctor.platforms.systems import system_of
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if
from builddoctor.rules.fingerprints import released_key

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
    needs_platform=True,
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
    needs_platform=True,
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
    needs_platform=True,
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
        "dyld refuses a file that names one library twice, if it was built with SDK 26 or later. "
        "musl refuses a library with thread-local variables in the initial-exec model."
    ),
    example="An extension linked with -pie in place of -shared.",
    cure="Link with -shared and each library once, without -z nodlopen or initial-exec TLS",
    needs_platform=True,
)
FIRST_LENIENT_GLIBC = (2, 35)
REFUSALS = {
    "executable": "linked as an executable",
    "nodlopen": "linked with -z nodlopen",
    "linked_twice": "linked to {} twice",
    "static_tls": "built with initial-exec TLS",
}
MISALIGNMENTS = {
    "shifted": "whose address and offset are not aligned alike, so it cannot load",
    "misaligned": "that breaks its own alignment, which glibc before 2.35 refuses",
    "small_pages": "that is not aligned for kernels with {} KB pages",
}
SIGNATURE_FAULTS = {
    "absent": "it has no code signature",
    "no-directory": "its signature has no code directory",
    "malformed": "its signature is malformed",
    "overlong": "its signature is stale: it covers {:,} bytes of {:,}",
    "changed": "{:,} of its {:,} page hashes are stale: it was changed after signing",
}


@checks(EXECUTABLE_STACK)
def stacks(subject: Subject) -> Iterator[Finding]:
    is_opened: dict[str, bool] = {}
    for entry in subject.loading.entries:
        opens = entry.role is not Role.EXECUTABLE and entry.loader.system.libc == "glibc"
        for member, image in entry.loader.images.items():
            if image.binary.executable_stack and image.file.artifact is subject.artifact:
                is_opened[member.name] = opens or is_opened.get(member.name, False)
    found = Sightings[bool, None](subject, EXECUTABLE_STACK)
    for path, opened in is_opened.items():
        found.add(opened, path, severity=error_if(opened))
    for group in found:
        effect = "glibc 2.41 and later refuse to load" if group.cause else "hardened systems refuse"
        message = f"{group.who('asks', 'ask')} for an executable stack, which {effect}"
        yield group.finding(message, key=group.severity)


@checks(DLOPEN_REFUSED)
def late_loading(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str, str](subject, DLOPEN_REFUSED)
    for entry in subject.loading.entries:
        name = extension_name(entry.member.name)
        if name and name.certain and entry.role is Role.EXECUTABLE:
            found.add("executable", entry.member.name)
        for member, image in entry.loader.images.items() if entry.role is Role.EXTENSION else ():
            names = image.binary.needed_names
            if (image.binary.sdk or ()) >= FIRST_STRICT_SDK and len(set(names)) < len(names):
                twice = sorted(name for name in set(names) if names.count(name) > 1)
                found.add("linked_twice", member.name, *twice)
            elif image.binary.no_dlopen:
                found.add("nodlopen", member.name)
            elif image.binary.static_tls_bytes and entry.loader.system.libc == "musl":
                found.add("static_tls", member.name)
    for group in found:
        how = REFUSALS[group.cause].format(listing(sorted(set(group.evidence))))
        what = f"{group.who('is', 'are')} {how}"
        yield group.finding(
            f"{what}, which the loader refuses on import", key=released_key(group.cause)
        )


@checks(SEGMENT_ALIGNMENT)
def segments(subject: Subject) -> Iterator[Finding]:
    found = Sightings[tuple[str, int], None](subject, SEGMENT_ALIGNMENT)
    for member, binary in subject.loading.binaries:
        system = system_of(binary, subject.artifact.tags)
        shifts = [(at.address - at.offset, max(at.alignment, 1)) for at in binary.segments]
        page = system.largest_page
        if any(shift % SMALLEST_PAGE for shift, _ in shifts):
            found.add(("shifted", 0), member.name, severity=Severity.ERROR)
        elif not binary.executable and any(shift % alignment for shift, alignment in shifts):
            promised = system.libc == "glibc" and (system.version or (9, 0)) < FIRST_LENIENT_GLIBC
            found.add(("misaligned", 0), member.name, severity=error_if(promised))
        elif page > SMALLEST_PAGE and any(shift % page or size < page for shift, size in shifts):
            found.add(("small_pages", page >> 10), member.name)
    for group in found:
        what = MISALIGNMENTS[group.cause[0]].format(group.cause[1])
        yield group.finding(
            f"{group.who('has', 'have')} a segment {what}", key=released_key(*group.cause)
        )


@checks(CODE_SIGNATURE)
def signatures(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str, tuple[str, str]](subject, CODE_SIGNATURE)
    for member, binary in subject.loading.binaries:
        # An iOS library is signed with the app that it goes into.
        if (fault := binary.signature_fault) and not binary.is_for_ios:
            text = SIGNATURE_FAULTS[fault.kind].format(fault.part, fault.total)
            found.add("stale" if fault.part else "absent", member.name, (member.name, text))
    for group in found:
        faults = dict(sorted(group.evidence))
        first, text = min(group.evidence)
        cause = text if len(faults) == 1 else f"in {files([first])}, {text}"
        message = f"{group.who()} cannot run on Apple silicon: {cause}"
        yield group.finding(message, key=group.cause, details={"faults": faults})


@checks(FAST_MATH)
def fast_math(subject: Subject) -> Iterator[Finding]:
    binaries = subject.loading.binaries
    if paths := [m.name for m, binary in binaries if binary.fast_math and not binary.executable]:
        message = f"loading {files(paths)} sets flush-to-zero for the whole process"
        yield FAST_MATH.finding(subject, message, paths)
