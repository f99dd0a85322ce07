"""What the name of a file that msprobe converted says about its contents.

    {name}.{input or output}.{index}.{sizes}.{dtype}.{FORMAT}.bin
    {name}.{input or output}.{index}.{FORMAT}.npy

Any of the parts after the index may be missing. The sizes mean one of three things:

    x.output.0.512.float16.FRACTAL_NZ.bin          one number counts the stored elements, and tells no shape
    x.output.0.2_1_16_16.float16.FRACTAL_NZ.bin    sizes in the form of the format's tiles tell only C0
    x.output.0.15_17.float16.FRACTAL_NZ.bin        any others are the shape
"""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.dtypes import element_type, named_type
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import parse_shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import FORMATS, TILE_ROWS, FormatSpec
from jaxnpu._src.io.description import UNTOLD, Description

_NAME = re.compile(
    r"\.(?:input|output)\.\d+"
    r"(?:\.(?P<sizes>\d+(?:[_x]\d+)*))?"
    r"(?P<words>(?:\.[a-z][\w:]*){0,2})$",  # a type, a format, or both
    re.IGNORECASE,
)
# The types that NumPy lacks, and those in which msprobe writes their values.
_WIDENED = {"bfloat16": np.float32, "float8_e4m3fn": np.float64, "float8_e5m2": np.float64}
_USUAL_C0 = (2, 4, 8, 16, 32, 64)


class _Name(NamedTuple):
    """The parts of a file's name.

    Attributes:
      sizes: the numbers after the index. Only those of a .bin are read, since a .npy has its own.
      dtype, layout: the type and the format that it names.
      unknown_type, unknown_format: a word in the place of either that cannot be read here.
    """

    sizes: Shape | None = None
    dtype: np.dtype | None = None
    layout: Layout = UNTOLD
    unknown_type: str | None = None
    unknown_format: str | None = None

    @property
    def stored_count(self) -> int | None:
        """The number of stored elements, if that is all that the sizes say."""
        return self.sizes[0] if self.sizes and len(self.sizes) == 1 else None


def _parse(path: Path) -> _Name:
    match = _NAME.search(path.stem)
    if not match:
        return _Name()
    name = _Name()
    if match["sizes"] and path.suffix.lower() == ".bin":
        name = name._replace(sizes=parse_shape(match["sizes"]))
    for at, word in enumerate(match["words"].split(".")[1:]):
        layout = _parse_layout(word)
        element = named_type(word)
        if layout is not None:
            name = name._replace(layout=layout)
        elif element is not None:
            name = name._replace(dtype=element.dtype)
        # After sizes, msprobe writes a type and then a format. After a bare index, a word in lower case is
        # the user's own, as in x.output.0.golden.
        elif word.isupper() or (name.sizes and at == 1):
            name = name._replace(unknown_format=word)
        elif name.sizes:
            name = name._replace(unknown_type=word)
    return name


def _parse_layout(word: str) -> Layout | None:
    """Reads a word as a format, or gives None if it is none whose element order is known."""
    try:
        layout = Layout.parse(word)
    except ValueError:
        return None
    if layout.format in (Format.NC, Format.NCL):  # which only name the axes of a row-major array
        return Layout(Format.ND)
    return layout if layout.format in FORMATS else None


def with_name(told: Description, path: Path) -> Description:
    """Adds what a file's name says to a description. What was told already wins."""
    name = _parse(path)
    if name.unknown_type and told.dtype is None:
        raise _unknown_word_error(path, "dtype", name.unknown_type)
    if name.unknown_format and told.format is None:
        raise _unknown_word_error(path, "format", name.unknown_format)
    layout = _named_layout(name, told)
    known = told.or_else(Description(dtype=name.dtype, layout=layout))
    if name.sizes is None or name.stored_count is not None:
        return known
    return _with_sizes(known, name.sizes, layout)


def _unknown_word_error(path: Path, option: str, word: str) -> ValueError:
    return ValueError(
        f"the name of {path} gives the {option} {word}, which cannot be read here; "
        f"if the data has another, pass {option} (--{option})"
    )


def _named_layout(name: _Name, told: Description) -> Layout:
    """Gives the layout in a name, as far as it applies to the data."""
    layout = name.layout
    if told.format not in (None, layout.format):
        layout = layout._replace(groups=1)  # they belong to the format that is overruled
    if layout.format not in FORMATS or layout.format == Format.ND or layout.spec.tiled:
        return layout

    # What is left is a label such as NHWC. CANN also puts those on data of another rank, which is then ND.
    # So is data of which only a count is known, since it is read as a vector.
    shape = name.sizes if told.shape is None else told.shape
    if shape is not None and len(shape) != len(layout.spec.logical):
        return Layout(Format.ND)
    if name.stored_count is not None and told.format is None:
        return layout._replace(axes=layout.format.name)  # the shape that was told is taken as the data lies
    return layout


def _with_sizes(known: Description, sizes: Shape, named_layout: Layout) -> Description:
    """Adds what several sizes in a name say: the shape, or the C0 of the tiles."""
    if named_layout.format not in FORMATS:
        return known.or_else(Description(shape=sizes))
    if _are_tiles(sizes, named_layout.spec):
        if known.format != named_layout.format:
            return known
        return known.or_else(Description(layout=named_layout.with_c0(sizes[-1])))
    if known.shape is not None:
        return known
    layout, shape = named_layout._replace(axes=known.layout.axes).of_stored_sizes(sizes)
    return known.or_else(Description(shape=shape, layout=layout))


def _are_tiles(sizes: Shape, spec: FormatSpec) -> bool:
    """Whether the sizes in a name have the form of the format's storage, and so are not the logical ones."""
    if not spec.tiled:
        return False
    rank = len(spec.storage_axes) + (1 if spec.diagonal else 0)
    takes_batch_axes = "*" in spec.physical
    has_rank = len(sizes) >= rank if takes_batch_axes else len(sizes) == rank
    has_rows = sizes[-2] == TILE_ROWS or not spec.sixteen
    return has_rank and has_rows and sizes[-1] in _USUAL_C0


def stored_count(path: Path) -> int | None:
    """Gives the number of elements, if that is all that a file's name says of the shape."""
    return _parse(path).stored_count


def widened_type(path: Path, dtype: np.dtype) -> np.dtype | None:
    """Gives the wider type in which msprobe wrote values of `dtype`, if the name and the length show one."""
    name = _parse(path)
    wide = _WIDENED.get(element_type(dtype).name)
    # NumPy takes None for float64 when it compares types, so that is ruled out first.
    names_this_type = name.dtype is not None and name.dtype == dtype
    if wide is None or name.sizes is None or not names_this_type:
        return None
    wide_bytes = math.prod(name.sizes) * np.dtype(wide).itemsize
    return np.dtype(wide) if path.stat().st_size == wide_bytes else None
