"""Find the command, and turn errors into messages and exit codes."""

import gc
import importlib
import io
import os
import sys
from pathlib import Path
from typing import Any

import click

import fairtrial
from fairtrial.core.errors import FairtrialError

BAD_INPUT = 2
INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (Path(__file__).parent / "commands").glob("[a-z]*.py")
        return sorted(module.stem.rstrip("_") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        found: click.Command = importlib.import_module(f"fairtrial.cli.commands.{module}").command
        return found

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # The reader, such as `head`, has all it wanted.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except (FairtrialError, OSError) as error:
            complain(error)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


def complain(error: Exception) -> None:
    """Print an error's place, problem and fix, with no traceback."""
    from fairtrial.render.plain import printable

    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    click.echo(printable(message), err=True)


@click.group("fairtrial", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(fairtrial.__version__, message="fairtrial %(version)s")
@click.option("--store", metavar="PATH", help="The store, for whichever command follows.")
def main(store: str | None) -> None:
    """Did this change make your AI system better, and how sure can you be?

    Start with `fairtrial init`, then `fairtrial run`.
    """
    # A run makes a great many objects that die young and hold no cycles. At the default
    # threshold, looking for cycles among them takes a tenth of its time.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A console that is not UTF-8 must not lose a report to one character.
            stream.reconfigure(errors="replace")
