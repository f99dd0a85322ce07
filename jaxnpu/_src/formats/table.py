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

TILE_ROWS = 16  # a tile has this many rows of C0 elements, whatever the element type
_C04_CHANNELS = 4


@dataclass(frozen=True)
class FormatSpec:
    """How a format arranges its axes.

    FRACTAL_NZ, for example, takes the axes "*RS" to "* S1 R1 R0 S0". It cuts the rows R and the columns S of
    each matrix into blocks. Columns of tiles come first, then the tiles in a column, then a tile's own rows
    and columns.

    Attributes:
      logical: the axes that the format starts from. "*" stands for any number of batch axes.
      physical: the order in memory. `C1` is the block of axis C, and `C0` the place in that block.
        Brackets merge axes.
      sixteen: the axes whose blocks hold `TILE_ROWS` elements. Other blocks hold C0.
      origin: for a format that a torch_npu tensor can have, the plain format that names its logical axes.
      c0: the block size, where the format fixes it.
      prepare: appends steps to take first, given C0 and the group count.
      prepared: the axes that those steps leave, which `physical` then refers to.
      diagonal: whether the last axis is finally spread over the diagonal of a square.
    """

    logical: str
    physical: str
    _: KW_ONLY
    sixteen: str = ""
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
        """Names the storage's axes after any batch axes. A bracket is one entry, such as "(G C1 H W)"."""
        return re.findall(r"\(.*?\)|\w+", self.physical)

    def arrange(self, recipe: Recipe, c0: int, groups: int) -> Recipe:
        """Appends the steps from the `logical` axes to the storage: pad, split, permute and merge."""
        if self.prepare:
            recipe = self.prepare(recipe, c0, groups)
        names = list((self.prepared or self.logical).removeprefix("*"))
        batch = len(recipe.sizes) - len(names)
        physical = re.findall(r"\w+", self.physical)
        cut_axes = [name for name in names if f"{name}0" in physical]
        blocks = {name: TILE_ROWS if name in self.sixteen else c0 for name in cut_axes}

        # All axes are padded in one step, and so in one copy.
        padded = list(recipe.sizes)
        for name, block in blocks.items():
            axis = batch + names.index(name)
            padded[axis] = ceil_div(padded[axis], block) * block
        recipe = recipe.then("pad", padded)

        # They are split one at a time, so that JAX can follow a sharding.
        for name, block in blocks.items():
            at = names.index(name)
            recipe = recipe.split(batch + at, block)
            names[at : at + 1] = [f"{name}1", f"{name}0"]

        order = [batch + names.index(name) for name in physical]
        recipe = recipe.then("permute", (*range(batch), *order))
        for at, bracket in enumerate(self.storage_axes):
            recipe = recipe.merge(batch + at, len(bracket.split()))
        return recipe.diagonal(-1) if self.diagonal else recipe


def _group(recipe: Recipe, c0: int, groups: int) -> Recipe:
    """Takes a convolution weight from [N, C, ...] to [G, N, C, ...], where G counts packs of groups.

    A small group would leave its tiles nearly empty. So as many groups as fill whole tiles are packed into
    one block-diagonal weight. With C0 = 16, for example, 32 groups of one input and one output channel become
    2 packs, each a 16 x 16 weight with 16 groups on its diagonal:

    >>> _group(Recipe((32, 1, 3, 3)), c0=16, groups=32).sizes
    (2, 16, 16, 3, 3)
    """
    outputs, group_inputs, *kernel = recipe.sizes
    if outputs % groups:
        raise ValueError(f"groups must divide the {outputs} output channels (axis N), got {groups}")
    group_outputs = outputs // groups
    to_fill_columns = c0 // math.gcd(group_inputs, c0)
    to_fill_rows = TILE_ROWS // math.gcd(group_outputs, TILE_ROWS)
    per_pack = min(groups, math.lcm(to_fill_columns, to_fill_rows))

    recipe = recipe.on_axis("reshape", 0, groups, group_outputs)
    if per_pack == 1:
        return recipe
    recipe = recipe.split(0, per_pack).diagonal(1)  # [G, per_pack, per_pack, outputs, inputs, ...]
    kernel_axes = range(5, 5 + len(kernel))
    recipe = recipe.then("permute", (0, 1, 3, 2, 4, *kernel_axes))  # [G, per_pack, outputs, per_pack, ...]
    return recipe.merge(1, 2).merge(2, 2)


def _four_channels(recipe: Recipe, c0: int, groups: int) -> Recipe:
    """Takes [N, C, H, W] to [N, H * W * 4], with the channels padded to four and innermost."""
    channels = recipe.sizes[1]
    if channels > _C04_CHANNELS:
        raise ValueError(f"FRACTAL_Z_C04 holds at most 4 channels, got {channels}; use FRACTAL_Z")
    return recipe.on_axis("pad", 1, _C04_CHANNELS).then("permute", (0, 2, 3, 1)).merge(1, 3)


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
        "NCHW", "(G C1 H W) N1 N0 C0", sixteen="N", origin=Format.NCHW, prepare=_group, prepared="GNCHW"
    ),
    Format.FRACTAL_Z_3D: FormatSpec(
        "NCDHW", "(G D C1 H W) N1 N0 C0", sixteen="N", origin=Format.NCDHW, prepare=_group, prepared="GNCDHW"
    ),
    Format.FRACTAL_Z_C04: FormatSpec(
        "NCHW", "Q1 N1 N0 Q0", sixteen="N", prepare=_four_channels, prepared="NQ"
    ),
    Format.FRACTAL_ZZ: FormatSpec("*RS", "* R1 S1 R0 S0"),
    Format.FRACTAL_NZ: FormatSpec("*RS", "* S1 R1 R0 S0", sixteen="R", origin=Format.ND),
    **{
        format: FormatSpec("*RS", "* S1 R1 R0 S0", sixteen="R", origin=Format.ND, c0=c0)
        for c0, format in NZ_VARIANTS.items()
    },
}
FRACTAL_Z_OF_A_MATRIX = FormatSpec("KM", "K1 M1 M0 K0", sixteen="M")  # what FRACTAL_Z means with axes="ND"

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
