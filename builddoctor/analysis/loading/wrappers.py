"""What sets a library path for a program before starting it."""

import re
import sys
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Entry
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.python.steps import Action
from builddoctor.binaries.facts import Format
from builddoctor.model.lazy_regex import lazy

IMPORTED = lazy(r"(?m)^(?:from|import) ([\w.]+)")
SCRIPT_GROUPS = ("console_scripts", "gui_scripts")


def wrappers_of(loaded: Simulation, program: Entry) -> Iterator[str]:
    """The names of the scripts and modules that may."""
    site, sources, system = loaded.site, loaded.sources, program.loader.system
    name = program.member.basename.removesuffix(".exe")
    named = re.compile(rb"""['"/]%s(?:\.exe)?['"\s]""" % re.escape(name).encode(errors="replace"))
    variable = b"PATH" if system.format is Format.PE else b"LIBRARY_PATH"
    namesakes = (
        x.member for x in site.named(name) if x.member in site.own and not x.member.binaries
    )
    shell = (x for path, x in site.artifact.members.items() if path.endswith((".sh", ".bat")))
    for member in (*namesakes, *shell):
        if variable in sources.text(member) and named.search(sources.text(member)):
            yield member.name
    if system.format is Format.PE:  # PATH is handed down, and so may be set anywhere
        yield from (x.file.member.name for x in sources.quoting(program.loader.root.file) if x.file)
    commands = list(_commands(loaded, name))
    # Another distribution's module cannot be read here.
    yield from (x for x in commands if not site.directory(f"{site.packages}/{x.partition('.')[0]}"))
    texts = ((member, sources.text(member)) for _, member in sources.loaders)
    setters = {x for x, text in texts if variable in text and (commands or named.search(text))}
    steps = loaded.usage.graph(system).steps_anywhere(Action.SET_PATH) if setters else ()
    yield from (step.source.name for step in steps if step.source in setters)


def _commands(loaded: Simulation, name: str) -> Iterator[str]:
    """The modules behind the commands that bear a program's name."""
    for file in (
        x for x in loaded.site.named(name) if x.scheme == "scripts" and not x.member.binaries
    ):
        modules = IMPORTED.findall(loaded.sources.text(file.member).decode(errors="replace"))
        yield from (x for x in modules if x.partition(".")[0] not in sys.stdlib_module_names)
    groups = loaded.artifact.entry_points
    for group in filter(groups.has_section, SCRIPT_GROUPS):
        if target := groups[group].get(name.lower()):
            yield target.partition(":")[0].strip()
