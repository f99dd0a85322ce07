"""What the caller, or msprobe's name for a file, says about a buffer that does not describe itself."""

import contextlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.convert import Layout
from jaxnpu._src.layout.dtypes import parse_dtype
from jaxnpu._src.layout.formats import Format, parse_format
from jaxnpu._src.layout.shapes import Shape
from jaxnpu._src.layout.spelling import parse_shape
from jaxnpu._src.layout.table import ROWS, TILE_ROWS, row_of

# {name}.{input or output}.{index}, then any of .{d0_d1_...}, .{dtype} and .{FORMAT}
_MSPROBE = re.compile(r"\.(?:input|output)\.\d+(?:\.(\d+(?:[_x]\d+)*))?((?:\.[a-z]\w*){0,2})$", re.IGNORECASE)


@dataclass(frozen=True)
class Hints:
    """None stands for "not told". `shape` is the logical shape."""

    shape: Shape | None = None
    dtype: np.dtype | None = None
    format: Format | None = None
    c0: int | None = None
    groups: int = 1
    axes: str | None = None

    @property
    def layout(self) -> Layout:
        return Layout.parse(
            Format.ND if self.format is None else self.format, self.c0, self.groups, self.axes
        )

    def or_else(self, other: "Hints") -> "Hints":
        return replace(
            self, **{name: value for name, value in vars(other).items() if getattr(self, name) is None}
        )

    def with_name(self, path: Path) -> "Hints":
        """Adds what msprobe's name for the file says. What was told already wins."""
        if not (match := _MSPROBE.search(path.stem)):
            return self
        dtype = format = None
        for word in match[2].split(".")[1:]:
            try:
                format = parse_format(word)
            except ValueError:
                with contextlib.suppress(TypeError):
                    dtype = parse_dtype(word)
        told = self.or_else(Hints(dtype=dtype, format=format))
        if not match[1] or path.suffix.lower() != ".bin":
            return told
        sizes = parse_shape(match[1])
        if format in ROWS and _is_storage(sizes, format):
            return told.or_else(Hints(c0=sizes[-1])) if told.format == format else told
        if told.shape is None and (own := _own_axes(format)):
            axes = told.axes or own
            return replace(told, shape=_logical_shape(sizes, own, axes), axes=axes)
        return told.or_else(Hints(sizes))

    def arrangement(self, buffer: Shape, dtype: np.dtype) -> Arrangement:
        """How a buffer of shape `buffer`, flat or shaped as the storage, holds its values."""
        layout, shape = self.layout, self.shape
        if shape is None:
            if row_of(layout.format).tiled:
                raise ValueError(
                    f"data in {layout.format.name} does not show its logical shape; pass shape (--shape)"
                )
            # Without a shape, the buffer is taken as it lies, and the format names its axes.
            shape = buffer
            if own := _own_axes(layout.format):
                layout = replace(layout, axes=layout.axes or own)
                shape = _logical_shape(buffer, own, layout.axes or own)
        return Arrangement.of_layout(layout.of_buffer(buffer, shape, dtype), shape, dtype)


def _own_axes(format: Format | None) -> str | None:
    """The axes of a format that only permutes them."""
    return format.name if format in (Format.NHWC, Format.HWCN, Format.NDHWC) else None


def _logical_shape(sizes: Shape, own: str, axes: str) -> Shape:
    """Sizes that lie in the order `own`, in the order `axes`."""
    axes = axes.strip().upper()
    if sorted(axes) != sorted(own) or len(sizes) != len(own):
        raise ValueError(f"sizes {sizes} and axes {axes} do not suit the format {own}")
    return tuple(sizes[own.index(axis)] for axis in axes)


def _is_storage(sizes: Shape, format: Format) -> bool:
    """Whether the sizes in a file's name are the tiles', as msprobe writes them, and not the logical ones."""
    row = ROWS[format]
    rank = len(row.storage_axes) + row.diagonal
    ranked = len(sizes) >= rank if "*" in row.physical else len(sizes) == rank
    return (
        row.tiled
        and ranked
        and sizes[-1] in (2, 4, 8, 16, 32, 64)
        and (sizes[-2] == TILE_ROWS or not row.sixteen)
    )
