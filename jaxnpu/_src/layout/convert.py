"""Plain arrays between logical and device order."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxnpu._src.layout.descriptor import Placement, check_known, corrected, place_new
from jaxnpu._src.layout.dtypes import DTypeLike, Element, bit_width, parse_dtype, parse_type_name
from jaxnpu._src.layout.executor import run
from jaxnpu._src.layout.formats import BASE_FORMATS, NZ_FAMILY, Format, FormatLike, parse_format
from jaxnpu._src.layout.namespaces import Array, is_tensor, own_array
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import Shape, ShapeLike, as_int, as_shape
from jaxnpu._src.layout.table import choose_c0, recipe_for, row_of


@dataclass(frozen=True)
class Layout:
    """A format with its parameters, checked. A `c0` of None is still to be chosen."""

    format: Format
    c0: int | None = None
    groups: int = 1
    axes: str | None = None

    @staticmethod
    def parse(
        format: FormatLike, c0: int | None = None, groups: int = 1, axes: str | None = None
    ) -> "Layout":
        if not isinstance(axes, str | None):
            raise TypeError(f"axes must be a string such as 'NHWC', got {axes!r}")
        axes = None if axes is None else axes.strip().upper()
        return Layout(parse_format(format), c0, as_int(groups, "groups", at_least=1), axes)

    def recipe(self, shape: Shape, dtype: Element) -> Recipe:
        return recipe_for(self.format, shape, choose_c0(self.format, dtype, self.c0), self.groups, self.axes)

    def with_c0(self, c0: int | None) -> "Layout":
        return Layout(self.format, c0, self.groups, self.axes)

    def candidates(self, dtype: np.dtype) -> list["Layout"]:
        """The layouts that a flat buffer may have. Four-byte types are tiled with C0 = 16 and with 8."""
        row = row_of(self.format)
        if self.c0 is None and row.tiled and not row.c0 and bit_width(dtype) == 32:
            return [self.with_c0(16), self.with_c0(8)]
        return [self.with_c0(choose_c0(self.format, dtype, self.c0))]

    def of_buffer(self, buffer: Shape, shape: Shape, dtype: np.dtype) -> "Layout":
        """This layout, with the C0 that a buffer of shape `buffer` states or implies."""
        row, flat = row_of(self.format), len(buffer) == 1
        stated = len(buffer) > 1 and self.c0 is None and row.tiled and not row.c0 and buffer[-1]
        options = {
            layout: layout.recipe(shape, dtype)
            for layout in ([self.with_c0(stated)] if stated else self.candidates(dtype))
        }
        fitting = [
            layout
            for layout, recipe in options.items()
            if buffer == ((math.prod(recipe.sizes),) if flat else recipe.sizes)
        ]
        if not fitting:
            wanted = " or ".join(f"{r.sizes}, {math.prod(r.sizes)} elements" for r in options.values())
            raise ValueError(
                f"buffer has shape {buffer}, but shape {shape} in {self.format.name} is stored as {wanted}; "
                "pass it in that shape or flat, and c0 if it has another block size"
            )
        if len(fitting) > 1 and not _same_places(*options.values()):
            raise ValueError(
                f"a flat {dtype} buffer of {buffer[0]} elements fits shape {shape} in {self.format.name} "
                "with both C0 = 16 (torch_npu) and C0 = 8 (CANN's kernels), and they differ; pass c0"
            )
        return fitting[0]


def _same_places(a: Recipe, b: Recipe) -> bool:
    """Whether two tilings agree. Each axis adds its own term to a position, so the edges decide."""
    if 0 in a.shape:
        return True
    for axis, size in enumerate(a.shape):
        edge = [np.arange(size) if other == axis else 0 for other in range(len(a.shape))]
        if np.any(a.locate(edge) != b.locate(edge)):
            return False
    return True


def place_buffer(
    buffer: Shape, format: FormatLike, shape: Shape, dtype: np.dtype, c0: int | None
) -> Placement:
    """The placement of a tensor over a device buffer, which is shaped as the storage or flat."""
    format = parse_format(format)
    check_known(format)
    if format in BASE_FORMATS:
        Layout(Format.ND, c0).of_buffer(buffer, shape, dtype)
        return place_new(shape, format, dtype)
    if corrected(shape, format) != format:
        raise ValueError(f"torch_npu stores shape {shape} as ND, not {format.name}; read it with to_logical")
    read_as = (*shape, 1) if format in NZ_FAMILY and len(shape) == 1 else shape
    return place_new(shape, format, dtype, Layout(format, c0).of_buffer(buffer, read_as, dtype).c0)


def storage_sizes(
    shape: ShapeLike,
    format: FormatLike,
    dtype: DTypeLike,
    *,
    c0: int | None = None,
    groups: int = 1,
    axes: str | None = None,
) -> tuple[int, ...]:
    """The shape in which a format stores a logical `shape`. The keywords are those of `to_physical`.

    >>> npu.storage_sizes((15, 17), "NZ", "float16")
    (2, 1, 16, 16)
    """
    return Layout.parse(format, c0, groups, axes).recipe(as_shape(shape), parse_type_name(dtype)).sizes


def to_physical(
    x: Any, format: FormatLike, *, c0: int | None = None, groups: int = 1, axes: str | None = None
) -> Array:
    """Rearranges a logical array into device order, with zero bits as padding.

    NumPy, PyTorch and JAX arrays each give their own kind. The first two compile nothing and keep every bit.

    Args:
      x: the logical values.
      format: the layout to produce.
      c0: the innermost block: by default 16, or 32 for one-byte and 64 for four-bit elements.
      groups: the group count of a convolution weight in FRACTAL_Z or FRACTAL_Z_3D.
      axes: what the axes of `x` mean, such as "NHWC" or "HWCN". By default NCHW, NCDHW or ND.

    >>> x = np.arange(512, dtype=np.float16).reshape(16, 32)
    >>> tiles = npu.to_physical(x, "NZ")
    >>> tiles.shape, float(tiles.ravel()[16])
    ((2, 1, 16, 16), 32.0)
    """
    x = own_array(x)
    return run(Layout.parse(format, c0, groups, axes).recipe(tuple(x.shape), parse_dtype(x.dtype)), x)


def to_logical(
    buffer: Any,
    format: FormatLike,
    shape: ShapeLike,
    *,
    c0: int | None = None,
    groups: int = 1,
    axes: str | None = None,
) -> Array:
    """Reads the logical array of `shape` from a device buffer, ignoring its padding.

    A buffer shaped as the storage states its own C0. A flat one of four-byte elements needs `c0`
    where both 8 and 16 fit and give different results. The keywords are those of `to_physical`.

    >>> npu.to_logical(np.arange(256, dtype=np.int16), "NZ", (2, 3))
    array([[ 0,  1,  2],
           [16, 17, 18]], dtype=int16)
    """
    if is_tensor(buffer):
        raise TypeError("buffer must be a plain array, got a tensor; pass its .data, or call .to_array()")
    buffer, shape = own_array(buffer), as_shape(shape)
    dtype, sizes = parse_dtype(buffer.dtype), tuple(buffer.shape)
    recipe = Layout.parse(format, c0, groups, axes).of_buffer(sizes, shape, dtype).recipe(shape, dtype)
    return run(Recipe(sizes).then("reshape", recipe.sizes).followed_by(recipe.inverse()), buffer)
