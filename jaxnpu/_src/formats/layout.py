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

_FLAX_LETTERS = str.maketrans("IO", "CN")  # Flax calls a kernel's input and output channels I and O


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
        """Checks a caller's arguments against what the format's spelling says, and joins the two."""
        if not isinstance(axes, str | None):
            raise TypeError(f"axes must be a string such as 'NHWC', got {axes!r}")
        if axes is not None:
            axes = axes.strip().upper().translate(_FLAX_LETTERS)
        spelled = parse_spelling(format)
        groups = as_int(groups, "groups", at_least=1)
        spec = FORMATS.get(spelled.format)

        if spelled.groups > 1:
            if groups not in (1, spelled.groups):
                raise ValueError(
                    f"groups={groups} was given, but the format {format!r} has {spelled.groups} groups"
                )
            if spec is None or not spec.takes_groups:
                raise ValueError(
                    f"unknown format {format!r}: it reads as {spelled.format.name}, which takes no groups"
                )
            groups = spelled.groups
        if spelled.c0 and spec is not None and spec.tiled:
            if c0 not in (None, spelled.c0):
                raise ValueError(f"c0={c0} was given, but the format {format!r} has C0 = {spelled.c0}")
            c0 = spelled.c0
        return Layout(spelled.format, c0, groups, axes)

    def __str__(self) -> str:
        details = []
        if self.c0 is not None and not self.spec.c0:
            details.append(f"C0 = {self.c0}")
        if self.axes:
            details.append(f"axes {self.axes}")
        if self.groups > 1:
            details.append(f"{self.groups} groups")
        if not details:
            return self.format.name
        return f"{self.format.name} with {' and '.join(details)}"

    @property
    def spec(self) -> FormatSpec:
        return spec_of(self.format)

    def with_c0(self, c0: int | None) -> "Layout":
        return Layout(self.format, c0, self.groups, self.axes)

    def for_type(self, dtype: np.dtype | ElementType) -> "Layout":
        """Settles C0 as the format's own, the caller's, or else the type's. Without blocks, it stays None."""
        spec = self.spec
        if self.c0 is None:
            return self.with_c0(spec.c0 or element_type(dtype).c0) if spec.tiled else self
        c0 = as_int(self.c0, "c0", at_least=1)
        if not spec.tiled:
            raise ValueError(f"c0={c0} was given, but {self.format.name} has no blocks; leave c0 out")
        if spec.c0 not in (None, c0):
            raise ValueError(f"c0={c0} was given, but {self.format.name} fixes C0 at {spec.c0}")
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
        """Settles C0 from the shape `buffer` of an array that holds the logical `shape`.

        A buffer that is shaped as the storage states C0 as its last size. A flat one implies it by length.
        """
        states_c0 = len(buffer) > 1 and self._leaves_c0_open and buffer[-1] > 0
        candidates = [self.with_c0(buffer[-1])] if states_c0 else self.candidates(dtype)
        recipes = {layout: layout.recipe(shape, dtype) for layout in candidates}

        def fits(recipe: Recipe) -> bool:
            if len(buffer) == 1:
                return buffer[0] == math.prod(recipe.sizes)
            return self.is_stated_as(recipe.sizes, buffer)

        fitting = [layout for layout, recipe in recipes.items() if fits(recipe)]
        if not fitting:
            wanted = " or ".join(f"{r.sizes}, {math.prod(r.sizes)} elements" for r in recipes.values())
            raise ValueError(
                f"buffer has shape {buffer}, but shape {shape} in {self.format.name} is stored as {wanted}; "
                "pass it in that shape or flat, and c0 if it has another block size"
            )
        if len(fitting) > 1 and not same_places(*recipes.values()):
            raise ValueError(
                f"a flat {dtype} buffer of {buffer[0]} elements fits shape {shape} in {self.format.name} "
                "with both C0 = 16 (torch_npu) and C0 = 8 (CANN's kernels), and they differ; pass c0"
            )
        return fitting[0]

    def is_stated_as(self, sizes: Shape, stated: Shape) -> bool:
        """Whether `stated` spells a storage of `sizes`.

        ATB and serving code merge the two row axes of FRACTAL_NZ, and give it exactly one batch axis.
        """
        if sizes == stated:
            return True
        if self.format not in NZ_FAMILY:
            return False
        *batch, across, down, rows, c0 = sizes
        batch_spellings = (batch, [math.prod(batch)])
        matrix_spellings = ((across, down, rows, c0), (across, down * rows, c0))
        return any(stated == (*front, *back) for front in batch_spellings for back in matrix_spellings)

    @property
    def _leaves_c0_open(self) -> bool:
        return self.c0 is None and self.spec.tiled and not self.spec.c0

    @property
    def only_permutes(self) -> bool:
        """Whether the format puts whole axes in another order, as NHWC and HWCN do."""
        return not self.spec.tiled and self.spec.physical.replace(" ", "") != self.spec.logical

    def as_label(self) -> "Layout":
        """Reads the layout as a tensor means it, for which NHWC moves nothing."""
        if self.format == Format.NHWC and not self.axes:
            return self._replace(axes="NHWC")
        return self

    def of_stored_sizes(self, sizes: Shape) -> tuple["Layout", Shape]:
        """The layout and logical shape of an untiled buffer. Without `axes`, it is taken as it lies."""
        if not self.only_permutes:
            return self, sizes
        stored = self.format.name  # the name of such a format spells its axes in memory
        axes = self.axes or stored
        if sorted(axes) != sorted(stored) or len(sizes) != len(stored):
            raise ValueError(f"sizes {sizes} and axes {axes} do not suit the format {stored}")
        return self._replace(axes=axes), tuple(sizes[stored.index(axis)] for axis in axes)

    def coming_from(self, source: "Layout") -> "Layout":
        """Completes the target of a conversion: the logical axes keep the meaning that `source` gave them."""
        if self.axes:
            return self
        return self._replace(axes=None if source.axes == "ND" else source.axes)

    def coming_from_format(self, source: Format) -> "Layout":
        """Completes the target of a conversion from a named format: coming from NCHW, NHWC permutes."""
        if self.format == Format.NHWC and not self.axes and ORIGIN_OF.get(source) == Format.NCHW:
            return self._replace(axes="NCHW")
        return self


