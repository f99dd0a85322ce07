"""What the name of a file that msprobe converted says about its contents."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.dtypes import element_type, parse_dtype
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import parse_shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import FORMATS, TILE_ROWS, FormatSpec
from jaxnpu._src.io.description import UNTOLD, Description

# {name}.{input or output}.{index}, then any of .{d0_d1_...}, .{dtype} and .{FORMAT}
_NAME = re.compile(r"\.(?:input|output)\.\d+(?:\.(\d+(?:[_x]\d+)*))?((?:\.[a-z][\w:]*){0,2})$", re.IGNORECASE)
_WIDENED = {"bfloat16": np.float32, "float8_e4m3fn": np.float64, "float8_e5m2": np.float64}


class _Name(NamedTuple):
    sizes: Shape | None = None
    dtype: np.dtype | None = None
    layout: Layout = UNTOLD
    unknown_type: str | None = None
    unknown_format: str | None = None


def _parse(path: Path) -> _Name:
    if not (match := _NAME.search(path.stem)):
        return _Name()
    name = _Name(parse_shape(match[1]) if match[1] and path.suffix.lower() == ".bin" else None)
    words = match[2].split(".")[1:]
    for at, word in enumerate(words):
        if layout := _layout(word):
            name = name._replace(layout=layout)
            continue
        try:
            name = name._replace(dtype=parse_dtype(word))
        except TypeError:  # a lower-case word after a bare index is the user's own, as in x.output.0.golden
            if word.isupper() or (name.sizes and at == 1):
                name = name._replace(unknown_format=word)
            elif name.sizes:
                name = name._replace(unknown_type=word)
    return name


def _layout(word: str) -> Layout | None:
    try:
        layout = Layout.parse(word)
    except ValueError:
        return None
    if layout.format in (Format.NC, Format.NCL):
        return Layout(Format.ND)
    return layout if layout.format in FORMATS else None


def with_name(told: Description, path: Path) -> Description:
    """Adds what the name says. What was told already wins."""
    sizes, dtype, layout, unknown_type, unknown_format = _parse(path)
    for word, option, given in ((unknown_type, "dtype", told.dtype), (unknown_format, "format", told.format)):
        if word and given is None:
            raise ValueError(
                f"the name of {path} gives the {option} {word}, which cannot be read here; "
                f"if the data has another, pass {option} (--{option})"
            )
    if told.format not in (None, layout.format):
        layout = layout._replace(groups=1)
    counted = sizes is not None and len(sizes) == 1  # the stored elements, which tell no shape
    shape = told.shape if counted or told.shape is not None else sizes
    if layout.format in FORMATS and not layout.spec.tiled and layout.format != Format.ND:
        if (counted and shape is None) or (shape is not None and len(shape) != len(layout.spec.logical)):
            layout = Layout(Format.ND)
        elif counted and told.format is None:
            layout = layout._replace(axes=layout.format.name)
    told = told.or_else(Description(None, dtype, layout))
    if sizes is None or counted:
        return told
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


def stored_count(path: Path) -> int | None:
    """The number of elements, if that is all that the name says of the shape."""
    sizes = _parse(path).sizes
    return sizes[0] if sizes and len(sizes) == 1 else None


def widened_type(path: Path, dtype: np.dtype) -> np.dtype | None:
    """The wider type in which msprobe wrote values of `dtype`, if the name and the length show one."""
    name, wide = _parse(path), _WIDENED.get(element_type(dtype).name)
    if wide is None or name.sizes is None or name.dtype is None or name.dtype != dtype:
        return None
    return np.dtype(wide) if path.stat().st_size == math.prod(name.sizes) * np.dtype(wide).itemsize else None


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
