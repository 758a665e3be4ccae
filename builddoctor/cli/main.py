"""The command group, and the one place where failures become messages and exit statuses."""

import contextlib
import importlib
import os
import sys
from typing import NoReturn

import click

from builddoctor.model.errors import CannotCheckError, DamagedError, UsageError, internal_fault
from builddoctor.model.version import __version__
from builddoctor.reports.escaping import escape_controls, log_safe

# Each command's module and one-line help, so that --help imports none of them.
COMMANDS = {
    "check": ("check", "Run every static rule, then the smoke tests."),
    "rpath": ("check", "Check search paths, and that every library is found."),
    "exports": ("check", "Check that every imported symbol is exported."),
    "abi": ("check", "Check platform tags, ABIs and GPU architectures."),
    "headers": ("check", "Check C, C++, CUDA and HIP headers and sources."),
    "smoke": ("check", "Install the wheel and run its kernels on each device."),
    "init": ("init", "Print a configuration that is drawn from a good release."),
    "tree": ("tree", "Show who loads what, and where it was found or sought."),
    "devices": ("devices", "List the accelerators that torch can see."),
    "diff": ("diff", "Show what a new release changes for its users."),
    "fix": ("fix", "Write a copy of a wheel with its mechanical faults cured."),
    "merge": ("merge", "Make one verdict from the reports of many machines."),
    "rules": ("rules", "List the rules."),
    "explain": ("explain", "Show a rule's reason, example and cure."),
    "schema": ("schema", "Print the JSON Schema of the JSON report."),
}
USAGE, INCOMPLETE, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141


class LazyGroup(click.Group):
    """A command group that imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            from builddoctor.model.english import nearest

            if not ctx.resilient_parsing:
                ctx.fail(f"there is no command '{cmd_name}'{nearest(cmd_name, COMMANDS)}")
            return None
        module_name, summary = COMMANDS[cmd_name]
        module = importlib.import_module(f"builddoctor.cli.{module_name}")
        command = (
            module.make_command(cmd_name, summary) if module_name == "check" else module.command
        )
        assert isinstance(command, click.Command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except BrokenPipeError:
            _discard_output()
            ctx.exit(PIPE_CLOSED)
        except KeyboardInterrupt:
            _fail(ctx, "interrupted", INTERRUPTED)
        except UsageError as error:
            _fail(ctx, str(error), USAGE)
        except (CannotCheckError, DamagedError, OSError) as error:
            _discard_output()
            _fail(ctx, str(error), INCOMPLETE)
        except Exception as error:
            _fail(ctx, internal_fault(error), INCOMPLETE)


def _fail(ctx: click.Context, message: str, status: int) -> NoReturn:
    click.echo(f"builddoctor: {log_safe(escape_controls(message))}", err=True)
    ctx.exit(status)


def _discard_output() -> None:
    """Drop unwritten output, which Python would try to flush again at exit."""
    with contextlib.suppress(OSError, ValueError):
        descriptor = sys.stdout.fileno()
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="builddoctor")
def main() -> None:
    """The gate that native Python wheels pass before release.

    \b
    Exit status: 0 passed, 1 failed, 2 wrong usage or configuration,
    3 something that was asked for could not be checked.
    """
