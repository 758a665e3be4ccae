"""The targets and flags that a configured build has recorded in `compile_commands.json`."""

import posixpath

import msgspec

from builddoctor.analysis.build.targets import Build, BuildTarget
from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.model.errors import CannotCheckError
from builddoctor.model.lazy_regex import lazy

NAME = "compile_commands.json"
# The directory in which CMake, or Meson, keeps a target's objects.
OBJECT_DIRECTORY = lazy(r"CMakeFiles/([^/\s]+)\.dir/|([^/\s]+)\.p/")
SHARED_FILE = lazy(r"\.(?:so|dll|dylib)\b")


class Compilation(msgspec.Struct):
    """One entry of the file."""

    file: str
    directory: str = ""
    command: str = ""
    arguments: list[str] = []
    output: str = ""


def apply_compile_commands(tree: SourceTree, build: Build) -> None:
    """Replace what was guessed of each target's sources and flags. It does not record links."""
    recorded: dict[str, BuildTarget] = {}
    for path in tree.graph.ending_in(NAME):
        if path not in tree.artifact.members:
            continue
        try:
            entries = msgspec.json.decode(tree.text(path), type=list[Compilation])
        except msgspec.MsgspecError as error:
            raise CannotCheckError(f"{path} is no compilation database: {error}") from error
        for entry in entries:
            if source := _member(tree, entry):
                _record(entry, source, recorded)
    for name, target in recorded.items():
        if guessed := build.targets.get(name):
            target.links, target.objects = guessed.links, guessed.objects
            is_open = not guessed.kinds or len(guessed.kinds) > 1
            target.kinds = target.kinds & {"SHARED"} if is_open else guessed.kinds
            # They may be for another system than the one that was configured.
            target.settings += guessed.settings
        build.targets[name] = target


def _record(entry: Compilation, source: str, recorded: dict[str, BuildTarget]) -> None:
    words = entry.arguments or entry.command.split()
    flags = [word for word in words if word.strip("\"'").startswith(("-D", "/D", "-f", "-X"))]
    place = OBJECT_DIRECTORY.search(" ".join([entry.output, *words]).replace("\\", "/"))
    # With no name to go by, the sources that share their definitions are one target.
    name = place[1] or place[2] if place else " ".join(flags) or "the build"
    if name not in recorded:
        target = recorded[name] = BuildTarget(name)
        if SHARED_FILE.search(name) or any(flag.endswith("_EXPORTS") for flag in flags):
            target.kinds = {"SHARED"}
        elif name.endswith(".a"):
            target.kinds = {"STATIC"}
    recorded[name].sources.add(source)
    recorded[name].settings += [flag for flag in flags if flag not in recorded[name].settings]


def _member(tree: SourceTree, entry: Compilation) -> str | None:
    """The tree's file for an entry. The tree may have been moved since it was configured."""
    full = posixpath.join(entry.directory.replace("\\", "/"), entry.file.replace("\\", "/"))
    full = f"/{posixpath.normpath(full)}"
    namesakes = tree.graph.ending_in(posixpath.basename(full))
    return max((path for path in namesakes if full.endswith(f"/{path}")), key=len, default=None)
