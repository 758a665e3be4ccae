"""A throw-away environment that holds the wheel: an overlay on the user's, or a fresh one."""

import contextlib
import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename

from builddoctor.artifacts.download.resolver import Resolver, find_uv, requirements_of
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.model import limits
from builddoctor.model.english import listing
from builddoctor.model.errors import CannotCheckError
from builddoctor.platforms.file_patterns import extension_name
from builddoctor.smoke.environment import interpreter, overlay, unpacking, variables
from builddoctor.smoke.environment.interpreter import Interpreter
from builddoctor.smoke.observations import CannotRunError
from builddoctor.smoke.runners.native import Runner
from builddoctor.system import processes


@dataclass
class Environment:
    """An interpreter to run workers in, with their variables and what is installed there."""

    scratch: Path
    python: str
    variables: dict[str, str]
    scheme: dict[str, str] = field(default_factory=dict)
    # Where each member of the wheel is.
    places: dict[str, Path] = field(default_factory=dict)
    # The base names of the files that other distributions have installed.
    neighbours: set[str] = field(default_factory=set)
    extension_suffixes: Sequence[str] = ()
    # The user's own distributions, less the wheels'. A fresh environment has none of them.
    others: dict[str, Path] = field(default_factory=dict)
    is_fresh: bool = False
    # The version of Python that those are for, if it is another.
    tools_python: str | None = None
    # The commands that the interpreter and the wheels bring.
    own_scripts: frozenset[str] = frozenset()
    runner: Runner = field(default_factory=Runner)
    # The kind of launcher for console scripts, if not this machine's.
    script_kind: str | None = None
    # The version of each requirement, where uv has chosen them.
    pins: dict[str, str] = field(default_factory=dict)

    @property
    def workplace(self) -> Path:
        """An empty working directory, so that no checkout is imported and no file is left."""
        (self.scratch / "work").mkdir(exist_ok=True)
        return self.scratch / "work"

    def tidy(self, text: str) -> str:
        """Without the paths that differ from run to run."""
        for directory in (self.scheme.get("platlib"), self.scheme.get("data"), str(self.scratch)):
            for spelling in self.runner.spellings(directory) if directory else ():
                text = text.replace(spelling, "")
        return text


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    directory = Path(tempfile.mkdtemp(prefix="builddoctor-")).resolve()
    try:
        yield directory
    finally:
        try:
            overlay.remove(directory)
        except KeyboardInterrupt:
            overlay.remove(directory)
            raise


def install_without_python(wheel: Artifact, place: Environment) -> None:
    """Lay a wheel out for its programs alone."""
    root = place.scratch / "env"
    site = root / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    place.scheme = {"platlib": str(site), "scripts": str(root / "bin"), "data": str(root)}
    place.places = unpacking.destinations(wheel, place.scheme)
    unpacking.unpack(wheel, place.scheme, place.python)


def use_in_place(tree: Artifact, place: Environment) -> None:
    """Have a directory's or a file's programs started where they are."""
    place.places = {name: Path(member.storage.path) for name, member in tree.members.items()}


def link_package(package: Artifact, base: Interpreter, bare: Environment) -> Environment:
    """An environment in which an installed package's directory takes the place of its namesake."""
    empty = _create(base, bare.scratch, bare.variables, with_pip=False)
    home = Path(empty.scheme["platlib"], package.path.resolve().name)
    overlay.link(package.path.resolve(), home)
    installed = {
        **base.installed,
        **interpreter.metadata_directories([package.path.resolve().parent]),
    }
    # Its own distribution stays, as packages ask for their metadata and bundle beside themselves.
    neighbours = overlay.borrow(installed, [], empty.scheme, kept=home.name)
    places = {name: home / name for name in package.members}
    found = empty.scheme, places, neighbours, empty.extension_suffixes
    return Environment(bare.scratch, empty.executable, bare.variables, *found, installed)


def wheels_with(
    wheel: Artifact, companions: Sequence[Artifact], fits: Callable[[Artifact], bool]
) -> list[Artifact]:
    """The wheel, and one of each project among the companions that can be installed beside it."""
    wheels = [wheel]
    for other in companions:
        usable = other.kind is Kind.WHEEL and not other.damaged and fits(other)
        if usable and all(other.project != chosen.project for chosen in wheels):
            wheels.append(other)
    return wheels


