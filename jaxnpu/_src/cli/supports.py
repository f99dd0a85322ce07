"""The command that prints which element types an operator takes."""

from typing import Annotated

from typer import Argument, Option

from jaxnpu._src.cli.output import print_notes
from jaxnpu._src.placement.chips import CHIPS, parse_chip
from jaxnpu._src.support import query, table


def supports(
    operator: Annotated[str, Argument(help="An operator or an overload, such as mm or max.dim.")],
    chip: Annotated[str | None, Option("--chip", metavar="NAME", help="One chip, such as 910B.")] = None,
    format: Annotated[str, Option("--format", help="The format of the data, such as NZ.")] = "ND",
) -> None:
    """Show which element types an operator takes on each chip."""
    overload = query.find_overload(operator)
    chips = table.COVERED_CHIPS if chip is None else (parse_chip(chip).name,)
    answers = {
        dtype: [query.supports(operator, dtype, chip=name, format=format) for name in chips]
        for dtype in table.TYPES
    }
    rows = [[overload, *chips]]
    for dtype, by_chip in answers.items():
        rows.append([dtype, *(answer.verdict for answer in by_chip)])
        if chip is not None and by_chip[0].verdict != "passes":
            rows[-1].append(by_chip[0].reason)
    _print_table(rows)

    every_answer = [answer for by_chip in answers.values() for answer in by_chip]
    for source in sorted({source for answer in every_answer for source in answer.source.split()}):
        print(f"source: {source}")
    print_notes(_notes(chips, every_answer))


def _print_table(rows: list[list[str]]) -> None:
    width = max(len(row[0]) for row in rows)
    for name, *cells in rows:
        print("  ".join([name.ljust(width), *(cell.ljust(len("unknown")) for cell in cells)]).rstrip())


def _notes(chips: tuple[str, ...], answers: list[query.Support]) -> list[str]:
    notes = []
    if any(answer.verdict == "passes" for answer in answers):
        notes.append(f'"passes" means the entrance checks of CANN {table.cann_version()}, not that it runs')
    reasons = {answer.reason for answer in answers}
    if len(chips) > 1 and len(reasons) == 1:  # such as a fallback to the CPU
        notes += reasons
    elif any(CHIPS[name].jit_compile for name in chips):
        notes.append(f"the {chips[-1]} starts with jit_compile on, and these answers are with it off")
    return notes
