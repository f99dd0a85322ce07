"""The table of layouts: one row for each format, and the recipe that a row gives for a shape.

The mappings are those of CANN's converters (hicann/ge, base/formats/format_transfers).
"""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from jaxnpu._src.layout.dtypes import Element, default_c0
from jaxnpu._src.layout.formats import NZ_VARIANTS, Format
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import Shape, as_int, ceil_div

TILE_ROWS = 16


@dataclass(frozen=True)
class Row:
    """How a format arranges its axes.

    Attributes:
      logical: the axes that the format starts from. "*" stands for any number of batch axes.
      physical: the order in memory. `C1` and `C0` are the blocks of axis C and the place in a block;
        brackets merge axes. A block holds C0 elements, or 16 on the axes named in `sixteen`.
      c0: the block size, where the format fixes it.
      prepare, prepared: steps to take first, given C0 and the group count; and the axes they leave.
      diagonal: whether the last axis is finally spread over a diagonal.
    """

    logical: str
    physical: str
    sixteen: str = ""
    c0: int | None = None
    prepare: Callable[[Recipe, int, int], Recipe] | None = None
    prepared: str = ""
    diagonal: bool = False

    @property
    def tiled(self) -> bool:
        return "0" in self.physical

    @property
    def storage_axes(self) -> list[str]:
        """`physical` without its batch axes, with each bracket as one entry."""
        return re.findall(r"\(.*?\)|\w+", self.physical)


