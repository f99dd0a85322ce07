"""`jaxnpu run`."""

import atexit
import os
import runpy
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Annotated, cast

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
        list[str], Argument(metavar="SCRIPT [ARGS]...", help="A script or torchrun, and its own arguments.")
    ],
    chip: Annotated[str, Option(metavar="NAME", envvar="JAXNPU_CHIP", help="The chip to model.")] = "910B",
    strict: Annotated[
        bool, Option("--strict", envvar="JAXNPU_STRICT", help="Raise where an operator is not modelled.")
    ] = False,
    refusals: Annotated[
        str,
        Option(
            metavar="HOW",
            envvar="JAXNPU_REFUSALS",
            help="Meet a call that the card would refuse by: warn, error or ignore.",
        ),
    ] = "warn",
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", envvar="JAXNPU_MEMORY", help="The capacity of each device, such as 8GiB."),
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the report there, as JSON.")
    ] = None,
    module: Annotated[bool, Option("-m", help="Run a module, as python -m does.")] = False,
) -> None:
    """Run a torch_npu program with no card. The exit status is the program's."""
    from jaxnpu._src.torch_device.children import JOURNALS
    from jaxnpu._src.torch_device.install import install
    from jaxnpu._src.torch_device.record import keep_warnings_for_the_report
    from jaxnpu._src.torch_device.settings import Refusals

    if not module:
        program = [_found(program[0]), *program[1:]]
    os.environ.pop(JOURNALS, None)  # this run has a report of its own, even as the child of another
    try:
        install(chip, strict=strict, refusals=cast(Refusals, refusals), memory=memory)  # which checks them
    except RuntimeError as error:
        raise ValueError(error) from None
    if report:
        _write_report_at_exit(report, Path(program[0]))
    keep_warnings_for_the_report()
    raise Program(program, module)


def _found(script: str) -> str:
    """The path of a script, or of a command that a package has installed, such as torchrun."""
    if Path(script).exists():
        return script
    # Only this environment's: it is run here, by this Python.
    command = shutil.which(script, path=sysconfig.get_path("scripts"))
    if command is None:
        raise FileNotFoundError(
            f"there is no script {script}, and no such command in this Python's environment; "
            "for a module, put -m before its name"
        )
    return command


def _write_report_at_exit(report: Path, script: Path) -> None:
    from jaxnpu._src.torch_device.report import write_report

    if report.exists() and script.exists() and report.samefile(script):
        raise ValueError(f"the report would overwrite the script {script}; give --report another file")
    path = report.absolute()  # the program may change its folder
    # A bad path fails now and not after the run, and a run that is killed leaves no older run's report.
    path.write_text("")
    process = os.getpid()

    def write() -> None:
        if os.getpid() == process:  # a forked child inherits this function
            write_report(path)

    atexit.register(write)
