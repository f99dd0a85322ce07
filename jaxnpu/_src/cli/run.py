"""`jaxnpu run`."""

import runpy
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Program(BaseException):
    """Raised to leave the command line's handling, so that errors and the exit status are the program's."""

    def __init__(self, arguments: list[str], is_module: bool) -> None:
        self.arguments, self.is_module = arguments, is_module

    def run(self) -> None:
        sys.argv, name = self.arguments, self.arguments[0]
        sys.path[0] = str(Path.cwd() if self.is_module else Path(name).resolve().parent)
        if self.is_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(name, run_name="__main__")


def run(
    program: Annotated[
        list[str], Argument(metavar="SCRIPT [ARGS]...", help="The program, and its own arguments.")
    ],
    chip: Annotated[str, Option(metavar="NAME", help="The chip to model.")] = "910B",
    strict: Annotated[bool, Option("--strict", help="Raise where an operator is not modelled.")] = False,
    module: Annotated[bool, Option("-m", help="Run a module, as python -m does.")] = False,
) -> None:
    """Run a torch_npu program with no card. The exit status is the program's."""
    from jaxnpu._src.torch_device.install import install
    from jaxnpu._src.torch_device.record import keep_warnings_for_the_report

    if not module and not Path(program[0]).exists():
        raise FileNotFoundError(f"there is no script {program[0]}; for a module, put -m before its name")
    try:
        install(chip, strict=strict)
    except RuntimeError as error:
        raise ValueError(error) from None
    keep_warnings_for_the_report()
    raise Program(program, module)
