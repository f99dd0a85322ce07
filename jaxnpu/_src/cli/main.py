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

BAD_INPUT, INTERNAL_ERROR = 2, 3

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


for _command in (demo, explain, convert, inspect, compare, random):
    app.command()(_command)
app.command(context_settings={"allow_interspersed_args": False})(run)


def main() -> None:
    if sys.argv[1:2] != ["run"]:  # a program keeps Python's own settings
        _prepare_process()
    if program := _run_command():
        program.run()


def _prepare_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP")):
        if number and signal.getsignal(number) != signal.SIG_IGN:
            # Exit through Python, so that a partial file is removed.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe must not read as "different"


def _run_command() -> Program | None:
    try:
        return app(prog_name="jaxnpu")
    except Program as program:
        return program
    except Exception as error:
        if not _blames_input(error):
            traceback.print_exc()
            print("internal error: this is a fault of jaxnpu, not of the input", file=sys.stderr)
            sys.exit(INTERNAL_ERROR)
        print(f"error: {printable(str(error) or type(error).__name__)}", file=sys.stderr)
        sys.exit(BAD_INPUT)


def _blames_input(error: Exception) -> bool:
    """Faulty code raises TypeError and IndexError too, so those count only where the package meant them."""
    if isinstance(error, ValueError | OSError | ImportError | MemoryError):
        return True
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(last.filename).is_relative_to(Path(jaxnpu.__file__).parent)
    return isinstance(error, TypeError | IndexError) and is_ours and (last.line or "").startswith("raise")
