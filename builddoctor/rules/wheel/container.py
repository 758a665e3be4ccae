"""The archive, its metadata and its RECORD: whether installers will accept the wheel."""

import base64
import re
from collections.abc import Iterator

from builddoctor.artifacts import record
from builddoctor.artifacts.defects import Defect, FileType, Flaw
from builddoctor.artifacts.model import Member
from builddoctor.model.english import listing
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks
from builddoctor.rules.fingerprints import released_key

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

FILE_TYPES = {
    FileType.EMPTY: "empty (0 bytes)",
    FileType.LFS_POINTER: "a Git LFS pointer (run `git lfs pull` before building)",
    FileType.HTML: "an HTML page (probably a saved error or login page)",
    FileType.XML: "an XML document (probably a storage server's error)",
    FileType.JSON: "a JSON document (probably a server's error)",
    FileType.GZIP: "a gzip file",
    FileType.STATIC_LIBRARY: "a static library",
    FileType.RPM: "an RPM package",
}
# For each rule, its flaws, with a slot for each of a defect's values.
WORDING: dict[Rule, dict[Flaw | FileType, str]] = {
    WHEEL_UNREADABLE: {
        **{kind: f"the file is {what}" for kind, what in FILE_TYPES.items()},
        Flaw.TRUNCATED_ZIP: "the zip archive is truncated or its central directory is corrupt, "
        "as after an interrupted download or copy",
        Flaw.NOT_ZIP: "the file is not a zip archive",
        Flaw.OVERLAPPING: "its members overlap or claim more bytes than the archive has",
        Flaw.EMPTY_ZIP: "the file is an empty zip archive",
        Flaw.ZIP_OF_WHEELS: "the file is a zip of wheels ({}), such as a CI artifact: unzip it",
        Flaw.CORRUPT_TAR: "the file is a truncated or corrupt tar archive ({})",
        Flaw.RARE_COMPRESSION: "members are compressed with {}, which PyPI rejects",
        Flaw.OVERLONG: "it inflates past its declared size of {:,} bytes",
        Flaw.SHORT: "it ends after {:,} of its declared {:,} bytes",
        Flaw.BAD_CRC: "its CRC-32 does not match its contents",
        Flaw.ENCRYPTED: "it is encrypted",
        Flaw.UNKNOWN_METHOD: "it is compressed with {}, which pip cannot read",
        Flaw.BAD_OFFSET: "its offset lies outside the archive",
        Flaw.NO_LOCAL_HEADER: "its local header is missing",
        Flaw.OTHER_LOCAL_NAME: "its local header gives it another name than the central directory",
        Flaw.CUT_OFF: "the archive ends inside it",
        Flaw.CORRUPT_STREAM: "its {} stream is corrupt",
    },
    UNSAFE_MEMBER: {
        Flaw.ESCAPING: "a member's path escapes the installation directory",
        Flaw.CONTROL_CHARACTERS: "a member's name holds control characters",
        Flaw.DUPLICATE: "a duplicate member: the archive holds the same name twice",
        Flaw.SYMLINK: "a symlink member installs as a text file that holds its target's name",
    },
    WHEEL_METADATA: {
        Flaw.FILE_NAME: "the file name is not NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl",
        Flaw.FILE_VERSION: "the file name's version, {}, is not a valid version",
        Flaw.NO_DIST_INFO: "there is no .dist-info directory, so no WHEEL, METADATA or RECORD",
        Flaw.SEVERAL_DIST_INFOS: "there is more than one .dist-info directory: {}",
        Flaw.MISNAMED_DIST_INFO: "{} is not named for {}, as the file is",
        Flaw.METADATA_MISSING: "{} is missing from {}",
        Flaw.WHEEL_VERSION: "WHEEL has Wheel-Version '{}'; installers need 1.x",
        Flaw.OTHER_TAGS: "the file name's tags ({}) are not those in WHEEL ({})",
        Flaw.OTHER_NAME: "METADATA has Name '{}' but the file name says {}",
        Flaw.OTHER_VERSION: "METADATA has Version '{}' but the file name says {}",
        Flaw.OTHER_LOCAL_VERSION: "METADATA has Version '{}' but the file name says {}",
        Flaw.BAD_REQUIREMENT: "METADATA has a Requires-Dist that pip rejects: {}",
        Flaw.STRAY_DATA: "pip refuses a .data member outside purelib, platlib, scripts, headers "
        "and data",
    },
    RECORD_MISMATCH: {
        Flaw.RECORD_MISSING: "{} is missing from {}",
        Flaw.RECORD_ENCODING: "RECORD is not UTF-8 (line {})",
        Flaw.RECORD_FIELDS: "RECORD line {} has {} fields, not 3",
        Flaw.RECORD_SYNTAX: "RECORD line {} is not valid CSV: {}",
    },
}
RULE_OF = {flaw: rule for rule, flaws in WORDING.items() for flaw in flaws}
MISMATCHES = {
    "record_surplus": "RECORD lists {}, which the archive lacks",
    "record_unlisted": "RECORD does not list {}",
    "record_weak": "RECORD has no SHA-256 or stronger hash for {}",
    "record_hex": "RECORD's hash for {} is hexadecimal, not URL-safe base64",
    "record_base64": "RECORD's hash for {} is standard base64, not URL-safe base64",
    "record_hash": "RECORD's hash does not match the contents of {}",
    "record_size": "RECORD gives the wrong size for {}",
}


