"""The options that several commands share."""

import fnmatch
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxnpu._src.io.contents import MOST_NAMED, Contents, Selection

MAX_C0 = 2**14  # the largest that CANN's packed format can spell
INPUT_HELP = "A .bin, .npy, .npz, .safetensors, .pt, .txt or .csv file, a dump, or a folder of shards."

ShapeOption = Annotated[str | None, Option("--shape", help="The logical shape, such as 15x17 or 15,17.")]
DTypeOption = Annotated[str | None, Option("--dtype", help="The element type, such as float16 or DT_BF16.")]
FormatOption = Annotated[str | None, Option("--format", help="The format that the data is in, such as NZ.")]
C0Option = Annotated[int | None, Option("--c0", max=MAX_C0, help="The innermost block, if not the default.")]
AxesOption = Annotated[str | None, Option("--axes", help="What the logical axes mean, such as NHWC.")]
GroupsOption = Annotated[int, Option("--groups", help="The groups of a weight in FRACTAL_Z.")]
OnlyOption = Annotated[
    list[str] | None,
    Option(
        "--only",
        metavar="PATTERN",
        help="Choose a checkpoint's tensors, such as '*.weight'. May be repeated.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
PlotOption = Annotated[
    Path | None, Option("--plot", metavar="FILE", help="Save a picture (.png, .svg or .pdf).")
]


def chosen(contents: Contents, patterns: list[str] | None) -> list[str]:
    """Lists the tensors that the patterns of --only choose, in the file's order. No pattern chooses all."""
    names = contents.names
    if not patterns:
        return names
    matched = {name for pattern in patterns for name in _matching(names, pattern)}
    return [name for name in names if name in matched]


def _matching(names: list[str], pattern: str) -> list[str]:
    """Gives the name that equals a pattern, or else those that match it. Raises if there is none."""
    if pattern in names:  # a name such as w[0] does not match itself
        return [pattern]
    matching = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
    if not matching:
        raise ValueError(
            f"--only {pattern!r} matches no tensor; the first are {names[:MOST_NAMED]}. It chooses whole "
            "tensors: *, ? and [...] are wildcards, and nested keys are joined with dots, as in w.0"
        )
    return matching


def selecting(patterns: list[str] | None) -> Selection:
    """Makes the selection of --only. Without patterns, it also leaves the items that are no tensors."""

    def select(contents: Contents) -> Contents:
        return contents.only(set(chosen(contents, patterns))) if patterns else contents

    return select