def install(
    wheel: Artifact,
    companions: Sequence[Artifact],
    base: Interpreter,
    place: Environment,
    *,
    fresh: bool,
    lowest: bool,
) -> None:
    """Make `place` a new environment on the user's interpreter."""
    wheels = wheels_with(wheel, companions, lambda other: not base.why_incompatible(other))
    directories = [other.path for other in companions if other.kind is Kind.DIRECTORY]
    installed = {**base.installed, **interpreter.metadata_directories(directories)}
    if not fresh and (unmet := base.unmet(wheels, installed)):
        raise CannotRunError(
            f"{base.executable} lacks {listing(unmet)}; install that, name another "
            "interpreter with --python, or pass --fresh"
        )
    by_pip = fresh and not (lowest or find_uv())
    empty = _create(base, place.scratch, place.variables, with_pip=by_pip and not _has_pip())
    place.python, place.scheme = empty.executable, empty.scheme
    place.extension_suffixes = empty.extension_suffixes
    if by_pip:
        _pip_install(wheels, empty, place.scratch)
        complete(wheels, place, {})
        others = interpreter.metadata_directories([Path(empty.scheme["platlib"])])
        files = (overlay.recorded_files(x) for name, x in others.items() if name != wheel.project)
        place.neighbours = {basename(name) for names in files for name in names}
    else:
        unpack_all(wheels, place)
        resolved = _resolved(wheels, base, place, lowest) if fresh else {}
        complete(wheels, place, resolved if fresh else installed)
        _adopt_scripts(place, resolved)
    for package in (x for x in directories if (x / "__init__.py").exists() and not fresh):
        overlay.link(package, Path(empty.scheme["platlib"], package.name))
    place.neighbours |= {member.basename for each in companions for member in each.members.values()}
    offer_tools(wheels, place, installed, is_fresh=fresh)


def _resolved(
    wheels: Sequence[Artifact], base: Interpreter, place: Environment, lowest: bool
) -> dict[str, Path]:
    resolver, given = Resolver(base.executable), {wheel.project for wheel in wheels}
    pins = [
        x for x in resolver.resolve(requirements_of(wheels), lowest=lowest) if x.name not in given
    ]
    place.pins = {pin.name: pin.version for pin in pins}
    return interpreter.metadata_directories([resolver.install(pins, base.tags[0])])


def unpack_all(wheels: Sequence[Artifact], place: Environment) -> None:
    for each in reversed(wheels):
        unpacking.unpack(each, place.scheme, place.python, place.script_kind)


def complete(wheels: Sequence[Artifact], place: Environment, others: Mapping[str, Path]) -> None:
    """Link other distributions in beside the unpacked wheels, and activate the environment."""
    scripts = place.scheme["scripts"]
    place.places = unpacking.destinations(wheels[0], place.scheme)
    place.own_scripts = frozenset(os.listdir(scripts))
    place.neighbours = overlay.borrow(others, [each.project for each in wheels], place.scheme)
    search = os.pathsep.join([scripts, place.variables.get("PATH", os.defpath)])
    place.variables |= {"PATH": search, "VIRTUAL_ENV": place.scheme["data"]}


def offer_tools(
    wheels: Sequence[Artifact], place: Environment, installed: Mapping[str, Path], *, is_fresh: bool
) -> None:
    """Note the user's distributions, which a test command may borrow."""
    names = {each.project for each in wheels}
    place.others = {name: path for name, path in installed.items() if name not in names}
    place.is_fresh = is_fresh


def lend_tools(environment: Environment) -> None:
    """Let a test command find the user's test runner, and have it run in this environment."""
    tools, scheme = environment.others, environment.scheme
    if environment.tools_python:
        tools = {name: path for name, path in tools.items() if not _has_versioned_extension(path)}
    if environment.is_fresh:
        present = interpreter.metadata_directories([Path(scheme["platlib"])])
        overlay.borrow(tools, present, scheme)
        tools = {name: path for name, path in tools.items() if name not in present}
    _adopt_scripts(environment, tools)


def _has_versioned_extension(metadata: Path) -> bool:
    names = map(extension_name, overlay.recorded_files(metadata))
    return any(name and name.version for name in names)


def _adopt_scripts(place: Environment, distributions: Mapping[str, Path]) -> None:
    for metadata in distributions.values():
        overlay.write_scripts(
            metadata, Path(place.scheme["scripts"]), place.python, place.own_scripts
        )


def _has_pip() -> bool:
    """Whether builddoctor's own pip can fill the environment, which then stays free of it."""
    if importlib.util.find_spec("pip") is None:
        return False
    from importlib.metadata import version

    return tuple(map(int, re.findall(r"\d+", version("pip"))[:2])) >= (22, 3)


def _create(
    base: Interpreter, scratch: Path, child_variables: dict[str, str], *, with_pip: bool
) -> Interpreter:
    root = scratch / "env"
    command = [base.executable, "-m", "venv", str(root), *([] if with_pip else ["--without-pip"])]
    done = processes.run(command, limits.START_SECONDS, variables.for_tools(scratch), scratch)
    python = interpreter.python_in(root)
    if done.status != 0 or python is None:
        raise CannotCheckError(f"{base.executable} cannot make an environment: {done.last_line}")
    return interpreter.probe(python, scratch, child_variables)


def _pip_install(wheels: Sequence[Artifact], empty: Interpreter, scratch: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--python", empty.executable]
    command = pip if _has_pip() else [empty.executable, "-m", "pip"]
    command += ["install", "--no-input", "--no-compile", "--disable-pip-version-check"]
    settings = variables.for_tools(scratch)
    for name in ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER"):
        settings.pop(name, None)
    # pip's configuration must not send the wheel anywhere else.
    command += ["--no-user", *(str(wheel.path) for wheel in wheels)]
    done = processes.run(command, limits.TOOL_SECONDS, settings, scratch)
    if done.status != 0:
        errors = re.findall(r"^ERROR: (.+)", done.stderr, re.MULTILINE) or [done.last_line]
        raise CannotCheckError(f"pip cannot install it into an empty environment: {errors[0]}")