def describe(defect: Defect) -> str:
    return WORDING[RULE_OF[defect.flaw]][defect.flaw].format(*defect.values)


@checks(*WORDING)
def container(subject: Subject) -> Iterator[Finding]:
    for defect in subject.artifact.defects:
        rule = RULE_OF[defect.flaw]
        yield rule.finding(
            subject,
            describe(defect) + (f": {listing(defect.members, 2)}" if rule is UNSAFE_MEMBER else ""),
            defect.members,
            key=released_key(defect.flaw.name.lower(), *defect.values),
            severity=Severity.ERROR if defect.prevents_installation else Severity.WARNING,
        )
    found = Sightings[Defect, None](subject, WHEEL_UNREADABLE)
    for member in subject.artifact.members.values():
        if member.contents and member.contents.unreadable:
            found.add(member.contents.unreadable, member.name)
    for group in found:
        key = re.sub(r"\d", "", released_key(group.cause.flaw.name.lower(), *group.cause.values))
        yield group.finding(f"{group.who()} cannot be extracted: {describe(group.cause)}", key=key)


@checks(RECORD_MISMATCH)
def recorded_files(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    if artifact.record is None:
        return
    unhashed = {f"{artifact.dist_info}/RECORD{suffix}" for suffix in ("", ".jws", ".p7s")}
    found = Sightings[str, None](subject, RECORD_MISMATCH)
    for name, member in artifact.members.items():
        if name not in unhashed and (mismatch := _mismatch(member, artifact.record.get(name))):
            found.add(mismatch, name)
    for name in artifact.lost:
        found.add("record_surplus", name)
    for group in found:
        is_lost = group.cause == "record_surplus"
        yield group.finding(
            MISMATCHES[group.cause].format(group.who()),
            key=released_key(group.cause),
            fix="Find the step that removed it, and build the wheel again" if is_lost else None,
        )


def _mismatch(member: Member, entry: tuple[str, str] | None) -> str | None:
    if entry is None:
        return "record_unlisted"
    if record.algorithm_of(entry) is None:
        return "record_weak"
    digest = member.contents.digest if member.contents else None
    if digest is None:
        return None  # reported as unreadable or unchecked
    recorded = entry[0].partition("=")[2]
    if recorded.rstrip("=") != digest:
        if recorded.lower() == base64.urlsafe_b64decode(digest + "==").hex():
            return "record_hex"
        if recorded.rstrip("=").replace("+", "-").replace("/", "_") == digest:
            return "record_base64"
        return "record_hash"
    if entry[1] not in ("", str(member.storage.size)):
        return "record_size"
    return None
