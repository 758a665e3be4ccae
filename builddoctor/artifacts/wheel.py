"""Open a wheel: its members, its name and its .dist-info, and where they disagree."""

import re
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import InvalidVersion, Version

from builddoctor.artifacts import archive, record
from builddoctor.artifacts.defects import Defect, DefectError, Flaw
from builddoctor.artifacts.model import Artifact, Kind, Metadata
from builddoctor.model.english import listing
from builddoctor.platforms.tags import Tags

SCHEMES = ("purelib", "platlib", "scripts", "headers", "data")


def open_wheel(path: Path, label: str) -> Artifact:
    wheel = Artifact(label, path, Kind.WHEEL, tags=Tags.from_filename(path.name))
    try:
        archive.list_members(wheel)
        _require_wheel_contents(wheel)
    except DefectError as error:
        wheel.members.clear()
        wheel.defects[:] = [error.defect]
        return wheel
    name, version = _name_and_version(wheel)
    wheel.metadata = Metadata(canonicalize_name(name), version)
    wheel.dist_info = _find_dist_info(wheel)
    if wheel.dist_info:
        _read_wheel_file(wheel)
        _read_metadata(wheel, name, version)
        _read_record(wheel)
    _check_data_directory(wheel)
    return wheel


def _note(wheel: Artifact, flaw: Flaw, *values: str, basename: str = "") -> None:
    places = (f"{wheel.dist_info}/{basename}",) if basename else ()
    wheel.defects.append(Defect(flaw, values, places))


def _require_wheel_contents(wheel: Artifact) -> None:
    if not wheel.members:
        raise DefectError(Flaw.EMPTY_ZIP)
    inner = [name for name in wheel.members if name.endswith(".whl")]
    if inner and not any(".dist-info/" in name for name in wheel.members):
        raise DefectError(Flaw.ZIP_OF_WHEELS, listing(inner, 2))


def _name_and_version(wheel: Artifact) -> tuple[str, str]:
    parts = wheel.path.name.removesuffix(".whl").split("-")
    name, version = parts[0], "".join(parts[1:2])
    has_valid_build = len(parts) == 6 and parts[2][:1].isdigit()
    if (len(parts) != 5 and not has_valid_build) or not re.fullmatch(r"[\w.]+", parts[-1]):
        _note(wheel, Flaw.FILE_NAME)
        wheel.tags = None
    elif not _is_version(version):
        _note(wheel, Flaw.FILE_VERSION, version)
    return name, version


def _is_version(text: str) -> bool:
    try:
        Version(text.replace("_", "-"))
    except InvalidVersion:
        return False
    return True


def _find_dist_info(wheel: Artifact) -> str | None:
    tops = {name.partition("/")[0] for name in wheel.members if "/" in name}
    found = sorted(top for top in tops if top.endswith(".dist-info"))
    if not found:
        _note(wheel, Flaw.NO_DIST_INFO)
        return None
    own = [top for top in found if canonicalize_name(top).startswith(wheel.project)]
    if len(found) > 1:
        _note(wheel, Flaw.SEVERAL_DIST_INFOS, listing(found))
    elif not own and wheel.tags:
        _note(wheel, Flaw.MISNAMED_DIST_INFO, found[0], wheel.project)
    return (own or found)[0]


def _read(wheel: Artifact, basename: str) -> bytes | None:
    name = f"{wheel.dist_info}/{basename}"
    if name not in wheel.members:
        flaw = Flaw.RECORD_MISSING if basename == "RECORD" else Flaw.METADATA_MISSING
        _note(wheel, flaw, basename, str(wheel.dist_info), basename=basename)
        return None
    try:
        return wheel.members[name].read()
    except DefectError:
        return None  # the scan reports it, with every other such member


def _read_headers(wheel: Artifact, basename: str) -> Message | None:
    data = _read(wheel, basename)
    return None if data is None else HeaderParser().parsestr(data.decode(errors="replace"))


def _values(headers: Message, key: str) -> list[str]:
    return [" ".join(value.split()) for value in headers.get_all(key, [])]


def _first(headers: Message, key: str) -> str:
    return "".join(_values(headers, key)[:1])


def _read_wheel_file(wheel: Artifact) -> None:
    headers = _read_headers(wheel, "WHEEL")
    if headers is None:
        return
    version = _first(headers, "Wheel-Version")
    if not re.fullmatch(r"1(\.\d+)*", version):
        _note(wheel, Flaw.WHEEL_VERSION, version, basename="WHEEL")
    declared = (Tags.from_filename(f"x-0-{tag}") for tag in _values(headers, "Tag"))
    tags = {tag for group in declared if group for tag in group.expanded}
    if wheel.tags and tags != wheel.tags.expanded:
        sides = (listing(sorted(side)) or "none" for side in (wheel.tags.expanded, tags))
        _note(wheel, Flaw.OTHER_TAGS, *sides, basename="WHEEL")


def _read_metadata(wheel: Artifact, name: str, version: str) -> None:
    headers = _read_headers(wheel, "METADATA")
    if headers is None:
        return
    own_name, own_version = _first(headers, "Name"), _first(headers, "Version")
    if wheel.tags and canonicalize_name(own_name) != canonicalize_name(name):
        _note(wheel, Flaw.OTHER_NAME, own_name, name, basename="METADATA")
    if wheel.tags and _comparable(own_version) != _comparable(version):
        is_local = _comparable(own_version.split("+")[0]) == _comparable(version.split("+")[0])
        flaw = Flaw.OTHER_LOCAL_VERSION if is_local else Flaw.OTHER_VERSION
        _note(wheel, flaw, own_version, version, basename="METADATA")
    requirements = []
    if lines := _values(headers, "Requires-Dist"):
        from packaging.requirements import InvalidRequirement, Requirement

        for line in lines:
            try:
                requirements.append(Requirement(line))
            except (InvalidRequirement, RecursionError):
                _note(wheel, Flaw.BAD_REQUIREMENT, line[:200], basename="METADATA")
    python = _first(headers, "Requires-Python") or None
    wheel.metadata = Metadata(wheel.project, own_version or version, tuple(requirements), python)


def _comparable(version: str) -> str:
    return canonicalize_version(version.replace("_", "-"))


def _read_record(wheel: Artifact) -> None:
    data = _read(wheel, "RECORD")
    try:
        wheel.record = None if data is None else record.parse(data)
    except DefectError as error:
        wheel.defects.append(error.defect._replace(members=(f"{wheel.dist_info}/RECORD",)))


def _check_data_directory(wheel: Artifact) -> None:
    parts = ((name, name.split("/", 2)) for name in wheel.members if ".data/" in name)
    inside = ((name, rest) for name, (top, *rest) in parts if top.endswith(".data"))
    strays = [name for name, rest in inside if len(rest) < 2 or rest[0] not in SCHEMES]
    if strays:
        wheel.defects.append(Defect(Flaw.STRAY_DATA, (), tuple(strays)))
