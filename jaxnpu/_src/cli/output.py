"""Printing. Names from files stay text: no control character of theirs reaches the terminal."""

import io
import json
import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from jaxnpu._src.base.spelling import printable
from jaxnpu._src.io.contents import Contents
from jaxnpu._src.io.writers import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ALIGNMENT_ADVICE = "Some operators, such as the grouped matmul, need aligned weights: stay ND for them."


def print_line(text: str) -> None:
    """Prints a line that may have a name from a file in it."""
    print(printable(text))


def print_fields(fields: Mapping[str, object], indent: str = "") -> None:
    """Prints names and values in two columns."""
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{indent}{name:{width}}  {value}")


def print_notes(notes: Iterable[str]) -> None:
    """Prints notes to stderr, so that stdout can be parsed."""
    for note in notes:
        print(printable(f"note: {note}"), file=sys.stderr)


def print_notes_on_tensors(contents: Contents) -> None:
    print_notes(f"{name}: {note}" for name, note in contents.notes.items())


def print_json(value: object) -> None:
    print(json.dumps(_without_nonfinite(value), indent=2))


def _without_nonfinite(value: object) -> object:
    """Puts None for each infinity and NaN, which JSON lacks."""
    if isinstance(value, Mapping):
        return {key: _without_nonfinite(inner) for key, inner in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def save_figure(figure: "Figure", path: Path) -> None:
    extension = path.suffix.lower()
    if extension not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"cannot write {path}: a picture's extension must be .png, .svg, .pdf or .jpg")
    # The picture is made in memory, since an encoder that writes to a file itself may lose an error.
    picture = io.BytesIO()
    figure.savefig(picture, format=extension.removeprefix("."))
    with replacing(path) as file:
        file.write(picture.getbuffer())