@functools.lru_cache(maxsize=4096)
def recipe_for(layout: Layout, shape: Shape) -> Recipe:
    """The steps from a logical array of `shape` to its storage, for a layout whose C0 is settled."""
    format, c0, groups, axes = layout
    spec = FRACTAL_Z_OF_A_MATRIX if format == Format.FRACTAL_Z and axes == "ND" else layout.spec
    if groups != 1 and not spec.takes_groups:
        raise ValueError(f"groups={groups} applies only to convolution weights in FRACTAL_Z or FRACTAL_Z_3D")
    if format in (Format.NCHW, Format.NCDHW) and axes in (None, "ND"):
        return Recipe(shape)  # a label, which an array of any rank may carry

    if spec.logical.startswith("*"):
        logical = _with_enough_axes(shape, axes, spec)
    elif spec is FRACTAL_Z_OF_A_MATRIX:
        if len(shape) != 2:
            raise ValueError(f"FRACTAL_Z with axes='ND' takes a matrix, got shape {shape}")
        logical = Recipe(shape)
    else:
        logical = _in_logical_order(shape, axis_names(layout, shape), spec)
    return spec.arrange(logical, c0 or 1, groups)


def _with_enough_axes(shape: Shape, axes: str | None, spec: FormatSpec) -> Recipe:
    """Starts the recipe of a format that takes any axes. Where it needs a matrix, a vector is one row."""
    rank = len(shape)
    if axes is not None and axes != "ND":
        letters = set(axes)
        if len(letters) != rank or not letters <= set("NCDHWL"):
            raise ValueError(f"axes must be 'ND' or name each of the {rank} axes of {shape}, got {axes!r}")
    missing = len(spec.logical.removeprefix("*")) - rank
    return Recipe(shape).then("reshape", (1,) * missing + shape)


def axis_names(layout: Layout, shape: Shape) -> str:
    """Gives a letter of the format's logical axes for each axis of `shape`: the caller's, or the default."""
    axes = layout.axes
    logical = layout.spec.logical
    rank = len(shape)
    if axes is None and layout.format == Format.NHWC:
        raise ValueError(
            "NHWC needs axes: 'NCHW' to move the channels last, as CANN does, "
            "or 'NHWC' if they are last already, since torch_npu only labels them"
        )
    if axes is None or axes == logical:
        if logical == "NCHW" and rank < 4:
            return "CHW"[:rank]  # fewer axes are lifted: (a, b) stands for (1, a, b, 1)
        if rank != len(logical):
            raise ValueError(f"{layout.format.name} takes the axes {logical}, but shape {shape} has {rank}")
        return logical
    letters = set(axes)
    if axes == "ND" or len(axes) != rank or len(letters) != rank or not letters <= set(logical):
        raise ValueError(
            f"axes must name each axis of shape {shape} by another letter of {logical}, got {axes!r}"
        )
    return axes


def _in_logical_order(shape: Shape, axes: str, spec: FormatSpec) -> Recipe:
    """Starts a recipe by putting named axes in the format's own order. Those left out get one element."""
    order = [axes.index(name) for name in spec.logical if name in axes]
    sizes = dict(zip(axes, shape, strict=True))
    lifted = [sizes.get(name, 1) for name in spec.logical]
    return Recipe(shape).then("permute", order).then("reshape", lifted)


def is_tiling(recipe: Recipe, format: Format) -> bool:
    """Whether the recipe does nothing but tile its shape into `format`, with whatever C0."""
    c0 = recipe.sizes[-1]
    return recipe == recipe_for(Layout(format, c0), recipe.shape)


def same_places(a: Recipe, b: Recipe) -> bool:
    """Whether two tilings of one shape put every element at the same flat position.

    Each axis adds its own term to a position. So it is enough to walk along each axis with the others at 0.
    """
    if 0 in a.shape or a == b:
        return True
    for axis, size in enumerate(a.shape):
        edge = [np.arange(size) if other == axis else 0 for other in range(len(a.shape))]
        if np.any(a.locate(edge) != b.locate(edge)):
            return False
    return True
