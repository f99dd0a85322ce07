"""The command `compare`."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

from jaxnpu._src.accuracy.compare import compare_buffers
from jaxnpu._src.accuracy.criteria import CRITERIA, Judge
from jaxnpu._src.accuracy.report import Report
from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.base.spelling import printable
from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import print_json, print_notes, save_figure
from jaxnpu._src.io.contents import UnreadableError
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.pairs import Pairing, pair_up
from jaxnpu._src.io.sides import Side, open_sides
from jaxnpu._src.plot.errors import errors

_DIFFERENT = 1  # the exit status


class _Verdicts(NamedTuple):
    """What a comparison found.

    Attributes:
      reports: one for each pair and each failure, under the names that the `Pairing` has.
      to_plot: of the reports that can be drawn, the first that failed, or else the first.
    """

    reports: dict[str | None, Report]
    to_plot: Report | None

    @property
    def passed(self) -> bool:
        return all(report.passed for report in self.reports.values())


def compare(
    actual: Annotated[Path, Argument(help="The file to judge.")],
    expected: Annotated[Path, Argument(help="The golden file.")],
    shape: options.ShapeOption = None,
    dtype: options.DTypeOption = None,
    format: options.FormatOption = None,
    actual_format: Annotated[str | None, Option(help="The format that ACTUAL is in.")] = None,
    expected_format: Annotated[str | None, Option(help="The format that EXPECTED is in.")] = None,
    actual_dtype: Annotated[str | None, Option(help="The element type of ACTUAL.")] = None,
    expected_dtype: Annotated[str | None, Option(help="The element type of EXPECTED.")] = None,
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
    Two headerless files with equally many values need no --shape.
    """
    judge = Judge.parse(criterion, rtol, atol)
    told = Description.parse(shape, dtype, told_layout(format, c0=c0, groups=groups, axes=axes))
    actual_side = _side(actual, actual_format, actual_dtype)
    expected_side = _side(expected, expected_format, expected_dtype)
    pairing = pair_up(*open_sides(actual_side, expected_side, told, options.selecting(only)))
    verdicts = _judge_all(pairing, judge)

    print_notes(pairing.notes)
    if plot and verdicts.to_plot is not None:
        save_figure(errors(verdicts.to_plot), plot)
    elif plot:
        print("no picture: no two tensors of one shape have elements", file=sys.stderr)
    if json:
        print_json(_as_json(verdicts))
    else:
        _print_reports(verdicts)
    raise typer.Exit(0 if verdicts.passed else _DIFFERENT)


def _side(path: Path, format: str | None, dtype: str | None) -> Side:
    return Side(path, told_layout(format), None if dtype is None else parse_dtype(dtype))


def _judge_all(pairing: Pairing, judge: Judge) -> _Verdicts:
    reports: dict[str | None, Report] = {}
    to_plot = None
    for name, pair in pairing.pairs.items():
        try:
            pair.actual.check_expansion()
            pair.expected.check_expansion()
        except UnreadableError as error:
            reports[name] = _failure(judge, f"not compared, since {error}")
            continue
        report = compare_buffers(pair.actual.read(), pair.expected.read(), judge)
        if pairing.misfit and not _explains_wrong_length(report):
            raise pairing.misfit
        if _is_better_to_plot(report, than=to_plot):
            to_plot = report
        else:  # a mask is as large as its tensor, and a checkpoint has many
            report = dataclasses.replace(report, mismatch_mask=None)
        reports[name] = report
    for name, reason in pairing.failures.items():
        reports[name] = _failure(judge, printable(reason))
    return _Verdicts(reports, to_plot)


def _failure(judge: Judge, reason: str) -> Report:
    """Makes the report of an item that fails without being compared."""
    return Report(passed=False, criterion=judge.name, shape=(), diagnosis=reason)


def _explains_wrong_length(report: Report) -> bool:
    """Whether a side that had to be read flat turned out to hold the right values, tiled or in wider rows."""
    shapes_differ = report.mismatches is None
    return shapes_differ and report.diagnosis_kind in ("layout", "pitch")


def _is_better_to_plot(report: Report, *, than: Report | None) -> bool:
    if report.mismatch_mask is None or report.mismatch_mask.size == 0:
        return False
    return than is None or (than.passed and not report.passed)


def _print_reports(verdicts: _Verdicts) -> None:
    for name, report in verdicts.reports.items():
        if name is None:
            print(report)
        else:
            indented = str(report).replace("\n", "\n  ")
            print(f"{printable(name)}: {indented}")


def _as_json(verdicts: _Verdicts) -> dict[str, Any]:
    if None in verdicts.reports:
        return _fields(verdicts.reports[None])
    tensors = {name: _fields(report) for name, report in verdicts.reports.items()}
    return {"passed": verdicts.passed, "tensors": tensors}


def _fields(report: Report) -> dict[str, Any]:
    """Gives the fields that a report's repr shows, which leaves out its mask."""
    return {field.name: getattr(report, field.name) for field in dataclasses.fields(report) if field.repr}
