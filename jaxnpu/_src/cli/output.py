"""Printing. Names from files stay text: no control character of theirs reaches the terminal."""

import io
import json
import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from jaxnpu._src.base.spelling import printable
from jaxnpu._src.io.writers import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ALIGNMENT_ADVICE = "Some operators, such as the grouped matmul, need aligned weights: stay ND for them."


def print_fields(fields: Mapping[str, object], indent: str = "") -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{indent}{name:{width}}  {value}")


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(printable(f"note: {note}"), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(_strict(value), indent=2))


def _strict(value: object) -> object:
    """JSON has no infinity or NaN."""
    if isinstance(value, Mapping):
        return {key: _strict(inner) for key, inner in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def save_figure(figure: "Figure", path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"cannot write {path}: a picture's extension must be .png, .svg, .pdf or .jpg")
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower())
    with replacing(path) as file:  # an encoder that writes to the descriptor itself may lose an error
        file.write(picture.getbuffer())
