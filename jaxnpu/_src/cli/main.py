"""The `jaxnpu` command. Only `demo` and `random` import JAX, and only when they run."""

import io
import signal
import sys
from typing import Annotated

import typer

import jaxnpu
from jaxnpu._src.cli.compare import compare
from jaxnpu._src.cli.convert import convert
from jaxnpu._src.cli.describe import explain, inspect
from jaxnpu._src.cli.output import printable
from jaxnpu._src.cli.random import random

BAD_INPUT = 2

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _print_version(asked: bool) -> None:
    if asked:
        print(jaxnpu.__version__)
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """What an Ascend NPU would hold, with no card at hand.

    Exit status: 0 done or equal, 1 compared and different, 2 bad input.
    """


def demo() -> None:
    """Train a small packed LSTM on tiled weights, and show five NPU behaviours."""
    from jaxnpu._src.demo import demo_lines

    for line in demo_lines():
        print(line)


for _command in (demo, explain, convert, inspect, compare, random):
    app.command()(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Exit through Python, so that a partial file is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe must not read as "different"
    try:
        app(prog_name="jaxnpu")
    except (ValueError, TypeError, IndexError, OSError, ImportError, MemoryError) as error:
        print(f"error: {printable(str(error) or type(error).__name__)}", file=sys.stderr)
        sys.exit(BAD_INPUT)
