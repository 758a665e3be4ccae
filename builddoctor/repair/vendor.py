"""Hand external libraries to auditwheel or delocate, but for those that dependencies provide."""

import sys
from dataclasses import dataclass
from pathlib import Path

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Status
from builddoctor.model.english import listing
from builddoctor.platforms import providers
from builddoctor.repair import programs
from builddoctor.repair.programs import RepairError

TOOLS = {Format.ELF: ("auditwheel", "linux"), Format.MACHO: ("delocate", "darwin")}


@dataclass(frozen=True)
class Vendoring:
    """A run of auditwheel or delocate, with the libraries to bundle and to leave out."""

    format: Format
    bundled: list[str]
    excluded: list[str]

    def describe(self) -> str:
        tool = TOOLS.get(self.format, ("delvewheel",))[0]
        action = f"bundle {listing(self.bundled, 20)}" if self.bundled else "set the platform tag"
        left = f", leaving out {listing(self.excluded, 50)}" if self.excluded else ""
        return f"{action} with {tool}{left}"

    def run(self, wheel: Path, directory: Path) -> Path:
        if self.format not in TOOLS:
            raise RepairError(
                f"run `delvewheel repair --exclude {';'.join(self.excluded)}` instead"
            )
        tool, host = TOOLS[self.format]
        if sys.platform != host:
            raise RepairError(f"{tool} must run where the libraries are: on the wheel's own system")
        command = [sys.executable, "-m", "auditwheel", "repair"]
        if tool == "delocate":  # it resolves a library before it considers excluding it
            command[2:] = ["delocate.cmd.delocate_wheel", "--ignore-missing-dependencies"]
        command += [f"--exclude={name}" for name in self.excluded]
        try:
            programs.run(tool, [*command, "-w", str(directory), str(wheel.absolute())])
        except RepairError as error:
            variable = "LD_LIBRARY_PATH" if tool == "auditwheel" else "DYLD_LIBRARY_PATH"
            raise RepairError(f"{error} (libraries to bundle must be on {variable})") from error
        for made in directory.glob("*.whl"):
            return made
        raise RepairError(f"{tool} wrote no wheel")


def plan_vendoring(loaded: Simulation) -> Vendoring | None:
    """The run that a wheel needs, if it lacks a library or a tag that an index accepts."""
    bundled, excluded = set(), set()
    for _, edge in loaded.links:
        name = edge.need.name.rpartition("/")[2]
        provider = providers.provider_of(name)
        if edge.status is Status.MISSING and (provider is None or provider.can_be_bundled):
            bundled.add(name)
        elif edge.status is not Status.SYSTEM and not (
            edge.status in (Status.FOUND, Status.UNREACHABLE)
            and edge.file
            and edge.file.artifact is loaded.artifact
        ):
            excluded.add(name)
    tags = loaded.artifact.tags
    is_local = bool(tags and any(tag.startswith("linux_") for tag in tags.platform_tags))
    if not loaded.binaries or not (bundled or is_local):
        return None
    return Vendoring(loaded.binaries[0][1].format, sorted(bundled), sorted(excluded))
