"""A throw-away environment that holds the wheel: an overlay on the user's, or a fresh one."""

import contextlib
import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename

from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.model import limits
from builddoctor.model.english import listing
from builddoctor.model.errors import CannotCheckError
from builddoctor.smoke.environment import interpreter, overlay, unpacking, variables
from builddoctor.smoke.environment.interpreter import Interpreter
from builddoctor.smoke.observations import CannotRunError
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
    # The commands that the interpreter and the wheels bring.
    own_scripts: frozenset[str] = frozenset()

    @property
    def workplace(self) -> Path:
        """An empty working directory, so that no checkout is imported and no file is left."""
        (self.scratch / "work").mkdir(exist_ok=True)
        return self.scratch / "work"

    def tidy(self, text: str) -> str:
        """Without the paths that differ from run to run."""
        for directory in (self.scheme.get("platlib"), self.scheme.get("data"), str(self.scratch)):
            text = text.replace(f"{directory}{os.sep}", "")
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


def install(
    wheel: Artifact,
    companions: Sequence[Artifact],
    base: Interpreter,
    bare: Environment,
    fresh: bool,
) -> Environment:
    """A new environment in the scratch directory of `bare`, and with its variables."""
    scratch, child_variables = bare.scratch, bare.variables
    wheels = [wheel]
    for other in companions:
        usable = other.kind is Kind.WHEEL and not other.damaged and not base.why_incompatible(other)
        if usable and all(other.project != chosen.project for chosen in wheels):
            wheels.append(other)
    directories = [other.path for other in companions if other.kind is Kind.DIRECTORY]
    installed = {**base.installed, **interpreter.metadata_directories(directories)}
    if not fresh and (unmet := base.unmet(wheels, installed)):
        raise CannotRunError(
            f"{base.executable} lacks {listing(unmet)}; install that, name another "
            "interpreter with --python, or pass --fresh"
        )
    empty = _create(base, scratch, child_variables, with_pip=fresh and not _has_pip())
    places = unpacking.destinations(wheel, empty.scheme)
    if fresh:
        _pip_install(wheels, empty, scratch)
        others = interpreter.metadata_directories([Path(empty.scheme["platlib"])])
        others.pop(wheel.project, None)
        scripts = frozenset(os.listdir(empty.scheme["scripts"]))
        neighbours = {basename(x) for path in others.values() for x in overlay.recorded_files(path)}
    else:
        for each in reversed(wheels):
            unpacking.unpack(each, empty.scheme, empty.executable)
        scripts = frozenset(os.listdir(empty.scheme["scripts"]))
        neighbours = overlay.borrow(installed, [each.project for each in wheels], empty.scheme)
        for package in (path for path in directories if (path / "__init__.py").exists()):
            overlay.link(package, Path(empty.scheme["platlib"], package.name))
    neighbours |= {member.basename for other in companions for member in other.members.values()}
    search = os.pathsep.join([empty.scheme["scripts"], child_variables.get("PATH", os.defpath)])
    settings = {**child_variables, "PATH": search, "VIRTUAL_ENV": empty.prefix}
    found = empty.scheme, places, neighbours, empty.extension_suffixes
    names = {each.project for each in wheels}
    rest = {name: path for name, path in installed.items() if name not in names}
    return Environment(scratch, empty.executable, settings, *found, rest, fresh, scripts)


def lend_tools(environment: Environment) -> None:
    """Let a test command find the user's test runner, and have it run in this environment."""
    tools, scheme = environment.others, environment.scheme
    if environment.is_fresh:
        present = interpreter.metadata_directories([Path(scheme["platlib"])])
        overlay.borrow(tools, present, scheme)
        tools = {name: path for name, path in tools.items() if name not in present}
    for metadata in tools.values():
        overlay.write_scripts(
            metadata, Path(scheme["scripts"]), environment.python, environment.own_scripts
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
