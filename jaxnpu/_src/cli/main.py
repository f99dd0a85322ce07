"""The `jaxnpu` command. Only `demo` and `random` import JAX, and only when they run."""

import io
import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

import jaxnpu
from jaxnpu._src.base.spelling import printable
from jaxnpu._src.cli.compare import compare
from jaxnpu._src.cli.convert import convert
from jaxnpu._src.cli.describe import explain, inspect
from jaxnpu._src.cli.random import random
from jaxnpu._src.cli.run import Program, run
from jaxnpu._src.cli.supports import supports

# Exit statuses.
_BAD_INPUT = 2
_INTERNAL_ERROR = 3
_BY_SIGNAL = 128  # plus the signal's number, as shells have it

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

    Exit status: 0 done or equal, 1 compared and different, 2 bad input, 3 an error in jaxnpu itself.
    """


def demo() -> None:
    """Train a small packed LSTM on tiled weights, and show five NPU behaviours."""
    from jaxnpu._src.demo import demo_lines

    for line in demo_lines():
        print(line)


for _command in (demo, explain, convert, inspect, compare, random, supports):
    app.command()(_command)
# What follows the name of the script is its own, even if it looks like an option.
app.command(context_settings={"allow_interspersed_args": False})(run)


def main() -> None:
    if sys.argv[1:2] != ["run"]:  # a program keeps Python's own settings
        _prepare_process()
    program = _run_command()
    if program:
        program.run()


def _prepare_process() -> None:
    """Keeps odd names and signals from ending a command with a traceback, a stray file or a wrong status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows lacks some
        if number and signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
            signal.signal(number, _exit_on_signal)
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe must not read as "different"


def _exit_on_signal(number: int, frame: object) -> None:
    """Exits through Python, so that a partial file is removed."""
    sys.exit(_BY_SIGNAL + number)


def _run_command() -> Program | None:
    """Runs the command and exits with its status. Only `run` comes back, with the program to start."""
    try:
        return app(prog_name="jaxnpu")
    except Program as program:
        return program
    except Exception as error:
        if not _blames_input(error):
            traceback.print_exc()
            print("internal error: this is a fault of jaxnpu, not of the input", file=sys.stderr)
            sys.exit(_INTERNAL_ERROR)
        print(f"error: {printable(str(error) or type(error).__name__)}", file=sys.stderr)
        sys.exit(_BAD_INPUT)


def _blames_input(error: Exception) -> bool:
    """Whether an error is the user's to mend, and no fault of the package."""
    if isinstance(error, ValueError | OSError | ImportError | MemoryError):
        return True
    if not isinstance(error, TypeError | IndexError):
        return False
    # Faulty code raises these two as well, so they count only if they come from a `raise` of the package.
    origin = traceback.extract_tb(error.__traceback__)[-1]
    is_in_package = Path(origin.filename).is_relative_to(Path(jaxnpu.__file__).parent)
    return is_in_package and (origin.line or "").startswith("raise")
