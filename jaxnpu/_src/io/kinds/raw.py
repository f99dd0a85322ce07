"""Headerless files: little-endian device bytes, with four-bit values two to a byte."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxnpu._src.base.dtypes import bit_width, byte_count, parse_dtype
from jaxnpu._src.base.memory import to_bytes
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.io.contents import Contents, NotToldError, StoredTensor
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import read_array
from jaxnpu._src.io.msprobe_names import stored_count, widened_type
from jaxnpu._src.placement.allocation import place_default

# What is tried, to tell the user what a file of the wrong length could be.
_COMMON_TYPES = ("int8", "float16", "float32", "int64")
_COMMON_FORMATS = (Format.ND, Format.FRACTAL_NZ, Format.NC1HWC0, Format.FRACTAL_Z, Format.NDC1HWC0)


class WrongLengthError(ValueError):
    """A headerless file that does not fit its description."""


def open_raw(path: Path, told: Description) -> Contents:
    """Opens the file as a flat array, and checks that it is as long as its description needs."""
    file_bytes = path.stat().st_size
    layout = told.layout_or_nd
    shape = told.shape
    dtype = told.dtype
    if shape is None and not layout.spec.tiled:
        count_in_name = stored_count(path)
        shape = None if count_in_name is None else (count_in_name,)
    if shape is None or dtype is None:
        missing = [name for name, value in {"shape": shape, "dtype": dtype}.items() if value is None]
        options = " and ".join(f"{name} (--{name})" for name in missing)
        raise NotToldError(f"{path} has {file_bytes} bytes and no header, so it needs its logical {options}")

    counts = _element_counts(layout, shape, dtype).values()
    saved_type = widened_type(path, dtype) or dtype
    fitting = [count for count in counts if byte_count(count, saved_type) == file_bytes]
    if not fitting:
        needed = " or ".join(str(byte_count(count, saved_type)) for count in dict.fromkeys(counts))
        alternatives = _other_formats_and_types(file_bytes, layout, shape, dtype)
        alternatives += _other_shapes(file_bytes, layout, shape, dtype)
        raise WrongLengthError(
            f"{path} has {file_bytes} bytes, but {dtype} of shape {shape} in {layout.format.name} "
            f"needs {needed}. What would fit: {'; '.join(alternatives)}"
        )
    flat = (fitting[0],)

    def fetch() -> np.ndarray:
        return _narrowed(path, read_array(path, 0, saved_type, flat), dtype)

    tensor = StoredTensor(dtype, place_default(flat), fetch)
    return Contents.single(path, tensor, is_flattened=told.shape is None)


def open_flat(path: Path, dtype: np.dtype) -> Contents | None:
    """Opens the file as a vector of whatever length it has, or gives None if it ends inside an element."""
    count = _whole_elements(path.stat().st_size, dtype)
    return None if count is None else open_raw(path, Description((count,), dtype))


def is_as_long_as(path: Path, told: Description) -> bool:
    """Whether the file has exactly the bytes of a storage with the shape and the type that were told."""
    if told.shape is None or told.dtype is None:
        return False
    return bool(_layouts_of_length(path.stat().st_size, told.layout_or_nd, told.shape, told.dtype))


def _narrowed(path: Path, data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Undoes msprobe's widening of `dtype`, and raises if that would change a value."""
    if data.dtype == dtype:
        return data
    with np.errstate(all="ignore"):
        narrow = data.astype(dtype)
    if not np.array_equal(narrow.astype(data.dtype), data, equal_nan=True):
        raise ValueError(
            f"{path} is named {dtype} and is as long as {data.dtype}, but holds values that {dtype} cannot; "
            f"pass dtype (--dtype) {data.dtype}"
        )
    return narrow


def _whole_elements(nbytes: int, dtype: np.dtype) -> int | None:
    """Counts the elements in `nbytes`, or gives None if those are no whole number."""
    count, spare_bits = divmod(8 * nbytes, bit_width(dtype))
    return None if spare_bits else count


def _element_counts(layout: Layout, shape: Shape, dtype: np.dtype) -> dict[Layout, int]:
    """Counts the stored elements, padding included, for each C0 that the layout leaves open."""
    return {each: math.prod(each.recipe(shape, dtype).sizes) for each in layout.candidates(dtype)}


def _layouts_of_length(nbytes: int, layout: Layout, shape: Shape, dtype: np.dtype) -> list[Layout]:
    """Gives the layout with each C0 that makes it store `shape` in exactly `nbytes`."""
    try:
        counts = _element_counts(layout, shape, dtype)
    except ValueError:  # the format does not take that shape
        return []
    return [each for each, count in counts.items() if byte_count(count, dtype) == nbytes]


def _other_formats_and_types(nbytes: int, layout: Layout, shape: Shape, dtype: np.dtype) -> list[str]:
    """Names each common format, and each width of a type, that would alone make the description fit."""
    found = []
    for format in _COMMON_FORMATS:
        if format == Format.FRACTAL_Z and len(shape) != 4:  # it takes fewer axes, but is meant for weights
            continue
        for fitting in _layouts_of_length(nbytes, Layout(format), shape, dtype):
            with_c0 = f" with c0 {fitting.c0}" if fitting.c0 else ""
            found.append(f"format {format.name}{with_c0}")
    for other_type in map(parse_dtype, _COMMON_TYPES):
        if _layouts_of_length(nbytes, layout, shape, other_type):
            found.append(f"a type as wide as {other_type}")
    return found


def _other_shapes(nbytes: int, layout: Layout, shape: Shape, dtype: np.dtype) -> list[str]:
    """Says which shapes would make the description fit."""
    elements = _whole_elements(nbytes, dtype)
    if elements is None:
        return [f"no shape, since {nbytes} bytes are no whole number of {dtype} elements"]
    found = []
    row = math.prod(shape[1:])
    holds_whole_rows = len(shape) > 1 and row > 0 and elements % row == 0
    if layout.format == Format.ND and holds_whole_rows:
        found.append(f"shape {(elements // row, *shape[1:])}")
    found.append(f"any shape that is stored as {elements} elements")
    return found


def write_raw(file: BinaryIO, data: np.ndarray) -> None:
    file.write(to_bytes(data).data)
