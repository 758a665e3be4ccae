"""Where a command's report and progress go."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click

from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Report
from builddoctor.reports import formats as known
from builddoctor.reports import sections, text
from builddoctor.reports.escaping import escape_controls, log_safe
from builddoctor.system import files

NEVER_OVERWRITTEN = (".whl", ".tar.gz", ".toml")


class Destinations:
    """The files and streams that a command's report goes to.

    The n-th `--output` takes the n-th `--format`. A format left over goes to stdout.
    """

    def __init__(self, flags: dict[str, Any], inputs: Sequence[str] = ()) -> None:
        """Takes the options of `parameters.reporting` out of `flags`."""
        waiting, self.verbose = list(flags.pop("formats", ())), flags.pop("verbose")
        self.files: list[tuple[str, Path]] = []
        self.stdout: list[str] = []
        for output in flags.pop("outputs", ()):
            name, equals, path = output.partition("=")
            if not equals or name not in known.MODULES:
                path = output
                name = waiting.pop(0) if waiting else known.BY_SUFFIX.get(Path(path).suffix, "text")
            if path == "-":
                self.stdout.append(name)
            else:
                require_safe_to_write(Path(path), inputs)
                self.files.append((name, Path(path)))
        self.stdout += waiting
        if len(self.stdout) > 1 and not set(self.stdout) <= {"text", "github"}:
            raise UsageError("only one format can go to stdout; give the others an --output each")
        if not self.stdout and all(name != "text" for name, _ in self.files):
            self.stdout.append("text")

    def finish(self, report: Report) -> NoReturn:
        for name, path in self.files:
            files.write_text(path, self._rendered(report, name))
        for name in self.stdout:
            if name == "text" and wants_colour():
                text.show_in_colour(report, verbose=self.verbose)
            elif name == "text":
                sys.stdout.write(self._rendered(report, name))
            else:  # read by programs, so UTF-8 whatever the console is
                click.echo(self._rendered(report, name).encode(), nl=False)
        if not self.stdout:
            say("{}: {}".format(*sections.verdict(report)), err=True)
        raise click.exceptions.Exit(report.exit_status)

    def _rendered(self, report: Report, name: str) -> str:
        return known.render(report, name, verbose=self.verbose)


def require_safe_to_write(path: Path, inputs: Sequence[str]) -> None:
    if path.is_dir():
        raise UsageError(f"cannot write a report to {path}: it is a directory")
    if path.exists() and (
        path.name.endswith(NEVER_OVERWRITTEN)
        or any(os.path.exists(other) and path.samefile(other) for other in inputs)
    ):
        raise UsageError(f"will not overwrite {path} with a report")


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def say(line: str, *, err: bool = False) -> None:
    """Print a line that may hold text from an artifact."""
    click.echo(log_safe(escape_controls(line)), err=err)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None] | None]:
    """A spinner on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Starting", spinner="line", spinner_style="") as status:
        yield lambda message: status.update(Text(escape_controls(message)))
