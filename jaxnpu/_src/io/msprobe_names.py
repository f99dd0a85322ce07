"""What the name of a file that msprobe converted says about its contents."""

import contextlib
import re
from pathlib import Path

from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import parse_shape
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import FORMATS, TILE_ROWS, FormatSpec
from jaxnpu._src.io.description import UNTOLD, Description

# {name}.{input or output}.{index}, then any of .{d0_d1_...}, .{dtype} and .{FORMAT}
_NAME = re.compile(r"\.(?:input|output)\.\d+(?:\.(\d+(?:[_x]\d+)*))?((?:\.[a-z]\w*){0,2})$", re.IGNORECASE)


def with_name(told: Description, path: Path) -> Description:
    """Adds what the name says. What was told already wins."""
    if not (match := _NAME.search(path.stem)):
        return told
    dtype, layout = None, UNTOLD
    for word in match[2].split(".")[1:]:
        try:
            layout = Layout.parse(word)
        except ValueError:
            with contextlib.suppress(TypeError):
                dtype = parse_dtype(word)
    told = told.or_else(Description(None, dtype, layout))
    if not match[1] or path.suffix.lower() != ".bin":
        return told
    sizes = parse_shape(match[1])
    if layout.format not in FORMATS:
        return told.or_else(Description(sizes))
    if _are_tiles(sizes, layout.spec):
        return (
            told.or_else(Description(layout=layout.with_c0(sizes[-1])))
            if told.format == layout.format
            else told
        )
    if told.shape is not None:
        return told
    layout, shape = layout._replace(axes=told.layout.axes).of_stored_sizes(sizes)
    return told.or_else(Description(shape, None, layout))


def _are_tiles(sizes: Shape, spec: FormatSpec) -> bool:
    """Whether the sizes in a name have the form of the format's storage, and so are not the logical ones."""
    rank = len(spec.storage_axes) + spec.diagonal
    ranked = len(sizes) >= rank if "*" in spec.physical else len(sizes) == rank
    return (
        spec.tiled
        and ranked
        and sizes[-1] in (2, 4, 8, 16, 32, 64)
        and (sizes[-2] == TILE_ROWS or not spec.sixteen)
    )