def _group(recipe: Recipe, c0: int, groups: int) -> Recipe:
    """(N, C, ...) to (G, N, C, ...): as many groups as fill whole tiles share one block's diagonal."""
    n, c, *rest = recipe.sizes
    if n % groups:
        raise ValueError(f"groups must divide the {n} output channels (axis N), got {groups}")
    per_group = n // groups
    together = min(groups, math.lcm(c0 // math.gcd(c, c0), TILE_ROWS // math.gcd(per_group, TILE_ROWS)))
    if together == 1:
        return recipe.on_axis("reshape", 0, groups, per_group)
    spread = recipe.on_axis("reshape", 0, groups, per_group).split(0, together).diagonal(1)
    return spread.then("permute", (0, 1, 3, 2, *range(4, 5 + len(rest)))).merge(1, 2).merge(2, 2)


def _four_channels(recipe: Recipe, c0: int, groups: int) -> Recipe:
    """(N, C, H, W) to (N, 4 H W), with the channels padded to four and innermost."""
    if recipe.sizes[1] > 4:
        raise ValueError(f"FRACTAL_Z_C04 holds at most 4 channels, got {recipe.sizes[1]}; use FRACTAL_Z")
    return recipe.on_axis("pad", 1, 4).then("permute", (0, 2, 3, 1)).merge(1, 3)


ROWS = {
    Format.ND: Row("*", "*"),
    Format.NCHW: Row("NCHW", "N C H W"),
    Format.NHWC: Row("NCHW", "N H W C"),
    Format.HWCN: Row("NCHW", "H W C N"),
    Format.NCDHW: Row("NCDHW", "N C D H W"),
    Format.NDHWC: Row("NCDHW", "N D H W C"),
    Format.NC1HWC0: Row("NCHW", "N C1 H W C0"),
    Format.NC1HWC0_C04: Row("NCHW", "N C1 H W C0", c0=4),
    Format.NDC1HWC0: Row("NCDHW", "N D C1 H W C0"),
    Format.C1HWNCoC0: Row("NCHW", "C1 H W N C0", diagonal=True),
    Format.FRACTAL_Z: Row("NCHW", "(G C1 H W) N1 N0 C0", "N", prepare=_group, prepared="GNCHW"),
    Format.FRACTAL_Z_3D: Row("NCDHW", "(G D C1 H W) N1 N0 C0", "N", prepare=_group, prepared="GNCDHW"),
    Format.FRACTAL_Z_C04: Row("NCHW", "Q1 N1 N0 Q0", "N", prepare=_four_channels, prepared="NQ"),
    Format.FRACTAL_ZZ: Row("*RS", "* R1 S1 R0 S0"),
    Format.FRACTAL_NZ: Row("*RS", "* S1 R1 R0 S0", "R"),
    **{format: Row("*RS", "* S1 R1 R0 S0", "R", c0=c0) for c0, format in NZ_VARIANTS.items()},
}
_FRACTAL_Z_OF_A_MATRIX = Row("KM", "K1 M1 M0 K0", "M")


def row_of(format: Format) -> Row:
    if format not in ROWS:
        raise ValueError(
            f"{format.name} cannot be converted: no source gives its element order. "
            f"The formats with a layout are {', '.join(f.name for f in ROWS)}"
        )
    return ROWS[format]


def choose_c0(format: Format, dtype: Element, c0: int | None) -> int | None:
    """The block size to use: the format's own, the caller's, or the default. None if there are no blocks."""
    row = row_of(format)
    if c0 is None:
        return (row.c0 or default_c0(dtype)) if row.tiled else None
    c0 = as_int(c0, "c0", at_least=1)
    if not row.tiled:
        raise ValueError(f"c0={c0} was given, but {format.name} has no blocks; leave c0 out")
    if row.c0 not in (None, c0):
        raise ValueError(f"c0={c0} was given, but {format.name} fixes C0 at {row.c0}")
    return c0


@functools.lru_cache(maxsize=4096)
def recipe_for(
    format: Format, shape: Shape, c0: int | None, groups: int = 1, axes: str | None = None
) -> Recipe:
    """The steps from a logical array to its storage. `c0` comes from `choose_c0`."""
    row = row_of(format)
    if format == Format.FRACTAL_Z and axes == "ND":
        row = _FRACTAL_Z_OF_A_MATRIX
    if groups != 1 and row.prepare is not _group:
        raise ValueError(f"groups={groups} applies only to convolution weights in FRACTAL_Z or FRACTAL_Z_3D")
    if format in (Format.NCHW, Format.NCDHW) and axes in (None, "ND"):
        return Recipe(shape)
    recipe = _name_axes(format, row, shape, axes)
    if row.prepare:
        recipe = row.prepare(recipe, c0 or 1, groups)
    return _arrange(recipe, row, c0 or 1)


def _name_axes(format: Format, row: Row, shape: Shape, axes: str | None) -> Recipe:
    """Steps that put the caller's axes in the row's logical order, adding missing ones with size 1."""
    recipe, rank = Recipe(shape), len(shape)
    if row.logical.startswith("*"):
        if axes not in (None, "ND") and not (len(set(axes)) == rank and set(axes) <= set("NCDHWL")):
            raise ValueError(f"axes must be 'ND' or name each of the {rank} axes of {shape}, got {axes!r}")
        return recipe.then("reshape", (1,) * (len(row.logical) - 1 - rank) + shape)
    if row is _FRACTAL_Z_OF_A_MATRIX:
        if rank != 2:
            raise ValueError(f"FRACTAL_Z with axes='ND' takes a matrix, got shape {shape}")
        return recipe
    if axes is None and format == Format.NHWC:
        raise ValueError(
            "NHWC needs axes: 'NCHW' to move the channels last, as CANN does, "
            "or 'NHWC' if they are last already, since torch_npu only labels them"
        )
    if axes in (None, row.logical):
        axes = "CHW"[:rank] if row.logical == "NCHW" and rank < 4 else row.logical
        if len(axes) != rank:
            raise ValueError(f"{format.name} takes the axes {row.logical}, but shape {shape} has {rank}")
    if axes == "ND" or len(axes) != rank or len(set(axes)) != rank or not set(axes) <= set(row.logical):
        raise ValueError(
            f"axes must name each axis of shape {shape} by another letter of {row.logical}, got {axes!r}"
        )
    present = [name for name in row.logical if name in axes]
    sizes = dict(zip(axes, shape, strict=True))
    ordered = recipe.then("permute", [axes.index(name) for name in present])
    return ordered.then("reshape", [sizes.get(name, 1) for name in row.logical])


def _arrange(recipe: Recipe, row: Row, c0: int) -> Recipe:
    """Pads, splits, permutes and merges, as the row's `physical` says."""
    names = list((row.prepared or row.logical).removeprefix("*"))
    batch = len(recipe.sizes) - len(names)
    physical = re.findall(r"\w+", row.physical)
    blocks = {n: TILE_ROWS if n in row.sixteen else c0 for n in names if f"{n}0" in physical}
    sizes = zip(names, recipe.sizes[batch:], strict=True)
    whole = [ceil_div(size, blocks.get(n, 1)) * blocks.get(n, 1) for n, size in sizes]
    recipe = recipe.then("pad", (*recipe.sizes[:batch], *whole))
    for name, block in blocks.items():  # one axis at a time, so that JAX can follow a sharding
        at = names.index(name)
        recipe = recipe.split(batch + at, block)
        names[at : at + 1] = [f"{name}1", f"{name}0"]
    recipe = recipe.then("permute", (*range(batch), *(batch + names.index(name) for name in physical)))
    for at, group in enumerate(row.storage_axes):
        recipe = recipe.merge(batch + at, len(group.split()))
    return recipe.diagonal(-1) if row.diagonal else recipe
