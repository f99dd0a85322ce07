"""The options that several commands share."""

import fnmatch
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxnpu._src.io.contents import Contents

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
    """The tensors that a pattern names, or else matches. A pattern that does neither is an error."""
    known = contents.names
    names = set() if patterns else set(known)
    for pattern in patterns or []:
        matching = [pattern] if pattern in known else [n for n in known if fnmatch.fnmatchcase(n, pattern)]
        if not matching:
            raise ValueError(
                f"--only {pattern!r} matches no tensor; the first are {known[:8]}. It chooses whole tensors: "
                "*, ? and [...] are wildcards, and nested keys are joined with dots, as in w.0"
            )
        names.update(matching)
    return [name for name in known if name in names]


def selecting(patterns: list[str] | None) -> Callable[[Contents], Contents]:
    return lambda contents: contents.only(set(chosen(contents, patterns))) if patterns else contents
