"""Install a wheel with `installer`: its files, their modes, and its console scripts."""

import configparser
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.records import InvalidRecordEntry, RecordEntry
from installer.sources import WheelFile
from installer.utils import Scheme, get_launcher_kind

from builddoctor.artifacts.model import Artifact
from builddoctor.model.errors import CannotCheckError

if TYPE_CHECKING:
    from installer.scripts import LauncherKind

# It asserts what it expects of entry points.
REFUSALS = (InstallerError, InvalidRecordEntry, ValueError, AssertionError, configparser.Error)


class _WheelSource(WheelFile):
    @cached_property
    def data_dir(self) -> str:
        """Its .data directory, which pip takes under any name and version."""
        tops = (name.partition("/")[0] for name in self._zipfile.namelist() if "/" in name)
        return next((top for top in tops if top.endswith(".data")), super().data_dir)


class _Destination(SchemeDictionaryDestination):
    def write_to_fs(
        self, scheme: Scheme, path: str, stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        """Replace a file. A script may bear the name of a link, such as `python`."""
        self._path_with_destdir(scheme, path).unlink(missing_ok=True)
        return super().write_to_fs(scheme, path, stream, is_executable)


def _roots(wheel: Artifact, scheme: Mapping[str, str]) -> dict[str, str]:
    headers = str(Path(scheme["data"], "include", "site", wheel.project))
    return {**scheme, **dict.fromkeys(("site", "purelib"), scheme["platlib"]), "headers": headers}


def destinations(wheel: Artifact, scheme: Mapping[str, str]) -> dict[str, Path]:
    """Where each member installs."""
    roots = _roots(wheel, scheme)
    places = {name: wheel.scheme_path(member) for name, member in wheel.members.items()}
    return {name: Path(roots[kind], path) for name, (kind, path) in places.items()}


def unpack(
    wheel: Artifact, scheme: Mapping[str, str], python: str, kind: str | None = None
) -> None:
    destination = _Destination(
        _roots(wheel, scheme), python, cast("LauncherKind", kind or get_launcher_kind())
    )
    try:
        # It warns of each file in a __pycache__, which it leaves out.
        with _WheelSource.open(wheel.path) as source, warnings.catch_warnings(action="ignore"):
            installer.install(source, destination, {})
    except REFUSALS as error:
        cause = str(error) or "an entry point is not of the form module:function"
        raise CannotCheckError(f"{wheel.path.name} cannot be installed: {cause}") from error
