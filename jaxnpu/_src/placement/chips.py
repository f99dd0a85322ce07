"""The table of chips. Each is modelled on CANN 9.1 with its default settings.

Most operators exist twice. *aclnn* is CANN's library of precompiled kernels, which take plain formats.
The *legacy* implementation compiles a small graph for each call, and takes internal formats too.
"""

import re
from dataclasses import KW_ONLY, dataclass

from jaxnpu._src.base.caller import warn
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.table import PLAIN_FORMATS

MOST_OPERATOR_AXES = 8


@dataclass(frozen=True)
class ChipSpec:
    """One row of the table.

    Attributes:
      names: a pattern for the other names of the family's chips and products, spelled as by `_bare`.
      example: what `torch.npu.get_device_name` calls one of them.
      memory_gib: the nominal memory of one device of the family's usual card. Some variants have less.
      jit_compile: whether torch_npu starts with `jit_compile` on.
      aclnn_cast: whether format casts go through aclnn where it can do them.
      legacy: whether the legacy implementations exist, and with them operators on internal formats.
      internal_by_default: whether torch_npu starts with `allow_internal_format` on.
      bfloat16: whether the chip computes in that type.
      infinities: whether an overflow gives infinity by default. If not, it saturates and sets a flag.
    """

    names: str
    example: str
    _: KW_ONLY
    memory_gib: int
    jit_compile: bool = False
    aclnn_cast: bool = False
    legacy: bool = True
    internal_by_default: bool = True
    bfloat16: bool = True
    infinities: bool = False


# torch_npu/csrc/core/npu/NpuVariables.cpp and sys_ctrl/npu_sys_ctrl.cpp; aten/common/FormatCastKernelNpu.cpp
CHIPS = {
    "910A": ChipSpec("910(PREMIUMA|PRO[AB])", "Ascend910A", memory_gib=32, jit_compile=True, bfloat16=False),
    "310P": ChipSpec(
        "310P[1-57]|ATLAS300(I(PRO|DUO)|V(PRO)?)",
        "Ascend310P3",
        memory_gib=24,
        jit_compile=True,
        bfloat16=False,
    ),
    "310B": ChipSpec("310B[1-4]|ATLAS(200I(DK)?|500|200I/500)A2", "Ascend310B1", memory_gib=12),
    "910B": ChipSpec(
        "910B([1-4]|2C|41)|(ATLAS(800[IT]|900|300[IT])?)?A2",
        "Ascend910B1",
        memory_gib=64,
        aclnn_cast=True,
        infinities=True,
        internal_by_default=False,
    ),
    "910_93": ChipSpec(
        "91093(9[12]|8[12]|72|6[23])|910C|(ATLAS(800[IT]|900)?)?A3",
        "Ascend910_9391",
        memory_gib=64,
        aclnn_cast=True,
        infinities=True,
        internal_by_default=False,
    ),
    "950": ChipSpec(
        "950([A-Z][0-9A-Z]*|9[0-9A-Z]{3})|(ATLAS)?A5",
        "Ascend950PR_9599",
        memory_gib=128,
        aclnn_cast=True,
        infinities=True,
        legacy=False,
        internal_by_default=False,
    ),
}


# torch_npu numbers each family's chips in this order, from the first number (NpuVariables.h).
_SOC_VERSIONS = {
    "910A": (100, ("910PremiumA", "910ProA", "910A", "910ProB")),
    "310P": (200, ("310P1", "310P2", "310P3", "310P4", "310P5", "310P7")),
    "910B": (220, ("910B1", "910B2", "910B2C", "910B3", "910B4", "910B4-1")),
    "310B": (240, ("310B1", "310B2", "310B3", "310B4")),
    "910_93": (250, ("910_9391", "910_9392", "910_9381", "910_9382", "910_9372", "910_9362", "910_9363")),
    "950": (260, ()),
}


def soc_version(name: str) -> int:
    """torch_npu's number for a chip, such as 223 for `Ascend910B3`. All the 950's chips share one."""
    first, members = _SOC_VERSIONS[Chip(name).name]
    numbers = {_bare(member): number for number, member in enumerate(members, first)}
    return numbers.get(_bare(name), first)


def _bare(name: str) -> str:
    """Drops case, separators and the maker's names: `Ascend910_93` gives `91093`."""
    return re.sub(r"[\s_-]", "", name.upper()).removeprefix("HUAWEI").removeprefix("ASCEND")


def chip_name(name: str) -> str | None:
    """Finds the table's name for the family of a chip or a product, or gives None."""
    bare = _bare(name)
    for family, spec in CHIPS.items():
        if bare == _bare(family) or re.fullmatch(spec.names, bare):
            return family
    return None


@dataclass(frozen=True)
class Chip:
    """A chip, and two of torch_npu's settings. The 950 forces both off.

    Args:
      name: a family (910A, 310P, 310B, 910B, 910_93 or 950), a chip's own name such as `Ascend910B3`, or a
        product's such as `Atlas A2`. It becomes the family's.
      allow_internal_format: whether legacy casts and operators may give tiled results.
      jit_compile: whether operators take their legacy implementation even on plain formats. By default they
        do on the 910A and 310P.

    Raises:
      ValueError: if the name is unknown.

    >>> npu.Chip("Ascend910A", allow_internal_format=False)
    Chip(name='910A', allow_internal_format=False, jit_compile=True)
    """

    name: str
    _: KW_ONLY
    allow_internal_format: bool = True
    jit_compile: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"chip must be a name such as '910B' or an npu.Chip, got {self.name!r}")
        family = chip_name(self.name)
        if family is None:
            raise ValueError(
                f"unknown chip {self.name!r}; the chips are {', '.join(CHIPS)}, also under the names that "
                "torch.npu.get_device_name gives, such as Ascend910B3"
            )
        if not isinstance(self.allow_internal_format, bool):
            raise TypeError(
                f"allow_internal_format must be True or False, got {self.allow_internal_format!r}"
            )
        if not isinstance(self.jit_compile, bool | None):
            raise TypeError(f"jit_compile must be True, False or None, got {self.jit_compile!r}")
        spec = CHIPS[family]
        compiles = spec.jit_compile if self.jit_compile is None else self.jit_compile
        # The class is frozen, so plain assignment would be refused.
        object.__setattr__(self, "name", family)
        object.__setattr__(self, "allow_internal_format", self.allow_internal_format and spec.legacy)
        object.__setattr__(self, "jit_compile", compiles and spec.legacy)


ChipLike = Chip | str
DEFAULT_CHIP = "910B"


def parse_chip(chip: ChipLike) -> Chip:
    return chip if isinstance(chip, Chip) else Chip(chip)


def chip_spec(chip: Chip) -> ChipSpec:
    return CHIPS[chip.name]


def takes_legacy_path(chip: Chip, operation: str, *formats: Format) -> bool:
    """Whether an operator on these formats runs its legacy implementation. Raises if there is none."""
    internal = [format.name for format in formats if format not in PLAIN_FORMATS]
    if internal and not chip_spec(chip).legacy:
        raise ValueError(
            f"the {chip.name} has no {operation} for tensors in {internal[0]}; "
            "use format_cast to reach a plain format first"
        )
    return chip.jit_compile or bool(internal)


def check_operator_rank(operation: str, *shapes: Shape) -> None:
    """Warns of what CANN's operators refuse. A view alone runs no operator, and may have more axes."""
    rank = max(map(len, shapes))
    if rank > MOST_OPERATOR_AXES:
        warn(
            f"an NPU would refuse this {operation}: its operators take at most {MOST_OPERATOR_AXES} axes, "
            f"and this has {rank}; merge some axes first"
        )
