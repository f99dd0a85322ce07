"""`Layout`: a format with its parameters, and the recipe that it gives for a shape.

This is also the one place that tells a label from a permutation. CANN means by NHWC that the channels
were moved last. torch_npu means only that they are last already, and moves nothing. A layout's `axes`
says which is meant: "NCHW" is the permutation, and "NHWC" the label.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.dtypes import ElementType, bit_width, element_type
from jaxnpu._src.base.shapes import Shape, as_int
from jaxnpu._src.formats.ids import NZ_FAMILY, Format, FormatLike, parse_spelling
from jaxnpu._src.formats.recipe import Recipe
from jaxnpu._src.formats.table import FORMATS, FRACTAL_Z_OF_A_MATRIX, ORIGIN_OF, FormatSpec, spec_of

_FLAX_LETTERS = str.maketrans("IO", "CN")  # of a kernel's input and output channels


class Layout(NamedTuple):
    """How an array is stored.

    Attributes:
      format: the arrangement of the axes.
      c0: the size of the innermost block, or None if there is none or it is still to be chosen.
      groups: the group count of a convolution weight.
      axes: what the logical axes mean, or None for those that the format starts from.
    """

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
        axes = None if axes is None else axes.strip().upper().translate(_FLAX_LETTERS)
        (id, own_c0, own_groups), groups = parse_spelling(format), as_int(groups, "groups", at_least=1)
        if own_groups > 1 and groups not in (1, own_groups):
            raise ValueError(f"groups={groups} was given, but the format {format!r} has {own_groups} groups")
        if own_groups > 1 and not (id in FORMATS and FORMATS[id].takes_groups):
            raise ValueError(f"unknown format {format!r}: it reads as {id.name}, which takes no groups")
        if own_c0 and id in FORMATS and FORMATS[id].tiled:
            if c0 not in (None, own_c0):
                raise ValueError(f"c0={c0} was given, but the format {format!r} has C0 = {own_c0}")
            c0 = own_c0
        return Layout(id, c0, max(groups, own_groups), axes)

    def __str__(self) -> str:
        details = [f"C0 = {self.c0}"] if self.c0 is not None and not self.spec.c0 else []
        details += [f"axes {self.axes}"] if self.axes else []
        details += [f"{self.groups} groups"] if self.groups > 1 else []
        return self.format.name + (f" with {' and '.join(details)}" if details else "")

    @property
    def spec(self) -> FormatSpec:
        return spec_of(self.format)

    def with_c0(self, c0: int | None) -> "Layout":
        return Layout(self.format, c0, self.groups, self.axes)

    def for_type(self, dtype: np.dtype | ElementType) -> "Layout":
        """With C0 settled: the format's own, the caller's, or the type's. Without blocks, it is None."""
        spec, name = self.spec, self.format.name
        if self.c0 is None:
            return self.with_c0(spec.c0 or element_type(dtype).c0) if spec.tiled else self
        c0 = as_int(self.c0, "c0", at_least=1)
        if not spec.tiled:
            raise ValueError(f"c0={c0} was given, but {name} has no blocks; leave c0 out")
        if spec.c0 not in (None, c0):
            raise ValueError(f"c0={c0} was given, but {name} fixes C0 at {spec.c0}")
        return self.with_c0(c0)

    def recipe(self, shape: Shape, dtype: np.dtype | ElementType) -> Recipe:
        """The steps from a logical array to its storage."""
        return recipe_for(self.for_type(dtype), shape)

    def candidates(self, dtype: np.dtype) -> list["Layout"]:
        """The layouts that a flat buffer may have. Four-byte types are tiled with C0 = 16 and with 8."""
        if self._leaves_c0_open and bit_width(dtype) == 32:
            return [self.with_c0(16), self.with_c0(8)]
        return [self.for_type(dtype)]

    def of_buffer(self, buffer: Shape, shape: Shape, dtype: np.dtype) -> "Layout":
        """This layout, with the C0 that a buffer of shape `buffer` states or implies."""
        flat = len(buffer) == 1
        stated = len(buffer) > 1 and self._leaves_c0_open and buffer[-1]
        options = {
            layout: layout.recipe(shape, dtype)
            for layout in ([self.with_c0(stated)] if stated else self.candidates(dtype))
        }
        fitting = [
            layout
            for layout, recipe in options.items()
            if (buffer == (math.prod(recipe.sizes),) if flat else self.is_stated_as(recipe.sizes, buffer))
        ]
        if not fitting:
            wanted = " or ".join(f"{r.sizes}, {math.prod(r.sizes)} elements" for r in options.values())
            raise ValueError(
                f"buffer has shape {buffer}, but shape {shape} in {self.format.name} is stored as {wanted}; "
                "pass it in that shape or flat, and c0 if it has another block size"
            )
        if len(fitting) > 1 and not same_places(*options.values()):
            raise ValueError(
                f"a flat {dtype} buffer of {buffer[0]} elements fits shape {shape} in {self.format.name} "
                "with both C0 = 16 (torch_npu) and C0 = 8 (CANN's kernels), and they differ; pass c0"
            )
        return fitting[0]

    def is_stated_as(self, sizes: Shape, stated: Shape) -> bool:
        """Whether `stated` spells a storage of `sizes`.

        ATB and serving code merge the two row axes of FRACTAL_NZ, and give it exactly one batch axis.
        """
        if self.format not in NZ_FAMILY or sizes == stated:
            return sizes == stated
        *batch, across, down, rows, c0 = sizes
        return any(
            stated == (*front, *tail)
            for front in (batch, [math.prod(batch)])
            for tail in ((across, down, rows, c0), (across, down * rows, c0))
        )

    @property
    def _leaves_c0_open(self) -> bool:
        return self.c0 is None and self.spec.tiled and not self.spec.c0

    @property
    def only_permutes(self) -> bool:
        """Whether the format puts whole axes in another order, as NHWC and HWCN do."""
        return not self.spec.tiled and self.spec.physical.replace(" ", "") != self.spec.logical

    def as_label(self) -> "Layout":
        """The layout as a tensor means it, for which NHWC moves nothing."""
        return self._replace(axes=self.axes or "NHWC") if self.format == Format.NHWC else self

    def of_stored_sizes(self, sizes: Shape) -> tuple["Layout", Shape]:
        """The layout and logical shape of an untiled buffer. Without `axes`, it is taken as it lies."""
        if not self.only_permutes:
            return self, sizes
        stored = self.format.name
        axes = self.axes or stored
        if sorted(axes) != sorted(stored) or len(sizes) != len(stored):
            raise ValueError(f"sizes {sizes} and axes {axes} do not suit the format {stored}")
        return self._replace(axes=axes), tuple(sizes[stored.index(axis)] for axis in axes)

    def coming_from(self, source: "Layout") -> "Layout":
        """As the target of a conversion, whose logical axes keep the meaning that `source` gave them."""
        return self._replace(axes=self.axes or (source.axes if source.axes != "ND" else None))

    def coming_from_format(self, source: Format) -> "Layout":
        """As the target of a conversion from a format that the caller named. From NCHW, NHWC permutes."""
        permutes = self.format == Format.NHWC and ORIGIN_OF.get(source) == Format.NCHW
        return self._replace(axes=self.axes or "NCHW") if permutes else self


