"""The wheel itself: its archive, its metadata, its RECORD and whether its binaries are whole."""

from __future__ import annotations

import base64
import re
from collections import defaultdict
from collections.abc import Iterator

from builddoctor.artifacts import record
from builddoctor.artifacts.identify import describe
from builddoctor.artifacts.model import Kind, Member
from builddoctor.binaries.parsing import ELF_MAGIC, has_binary_magic
from builddoctor.model.english import files, listing
from builddoctor.model.findings import Finding, Severity
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.file_patterns import TEST_DATA_PATH, extension_name, is_named_like_binary
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.subject import Subject

WHEEL_UNREADABLE = Rule(
    name="wheel-unreadable",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="The file is not a wheel, or a member cannot be extracted",
    explanation=(
        "The archive is truncated, is something else under a wheel's name (an HTML page, a Git "
        "LFS pointer, a zip of wheels), or holds a member that is encrypted, fails its CRC or "
        "inflates past its declared size. bzip2 and LZMA members are a warning: pip reads them "
        "and PyPI rejects them."
    ),
    example="A download that stopped halfway.",
    cure="Build or download the file again",
)
WHEEL_METADATA = Rule(
    name="wheel-metadata",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="The file name, WHEEL and METADATA are missing, invalid or disagree",
    explanation=(
        "Installers refuse a wheel without exactly one .dist-info directory that holds WHEEL and "
        "METADATA, or whose name and version there are not the file name's. Tags or a local "
        "version that differ are a warning: pip installs by the file name."
    ),
    example="A wheel renamed from 1.0 to 1.1 without being rebuilt.",
    cure="Rebuild the wheel from a clean tree; to change its tags use `wheel tags`, not a rename",
)
RECORD_MISMATCH = Rule(
    name="record-mismatch",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="RECORD does not describe the wheel's files",
    explanation=(
        "RECORD must list every file with its size and its SHA-256 or stronger hash, in URL-safe "
        "base64. Installers that verify it refuse the wheel, and a mismatch shows that a file "
        "was changed after the build."
    ),
    example="A library was stripped or patched inside the finished wheel.",
    cure="Repack with `wheel pack`, or run `builddoctor fix`, to rewrite RECORD",
)
UNSAFE_MEMBER = Rule(
    name="unsafe-member",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="A member escapes the installation, appears twice or is a symlink",
    explanation=(
        "An absolute or `..` path is refused by installers. With a duplicate name, which file "
        "wins depends on the installer. Wheels cannot hold symlinks: one installs as a text file "
        "that holds its target's name."
    ),
    example="libfoo.so stored as a symlink to libfoo.so.1.",
    cure="Pack each file once, as a regular file, under a relative path",
)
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
BY_TOPIC = {
    "unreadable": WHEEL_UNREADABLE,
    "metadata": WHEEL_METADATA,
    "record": RECORD_MISMATCH,
    "unsafe": UNSAFE_MEMBER,
}
LINKER_SCRIPT = lazy(rb"\s*(?:/\*|INPUT|GROUP|OUTPUT_FORMAT|--- !tapi)")


@checks(WHEEL_UNREADABLE, WHEEL_METADATA, RECORD_MISMATCH, UNSAFE_MEMBER)
def container(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    for defect in artifact.defects:
        message = defect.message
        if defect.topic == "unsafe":
            message += f": {listing(defect.members, 2)}"
        yield BY_TOPIC[defect.topic].finding(
            subject,
            message,
            defect.members,
            key=re.sub(r"[(:'].*", "", defect.message),
            severity=Severity.ERROR if defect.fatal else Severity.WARNING,
        )
    by_cause = defaultdict(list)
    for member in artifact.members.values():
        if member.contents and member.contents.unreadable:
            by_cause[member.contents.unreadable].append(member.name)
    for cause, names in by_cause.items():
        message = f"{files(names)} cannot be extracted: {cause}"
        yield WHEEL_UNREADABLE.finding(subject, message, names, key=_without_numbers(cause))


@checks(RECORD_MISMATCH)
def recorded_files(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    if artifact.record is None:
        return
    unhashed = {f"{artifact.dist_info}/RECORD{suffix}" for suffix in ("", ".jws", ".p7s")}
    by_fault = defaultdict(list)
    for name, member in artifact.members.items():
        if name not in unhashed and (fault := _record_fault(member, artifact.record.get(name))):
            by_fault[fault].append(name)
    for name in artifact.record:
        if name not in artifact.members and not name.endswith("/"):
            by_fault["RECORD lists {}, which the archive lacks"].append(name)
    for fault, names in by_fault.items():
        yield RECORD_MISMATCH.finding(subject, fault.format(files(names)), names, key=fault)


def _record_fault(member: Member, entry: tuple[str, str] | None) -> str | None:
    if entry is None:
        return "RECORD does not list {}"
    if record.algorithm_of(entry) is None:
        return "RECORD has no SHA-256 or stronger hash for {}"
    digest = member.contents.digest if member.contents else None
    if digest is None:
        return None  # reported as unreadable or unchecked
    recorded = entry[0].partition("=")[2]
    if recorded.rstrip("=") != digest:
        if recorded.lower() == base64.urlsafe_b64decode(digest + "==").hex():
            return "RECORD's hash for {} is hexadecimal, not URL-safe base64"
        if recorded.rstrip("=").replace("+", "-").replace("/", "_") == digest:
            return "RECORD's hash for {} is standard base64, not URL-safe base64"
        return "RECORD's hash does not match the contents of {}"
    if entry[1] not in ("", str(member.storage.size)):
        return "RECORD gives the wrong size for {}"
    return None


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
        if member.contents is None or member.contents.head is None or member.binaries:
            continue
        name = extension_name(member.name)
        loaded = member.basename.lower() in needed or bool(name and name.certain)
        fault = member.contents.corrupt or _impostor(member, member.contents.head, loaded)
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


def _impostor(member: Member, head: bytes, loaded: bool) -> str | None:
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
    if what := describe(head):
        return f"it is {what}"
    if head.startswith(b"\0asm"):
        return None  # an Emscripten extension
    if member.storage.size == len(head) and is_named_like_binary(head.decode("latin-1")):
        return "it is a text file that holds a symlink's target" if loaded else None
    return "it is not an ELF, Mach-O or PE file"


def _without_numbers(text: str) -> str:
    return re.sub(r"[\d,]+", "", text)
