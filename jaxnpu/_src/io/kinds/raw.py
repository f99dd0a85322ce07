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
from jaxnpu._src.io.contents import Contents, NotToldError, StoredTensor, read_array
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.msprobe_names import stored_count, widened_type
from jaxnpu._src.placement.allocation import place_default

_COMMON_TYPES = ("int8", "float16", "float32", "int64")
_COMMON_FORMATS = (Format.ND, Format.FRACTAL_NZ, Format.NC1HWC0, Format.FRACTAL_Z, Format.NDC1HWC0)


class WrongLengthError(ValueError):
    """A headerless file that does not fit its description."""


def open_raw(path: Path, told: Description) -> Contents:
    """The file as a flat array, checked to be as long as its description needs."""
    size, shape, dtype = path.stat().st_size, told.shape, told.dtype
    layout = told.layout_or_nd
    if shape is None and not layout.spec.tiled and (stored := stored_count(path)) is not None:
        shape = (stored,)
    if shape is None or dtype is None:
        facts = (("shape", shape), ("dtype", dtype))
        missing = " and ".join(f"{name} (--{name})" for name, fact in facts if fact is None)
        raise NotToldError(f"{path} has {size} bytes and no header, so it needs its logical {missing}")
    counts, held = _element_counts(layout, shape, dtype), widened_type(path, dtype) or dtype
    fitting = [count for count in counts.values() if byte_count(count, held) == size]
    if not fitting:
        needed = " or ".join(str(byte_count(count, held)) for count in dict.fromkeys(counts.values()))
        raise WrongLengthError(
            f"{path} has {size} bytes, but {dtype} of shape {shape} in {layout.format.name} "
            f"needs {needed}. What would fit: {'; '.join(_alternatives(size, shape, dtype, layout))}"
        )
    flat = (fitting[0],)
    tensor = StoredTensor(
        dtype, place_default(flat), lambda: _narrowed(path, read_array(path, 0, held, flat), dtype)
    )
    return Contents.single(path, tensor, is_flattened=told.shape is None)


def is_as_long_as(path: Path, told: Description) -> bool:
    """Whether the file has exactly the bytes of a storage with the shape and the type that were told."""
    if told.shape is None or told.dtype is None:
        return False
    try:
        counts = _element_counts(told.layout_or_nd, told.shape, told.dtype)
    except ValueError:  # the format does not take that shape, unless a header says more
        return False
    return any(byte_count(count, told.dtype) == path.stat().st_size for count in counts.values())


def _narrowed(path: Path, data: np.ndarray, dtype: np.dtype) -> np.ndarray:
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


def _element_counts(layout: Layout, shape: Shape, dtype: np.dtype) -> dict[Layout, int]:
    return {each: math.prod(each.recipe(shape, dtype).sizes) for each in layout.candidates(dtype)}


def _alternatives(size: int, shape: Shape, dtype: np.dtype, told: Layout) -> list[str]:
    """Descriptions of `size` bytes that differ from the given one in a single thing."""
    found = []
    others = [
        (Layout(format), dtype) for format in _COMMON_FORMATS if format != Format.FRACTAL_Z or len(shape) == 4
    ]
    for layout, other in others + [(told, parse_dtype(name)) for name in _COMMON_TYPES]:
        try:
            counts = _element_counts(layout, shape, other)
        except ValueError:
            continue
        for each, count in counts.items():
            if byte_count(count, other) == size:
                c0 = f" with c0 {each.c0}" if each.c0 else ""
                found.append(
                    f"format {each.format.name}{c0}" if other == dtype else f"a type as wide as {other}"
                )
    elements, rest = divmod(8 * size, bit_width(dtype))
    if rest:
        return [
            *dict.fromkeys(found),
            f"no shape, since {size} bytes are no whole number of {dtype} elements",
        ]
    row = math.prod(shape[1:])
    if told.format == Format.ND and len(shape) > 1 and row and elements % row == 0:
        found.append(f"shape {(elements // row, *shape[1:])}")
    return [*dict.fromkeys(found), f"any shape that is stored as {elements} elements"]


def write_raw(file: BinaryIO, data: np.ndarray) -> None:
    file.write(to_bytes(data).data)