@functools.lru_cache(maxsize=4096)
def recipe_for(layout: Layout, shape: Shape) -> Recipe:
    """`layout.recipe`, for a layout whose C0 is settled."""
    format, c0, groups, axes = layout
    spec = FRACTAL_Z_OF_A_MATRIX if format == Format.FRACTAL_Z and axes == "ND" else layout.spec
    if groups != 1 and not spec.takes_groups:
        raise ValueError(f"groups={groups} applies only to convolution weights in FRACTAL_Z or FRACTAL_Z_3D")
    if format in (Format.NCHW, Format.NCDHW) and axes in (None, "ND"):
        return Recipe(shape)
    return spec.arrange(_to_logical_order(layout, spec, shape), c0 or 1, groups)


def _to_logical_order(layout: Layout, spec: FormatSpec, shape: Shape) -> Recipe:
    """Steps that put the caller's axes in the order that the format starts from, adding missing ones."""
    recipe, rank, axes = Recipe(shape), len(shape), layout.axes
    if spec.logical.startswith("*"):
        if axes not in (None, "ND") and not (len(set(axes)) == rank and set(axes) <= set("NCDHWL")):
            raise ValueError(f"axes must be 'ND' or name each of the {rank} axes of {shape}, got {axes!r}")
        return recipe.then("reshape", (1,) * (len(spec.logical) - 1 - rank) + shape)
    if spec is FRACTAL_Z_OF_A_MATRIX:
        if rank != 2:
            raise ValueError(f"FRACTAL_Z with axes='ND' takes a matrix, got shape {shape}")
        return recipe
    if axes is None and layout.format == Format.NHWC:
        raise ValueError(
            "NHWC needs axes: 'NCHW' to move the channels last, as CANN does, "
            "or 'NHWC' if they are last already, since torch_npu only labels them"
        )
    if axes in (None, spec.logical):
        axes = "CHW"[:rank] if spec.logical == "NCHW" and rank < 4 else spec.logical
        if len(axes) != rank:
            raise ValueError(
                f"{layout.format.name} takes the axes {spec.logical}, but shape {shape} has {rank}"
            )
    if axes == "ND" or len(axes) != rank or len(set(axes)) != rank or not set(axes) <= set(spec.logical):
        raise ValueError(
            f"axes must name each axis of shape {shape} by another letter of {spec.logical}, got {axes!r}"
        )
    present = [name for name in spec.logical if name in axes]
    sizes = dict(zip(axes, shape, strict=True))
    ordered = recipe.then("permute", [axes.index(name) for name in present])
    return ordered.then("reshape", [sizes.get(name, 1) for name in spec.logical])


def same_places(a: Recipe, b: Recipe) -> bool:
    """Whether two tilings agree. Each axis adds its own term to a position, so the edges decide."""
    if 0 in a.shape or a == b:
        return True
    for axis, size in enumerate(a.shape):
        edge = [np.arange(size) if other == axis else 0 for other in range(len(a.shape))]
        if np.any(a.locate(edge) != b.locate(edge)):
            return False
    return True
