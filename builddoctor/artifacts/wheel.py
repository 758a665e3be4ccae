"""Open a wheel: its members, its name and its .dist-info, and where they disagree."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import InvalidVersion, Version

from builddoctor.artifacts import archive, record
from builddoctor.artifacts.model import Artifact, Defect, Kind, Metadata
from builddoctor.model.english import listing
from builddoctor.model.errors import DamagedError
from builddoctor.platforms.tags import Tags

SCHEMES = ("purelib", "platlib", "scripts", "headers", "data")


def open_wheel(path: Path, label: str) -> Artifact:
    wheel = Artifact(label, path, Kind.WHEEL, tags=Tags.from_filename(path.name))
    try:
        archive.list_members(wheel)
        _require_wheel_contents(wheel)
    except DamagedError as error:
        wheel.members.clear()
        wheel.defects[:] = [Defect("unreadable", str(error))]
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


def _fault(wheel: Artifact, message: str, *members: str, fatal: bool = True) -> None:
    wheel.defects.append(Defect("metadata", message, members, fatal))


def _require_wheel_contents(wheel: Artifact) -> None:
    if not wheel.members:
        raise DamagedError("the file is an empty zip archive")
    inner = [name for name in wheel.members if name.endswith(".whl")]
    if inner and not any(".dist-info/" in name for name in wheel.members):
        raise DamagedError(
            f"the file is a zip of wheels ({listing(inner, 2)}), such as a CI artifact: unzip it"
        )


def _name_and_version(wheel: Artifact) -> tuple[str, str]:
    parts = wheel.path.name.removesuffix(".whl").split("-")
    name, version = parts[0], "".join(parts[1:2])
    has_valid_build = len(parts) == 6 and parts[2][:1].isdigit()
    if (len(parts) != 5 and not has_valid_build) or not re.fullmatch(r"[\w.]+", parts[-1]):
        _fault(wheel, "the file name is not NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl")
        wheel.tags = None
    elif not _is_version(version):
        _fault(wheel, f"the file name's version, {version}, is not a valid version")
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
        _fault(wheel, "there is no .dist-info directory, so no WHEEL, METADATA or RECORD")
        return None
    own = [top for top in found if canonicalize_name(top).startswith(wheel.project)]
    if len(found) > 1:
        _fault(wheel, f"there is more than one .dist-info directory: {listing(found)}")
    elif not own and wheel.tags:
        _fault(wheel, f"{found[0]} is not named for {wheel.project}, as the file is")
    return (own or found)[0]


def _read(wheel: Artifact, basename: str) -> bytes | None:
    name = f"{wheel.dist_info}/{basename}"
    if name not in wheel.members:
        topic = "record" if basename == "RECORD" else "metadata"
        wheel.defects.append(
            Defect(topic, f"{basename} is missing from {wheel.dist_info}", (name,))
        )
        return None
    try:
        return wheel.members[name].read()
    except DamagedError:
        return None  # the scan reports it, with every other such member


def _read_headers(wheel: Artifact, basename: str) -> dict[str, list[str]] | None:
    """Each field's values. The email package takes longer to import than a small wheel to check."""
    data = _read(wheel, basename)
    if data is None:
        return None
    # The description follows the first blank line, and can be long.
    text = re.split(rb"\r?\n\r?\n", data, maxsplit=1)[0].decode(errors="replace")
    fields = defaultdict(list)
    for key, value in re.findall(r"(?m)^([\w-]++):(.*+(?:\n[ \t].*+)*+)", text):
        fields[key.lower()].append(" ".join(value.split()))
    return fields


def _first(headers: dict[str, list[str]], key: str) -> str:
    return "".join(headers[key][:1])


def _read_wheel_file(wheel: Artifact) -> None:
    headers = _read_headers(wheel, "WHEEL")
    if headers is None:
        return
    place = f"{wheel.dist_info}/WHEEL"
    version = _first(headers, "wheel-version")
    if not re.fullmatch(r"1(\.\d+)*", version):
        _fault(wheel, f"WHEEL has Wheel-Version '{version}'; installers need 1.x", place)
    declared = (Tags.from_filename(f"x-0-{tag}") for tag in headers["tag"])
    tags = {tag for group in declared if group for tag in group.expanded}
    if wheel.tags and tags != wheel.tags.expanded:
        # pip goes by the file name, so this installs; `pip check` and uv then object.
        _fault(
            wheel,
            f"the file name's tags ({listing(sorted(wheel.tags.expanded))}) are not "
            f"those in WHEEL ({listing(sorted(tags)) or 'none'})",
            place,
            fatal=False,
        )


def _read_metadata(wheel: Artifact, name: str, version: str) -> None:
    headers = _read_headers(wheel, "METADATA")
    if headers is None:
        return
    place = f"{wheel.dist_info}/METADATA"
    own_name, own_version = _first(headers, "name"), _first(headers, "version")
    if wheel.tags and canonicalize_name(own_name) != canonicalize_name(name):
        _fault(wheel, f"METADATA has Name '{own_name}' but the file name says {name}", place)
    if wheel.tags and _comparable(own_version) != _comparable(version):
        # Indexes of nightly and GPU builds rename files to add or drop a local version.
        fatal = _comparable(own_version.split("+")[0]) != _comparable(version.split("+")[0])
        message = f"METADATA has Version '{own_version}' but the file name says {version}"
        _fault(wheel, message, place, fatal=fatal)
    requirements = []
    if lines := headers["requires-dist"]:
        from packaging.requirements import InvalidRequirement, Requirement

        for line in lines:
            try:
                requirements.append(Requirement(line))
            except (InvalidRequirement, RecursionError):
                _fault(wheel, f"METADATA has a Requires-Dist that pip rejects: {line[:200]}", place)
    wheel.metadata = Metadata(
        canonicalize_name(name),
        own_version or version,
        tuple(requirements),
        _first(headers, "requires-python") or None,
        _script_names(wheel),
    )


def _comparable(version: str) -> str:
    return canonicalize_version(version.replace("_", "-"))


def _script_names(wheel: Artifact) -> frozenset[str]:
    if f"{wheel.dist_info}/entry_points.txt" not in wheel.members:
        return frozenset()
    text = (_read(wheel, "entry_points.txt") or b"").decode(errors="replace")
    names, section = set(), ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            section = line
        elif "=" in line and section in ("[console_scripts]", "[gui_scripts]"):
            names.add(line.partition("=")[0].strip())
    return frozenset(names)


def _read_record(wheel: Artifact) -> None:
    data = _read(wheel, "RECORD")
    try:
        wheel.record = None if data is None else record.parse(data)
    except DamagedError as error:
        wheel.defects.append(Defect("record", str(error), (f"{wheel.dist_info}/RECORD",)))


def _check_data_directory(wheel: Artifact) -> None:
    strays = [
        name
        for name in wheel.members
        if ".data/" in name
        and (parts := name.split("/", 2))[0].endswith(".data")
        and (len(parts) < 3 or parts[1] not in SCHEMES)
    ]
    if strays:
        _fault(wheel, f"pip refuses a .data member outside {listing(SCHEMES, 5)}", *strays)
