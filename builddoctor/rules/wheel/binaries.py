"""Binaries that are truncated, malformed or something else altogether."""

from collections.abc import Iterator

from builddoctor.artifacts.defects import identify
from builddoctor.artifacts.model import Artifact, Kind, Member
from builddoctor.binaries.magic import ELF_MAGIC, has_binary_magic
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.file_patterns import TEST_DATA_PATH, extension_name, is_named_like_binary
from builddoctor.rules import Finding, Rule, Severity, Subject, checks
from builddoctor.rules.wheel.container import FILE_TYPES

BINARY_CORRUPT = Rule(
    name="binary-corrupt",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="A binary is truncated, malformed or not a binary at all",
    explanation=(
        "Its headers point outside the file, or a file named like a library is empty or a Git "
        "LFS pointer. It is a warning where nothing suggests that the file is meant to be loaded, "
        "as with test data."
    ),
    example="An extension module that is a Git LFS pointer.",
    cure="Rebuild the file, and check each step that copies, strips or patches it",
)
LINKER_SCRIPT = lazy(rb"\s*(?:/\*|INPUT|GROUP|OUTPUT_FORMAT|--- !tapi)")


@checks(BINARY_CORRUPT)
def whole_binaries(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    if artifact.kind is Kind.SDIST:
        return
    needed = {
        need.name.rpartition("/")[2].lower()
        for member in artifact.native
        for binary in member.binaries
        for need in binary.needs
    }
    for member in artifact.members.values():
        metal = member.contents and member.contents.metal_library
        if metal and metal.size > member.storage.size:
            message = f"{member.basename} cannot be loaded: it is shorter than its header says"
            yield BINARY_CORRUPT.finding(subject, message, [member.name], key=member.name)
        if member.contents is None or member.contents.head is None or member.binaries:
            continue
        name = extension_name(member.name)
        loaded = member.basename.lower() in needed or bool(name and name.certain)
        fault = member.contents.corrupt or _impostor(artifact, member, member.contents.head, loaded)
        meant_to_load = is_named_like_binary(member.name) or bool(member.mode & 0o111)
        certain = loaded or artifact.kind is Kind.FILE
        certain = certain or (meant_to_load and not _looks_like_test_data(member))
        if fault:
            yield BINARY_CORRUPT.finding(
                subject,
                f"{member.basename} cannot be loaded: {fault}",
                [member.name],
                key=member.name,
                severity=Severity.ERROR if certain else Severity.WARNING,
            )


def _looks_like_test_data(member: Member) -> bool:
    return bool(TEST_DATA_PATH.search(member.name)) and not member.mode & 0o111


def _impostor(artifact: Artifact, member: Member, head: bytes, loaded: bool) -> str | None:
    """What a file with a binary's name is instead, unless that is in order."""
    if not is_named_like_binary(member.name):
        return None
    if has_binary_magic(head):
        if head.startswith(b"MZ"):
            return "it is truncated or corrupt: its PE header is missing"
        is_object = head.startswith(ELF_MAGIC) and loaded
        return "it is an object, debug or GPU file, not a shared library" if is_object else None
    if not loaded and (LINKER_SCRIPT.match(head) or head.startswith((b"#!", b"\0asm"))):
        return None
    if kind := identify(head):
        return f"it is {FILE_TYPES[kind]}"
    if head.startswith(b"\0asm"):
        is_native = artifact.tags and artifact.tags.platforms  # else an Emscripten extension
        return "it is WebAssembly" if is_native else None
    if member.storage.size == len(head) and is_named_like_binary(head.decode(errors="replace")):
        return "it is a text file that holds a symlink's target" if loaded else None
    return "it is not an ELF, Mach-O or PE file"
