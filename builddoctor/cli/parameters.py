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
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# These lists add to the configuration's; every other option replaces its value.
ADDITIVE = {"external", "enable", "with_paths", "include_dirs", "defines"}
COMMA_SEPARATED = {"select", "enable", "ignore", "gpu_archs", "targets", "devices"}


def _group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _many(*names: str, metavar: str, text: str, **more: Any) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, metavar=metavar, help=text, **more)


def _flag(*names: str, text: str) -> Callable[[Any], Any]:
    return click.option(*names, is_flag=True, default=None, help=text)


reporting = _group(
    _many(
        "--format",
        "formats",
        type=click.Choice(list(MODULES)),
        metavar="FORMAT",
        text=f"{', '.join(MODULES)}. The default is text.",
    ),
    _many(
        "-o",
        "--output",
        "outputs",
        metavar="FILE",
        text="Write to FILE, in the matching --format, else as its suffix or FORMAT=FILE says.",
    ),
    click.option(
        "--fail-on",
        type=click.Choice([level.value for level in reversed(Severity)]),
        help="The least severity that fails. The default is error.",
    ),
    click.option("-v", "--verbose", is_flag=True, help="List every location and symbol."),
)
configuration = click.option(
    "--config", type=FILE, metavar="FILE", help="Read this file, not the nearest pyproject.toml."
)
selection = _group(
    _many("--select", metavar="RULE", text="Run only these rules."),
    _many("--enable", metavar="RULE", text="Also run this opt-in rule."),
    _many("--ignore", metavar="RULE", text="Do not run this rule."),
    click.option(
        "--baseline", type=FILE, metavar="FILE", help="Fail only on findings not in FILE."
    ),
    click.option(
        "--write-baseline",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        help="Accept today's findings by writing them to FILE.",
    ),
)
surroundings = _group(
    _many(
        "--with",
        "with_paths",
        type=click.Path(path_type=Path),
        metavar="PATH",
        text="A wheel or directory installed alongside: consulted, not judged.",
    ),
    click.option(
        "--with-deps",
        type=click.Choice(["newest", "lowest"]),
        help="Download, through pip, the dependencies that provide libraries.",
    ),
    _many("--external", metavar="GLOB", text="A library that users supply."),
    click.option(
        "-j", "--jobs", type=click.IntRange(1, 256), metavar="N", help="Worker processes."
    ),
)
gpus = _many("--gpu-arch", "gpu_archs", metavar="ARCH", text="A GPU to support: sm_90, gfx942.")
headers = _group(
    _many("--target", "targets", metavar="NAME", text="A platform for headers: armv7-linux."),
    _flag("--compile", text="Compile headers, each alone, for each target."),
    click.option("--compiler", metavar="COMMAND", help="Compile with this clang, not with zig."),
    _many("--header", "headers", metavar="GLOB", text="The headers to compile."),
    _many(
        "-I",
        "include_dirs",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        metavar="DIR",
        text="An include directory.",
    ),
    _many("-D", "defines", metavar="MACRO[=VALUE]", text="A macro to define."),
)
devices = _many("--device", "devices", metavar="NAME", text="A device to prove: cpu, cuda:0, mps.")
smoke = _group(
    click.option(
        "--smoke/--no-smoke", default=None, help="With --no-smoke, none of its code is executed."
    ),
    click.option("--python", metavar="EXE", help="The interpreter for smoke tests."),
    devices,
    _many("--examples", type=FILE, metavar="FILE", text="A script whose op calls are replayed."),
    _flag("--fresh", text="Install into an empty environment, with all dependencies."),
    _flag("--deep", text="Add torch.compile and torch's OpInfo samples."),
    click.option(
        "--case-timeout",
        type=click.FloatRange(0, 1e6, min_open=True),
        metavar="SECONDS",
        help="How long one smoke case may take.",
    ),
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
        changes[name] = Severity(value) if name == "fail_on" else value
    return dataclasses.replace(options, **changes)
