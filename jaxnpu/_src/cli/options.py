"""The options that several commands share."""

import fnmatch
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxnpu._src.io.contents import Contents

ShapeOption = Annotated[str | None, Option("--shape", help="The logical shape, such as 15x17 or 15,17.")]
DTypeOption = Annotated[str | None, Option("--dtype", help="The element type, such as float16 or DT_BF16.")]
FormatOption = Annotated[str | None, Option("--format", help="The format that the data is in, such as NZ.")]
C0Option = Annotated[int | None, Option("--c0", help="The innermost block, if not the default.")]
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
    """The names that equal or match a pattern. A pattern that matches nothing is an error."""
    names: set[str] = set()
    for pattern in patterns or ["*"]:
        matching = {
            name for name in contents.tensors if name == pattern or fnmatch.fnmatchcase(name, pattern)
        }
        if patterns and not matching:
            raise ValueError(
                f"--only {pattern!r} matches no tensor; the first are {list(contents.tensors)[:8]}"
            )
        names |= matching
    return [name for name in contents.tensors if name in names]


def selecting(patterns: list[str] | None) -> Callable[[Contents], Contents]:
    def select(contents: Contents) -> Contents:
        return replace(
            contents, tensors={name: contents.tensors[name] for name in chosen(contents, patterns)}
        )

    return select
