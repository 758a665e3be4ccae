"""Options that several commands share, and how they override the configuration."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from builddoctor.model.findings import Severity
from builddoctor.model.options import Options
from builddoctor.reports.formats import MODULES

F = TypeVar("F", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
PATH, NEW_FILE = click.Path(path_type=Path), click.Path(dir_okay=False, path_type=Path)
FORMAT, END = click.Choice(list(MODULES)), click.Choice(["newest", "lowest"])
SEVERITY = click.Choice([level.value for level in reversed(Severity)])
SECONDS = click.FloatRange(0, 1e6, min_open=True)
# These lists add to the configuration's; every other option replaces its value.
ADDITIVE = {"external", "enable", "with_paths", "include_dirs", "defines"}
COMMA_SEPARATED = {"select", "enable", "ignore", "targets", "devices", "cpu"}
# The shell completes it. It may be a glob, and what is wrong with it is said later.
UNTESTED_PATH = click.Path(readable=False)


def _group(*options: Decorator) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


class _Option(click.Option):
    """An option that refuses an empty value, which is what a variable that is not set leaves."""

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        given = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, str) and not item.strip(", \t\r\n") for item in given):
            raise click.BadParameter("it is empty; is its variable set?", ctx, self)
        return super().type_cast_value(ctx, value)


def _one(names: str, metavar: str | None, text: str, kind: Any = None, **more: Any) -> Decorator:
    return click.option(*names.split(), cls=_Option, metavar=metavar, help=text, type=kind, **more)


def _many(names: str, metavar: str, text: str, kind: Any = None) -> Decorator:
    return _one(names, metavar, text, kind, multiple=True)


def rule_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """For the shell's completion."""
    from builddoctor.rules.catalogue import all_rules

    return [name for name in all_rules() if name.startswith(typed)]


def _rules(name: str, text: str) -> Decorator:
    return _one(name, "RULE", text, multiple=True, shell_complete=rule_names)


def _flag(name: str, text: str) -> Decorator:
    return click.option(name, is_flag=True, default=None, help=text)


reporting = _group(
    _many("--format formats", "FORMAT", f"{', '.join(MODULES)}. The default is text.", FORMAT),
    _many(
        "-o --output outputs",
        "FILE",
        "Write to FILE, in the matching --format, else as its suffix or FORMAT=FILE says.",
    ),
    _one("--fail-on", None, "The least severity that fails. The default is error.", SEVERITY),
    click.option(
        "-v", "--verbose", is_flag=True, help="Unfold notes, wheels, lists and reproducers."
    ),
)
configuration = _one("--config", "FILE", "Read this file, not the nearest pyproject.toml.", FILE)
selection = _group(
    _rules("--select", "Run only these rules."),
    _rules("--enable", "Also run this opt-in rule."),
    _rules("--ignore", "Do not run this rule."),
    _one("--baseline", "FILE", "Fail only on findings not in FILE.", FILE),
    _one("--write-baseline", "FILE", "Accept today's findings by writing them to FILE.", NEW_FILE),
)
strict = _flag("--strict/--no-strict", "Exit with 3 if anything was not checked or not run.")
surroundings = _group(
    _many(
        "--with with_paths",
        "PATH",
        "A wheel or directory installed alongside: consulted, not judged.",
        PATH,
    ),
    _one("--with-deps", None, "Take this end of each requirement's range, and download it.", END),
    _many("--external", "GLOB", "A library that users supply."),
    _one("-j --jobs", "N", "Worker processes.", click.IntRange(1, 256)),
)
gpus = _group(
    _many("--gpu-arch gpu_archs", "ARCH", "GPUs to support: sm_90, gfx942, pvc, '8.0;9.0+PTX'."),
    _one("--cuda-driver", "VERSION", "The oldest NVIDIA driver to support: 535, or CUDA's 12.2."),
)
headers = _group(
    _many("--target targets", "NAME", "A platform for headers: armv7-linux."),
    _flag("--compile", "Compile headers, each alone, for each target."),
    _one("--compiler", "COMMAND", "Compile with this clang, not with zig."),
    _many("--header headers", "GLOB", "The headers to compile."),
    _many("-I include_dirs", "DIR", "An include directory.", DIRECTORY),
    _many("-D defines", "MACRO[=VALUE]", "A macro to define."),
)
devices = _many("--device devices", "NAME", "A device to prove: cpu, cuda:0, mps.")
smoke = _group(
    _flag("--smoke/--no-smoke", "With --no-smoke, none of its code is executed."),
    _one("--python", "EXE", "The environment to run in, or to take requirements from."),
    devices,
    _many("--tests", "COMMAND", "Tests to run against the wheel. Their op calls are replayed."),
    _many("--examples", "FILE", "A script whose op calls are replayed.", FILE),
    _flag("--fresh", "Install into an empty environment, with all dependencies."),
    _flag("--emulate", "Fetch each wheel's Python, and run it on the weakest machine it promises."),
    _many("--cpu", "LEVEL", "The oldest processor to support: x86-64-v2, armv8.0."),
    _flag("--full", "--fresh --emulate --deep, with the newest and the lowest requirements."),
    _flag("--deep", "Add torch.compile, huge inputs, and for torch all of its ops."),
    _one("--case-timeout", "SECONDS", "How long one smoke case may take.", SECONDS),
)


def to_options(config: Path | None, **flags: Any) -> Options:
    from builddoctor.engine.config import load_options

    options = load_options(config)
    changes: dict[str, Any] = {}
    for name, value in flags.items():
        if value is None or value == ():
            continue
        if name in COMMA_SEPARATED:
            value = tuple(
                filter(None, (part.strip() for item in value for part in item.split(",")))
            )
        if name in ADDITIVE:
            value = getattr(options, name) + value
        changes[name] = value
    asked = frozenset(name for name, value in changes.items() if value)
    return dataclasses.replace(options, asked=asked, **changes)
