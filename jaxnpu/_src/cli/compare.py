"""`compare`."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jaxnpu._src.accuracy.compare import compare_buffers
from jaxnpu._src.accuracy.criteria import CRITERIA, Judge
from jaxnpu._src.accuracy.report import Report
from jaxnpu._src.base.spelling import printable
from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import print_json, print_notes, save_figure
from jaxnpu._src.io.contents import UnreadableError
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.pairs import open_pairs
from jaxnpu._src.plot.errors import errors

DIFFERENT = 1


def compare(
    actual: Annotated[Path, Argument(help="The file to judge.")],
    expected: Annotated[Path, Argument(help="The golden file.")],
    shape: options.ShapeOption = None,
    dtype: options.DTypeOption = None,
    format: options.FormatOption = None,
    actual_format: Annotated[str | None, Option(help="The format that ACTUAL is in.")] = None,
    expected_format: Annotated[str | None, Option(help="The format that EXPECTED is in.")] = None,
    criterion: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(CRITERIA)}.")] = "cann",
    rtol: Annotated[float | None, Option(help="Judge by NumPy's allclose, with this rtol.")] = None,
    atol: Annotated[float | None, Option(help="Judge by NumPy's allclose, with this atol.")] = None,
    c0: options.C0Option = None,
    axes: options.AxesOption = None,
    groups: options.GroupsOption = 1,
    only: options.OnlyOption = None,
    plot: options.PlotOption = None,
    json: options.JsonOption = False,
) -> None:
    """Compare two tensors or checkpoints, and say why they differ.

    --shape, --dtype and --format describe each headerless side, or ACTUAL if both have headers.
    A side that is not told its shape and type takes them from the other.
    """
    judge = Judge.parse(criterion, rtol, atol)
    told = Description.parse(shape, dtype, told_layout(format, c0, groups, axes))
    layouts = told_layout(actual_format), told_layout(expected_format)
    pairs = open_pairs((actual, expected), told, layouts, options.selecting(only))
    reports, shown = {}, None
    for name, (ours, theirs) in pairs.tensors.items():
        try:
            ours.check_expansion()
            theirs.check_expansion()
        except UnreadableError as error:
            reports[name] = Report(False, judge.name, (), f"not compared, since {error}")
            continue
        report = compare_buffers(ours.read(), theirs.read(), judge)
        if pairs.misfit and (
            report.mismatches is not None or report.diagnosis_kind not in ("layout", "pitch")
        ):
            raise pairs.misfit
        drawable = report.mismatch_mask is not None and report.mismatch_mask.size
        if drawable and (shown is None or (shown.passed and not report.passed)):
            shown = report
        reports[name] = report if report is shown else dataclasses.replace(report, mismatch_mask=None)
    reports |= {
        name: Report(False, judge.name, (), printable(reason)) for name, reason in pairs.failures.items()
    }
    print_notes(pairs.notes)
    if plot and shown is not None:
        save_figure(errors(shown), plot)
    elif plot:
        print("no picture: no two tensors of one shape have elements", file=sys.stderr)
    passed = all(reports.values())
    if json:
        tensors = {name: _fields(report) for name, report in reports.items()}
        print_json(tensors.get(None) or {"passed": passed, "tensors": tensors})
    else:
        for name, report in reports.items():
            print(report if name is None else f"{printable(name)}: " + str(report).replace("\n", "\n  "))
    raise typer.Exit(0 if passed else DIFFERENT)


def _fields(report: Report) -> dict[str, Any]:
    return {field.name: getattr(report, field.name) for field in dataclasses.fields(report) if field.repr}
