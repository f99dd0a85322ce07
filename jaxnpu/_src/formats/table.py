"""The table of formats. A row says how a format cuts its axes into blocks, and in what order they lie.

The mappings are those of CANN's converters (hicann/ge, base/formats/format_transfers). Which formats
torch_npu knows, and their origins, are from torch_npu/csrc/framework/FormatHelper.cpp.
"""

import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.formats.ids import NZ_VARIANTS, Format
from jaxnpu._src.formats.recipe import Recipe

TILE_ROWS = 16


@dataclass(frozen=True)
class FormatSpec:
    """How a format arranges its axes.

    Attributes:
      logical: the axes that the format starts from. "*" stands for any number of batch axes.
      physical: the order in memory. `C1` is the block of axis C, and `C0` the place in that block;
        brackets merge axes. A block holds C0 elements, or 16 on the axes named in `sixteen`.
      origin: for a format that a torch_npu tensor can have, the plain format that names its logical axes.
      c0: the block size, where the format fixes it.
      prepare, prepared: steps to take first, given C0 and the group count; and the axes that they leave.
      diagonal: whether the last axis is finally spread over the diagonal of a square.
    """

    logical: str
    physical: str
    sixteen: str = ""
    _: KW_ONLY
    origin: Format | None = None
    c0: int | None = None
    prepare: Callable[[Recipe, int, int], Recipe] | None = None
    prepared: str = ""
    diagonal: bool = False

    @property
    def tiled(self) -> bool:
        return "0" in self.physical

    @property
    def takes_groups(self) -> bool:
        return "G" in self.prepared

    @property
    def storage_axes(self) -> list[str]:
        """`physical` without its batch axes, with each bracket as one entry."""
        return re.findall(r"\(.*?\)|\w+", self.physical)

    def arrange(self, recipe: Recipe, c0: int, groups: int) -> Recipe:
        """Appends the steps from the `logical` axes to the storage: pad, split, permute and merge."""
        if self.prepare:
            recipe = self.prepare(recipe, c0, groups)
        names = list((self.prepared or self.logical).removeprefix("*"))
        batch = len(recipe.sizes) - len(names)
        physical = re.findall(r"\w+", self.physical)
        blocks = {n: TILE_ROWS if n in self.sixteen else c0 for n in names if f"{n}0" in physical}
        sizes = zip(names, recipe.sizes[batch:], strict=True)
        whole = [ceil_div(size, blocks.get(n, 1)) * blocks.get(n, 1) for n, size in sizes]
        recipe = recipe.then("pad", (*recipe.sizes[:batch], *whole))
        for name, block in blocks.items():  # one axis at a time, so that JAX can follow a sharding
            at = names.index(name)
            recipe = recipe.split(batch + at, block)
            names[at : at + 1] = [f"{name}1", f"{name}0"]
        recipe = recipe.then("permute", (*range(batch), *(batch + names.index(name) for name in physical)))
        for at, group in enumerate(self.storage_axes):
            recipe = recipe.merge(batch + at, len(group.split()))
        return recipe.diagonal(-1) if self.diagonal else recipe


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


FORMATS = {
    Format.ND: FormatSpec("*", "*", origin=Format.ND),
    Format.NCHW: FormatSpec("NCHW", "N C H W", origin=Format.NCHW),
    Format.NHWC: FormatSpec("NCHW", "N H W C", origin=Format.NHWC),
    Format.HWCN: FormatSpec("NCHW", "H W C N"),
    Format.NCDHW: FormatSpec("NCDHW", "N C D H W", origin=Format.NCDHW),
    Format.NDHWC: FormatSpec("NCDHW", "N D H W C", origin=Format.NCDHW),
    Format.NC1HWC0: FormatSpec("NCHW", "N C1 H W C0", origin=Format.NCHW),
    Format.NC1HWC0_C04: FormatSpec("NCHW", "N C1 H W C0", c0=4),
    Format.NDC1HWC0: FormatSpec("NCDHW", "N D C1 H W C0", origin=Format.NCDHW),
    Format.C1HWNCoC0: FormatSpec("NCHW", "C1 H W N C0", diagonal=True),
    Format.FRACTAL_Z: FormatSpec(
        "NCHW", "(G C1 H W) N1 N0 C0", "N", origin=Format.NCHW, prepare=_group, prepared="GNCHW"
    ),
    Format.FRACTAL_Z_3D: FormatSpec(
        "NCDHW", "(G D C1 H W) N1 N0 C0", "N", origin=Format.NCDHW, prepare=_group, prepared="GNCDHW"
    ),
    Format.FRACTAL_Z_C04: FormatSpec("NCHW", "Q1 N1 N0 Q0", "N", prepare=_four_channels, prepared="NQ"),
    Format.FRACTAL_ZZ: FormatSpec("*RS", "* R1 S1 R0 S0"),
    Format.FRACTAL_NZ: FormatSpec("*RS", "* S1 R1 R0 S0", "R", origin=Format.ND),
    **{
        format: FormatSpec("*RS", "* S1 R1 R0 S0", "R", origin=Format.ND, c0=c0)
        for c0, format in NZ_VARIANTS.items()
    },
}
FRACTAL_Z_OF_A_MATRIX = FormatSpec("KM", "K1 M1 M0 K0", "M")

# The formats that a torch_npu tensor can have. Those that are their own origin are *plain*: the tensor
# is stored as it is, and the format is only a label. The others are *internal*.
ORIGIN_OF = {format: spec.origin for format, spec in sorted(FORMATS.items()) if spec.origin is not None}
PLAIN_FORMATS = frozenset(format for format, origin in ORIGIN_OF.items() if format == origin)


def spec_of(format: Format) -> FormatSpec:
    if format not in FORMATS:
        raise ValueError(
            f"{format.name} cannot be converted: no source gives its element order. "
            f"The formats with a layout are {', '.join(f.name for f in FORMATS)}"
        )
    return FORMATS[format]
