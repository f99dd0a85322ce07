"""The table of chips. Each is modelled on CANN 9.1 with its default settings.

Most operators exist twice. *aclnn* is CANN's library of precompiled kernels, which take plain formats.
The *legacy* implementation compiles a small graph for each call, and takes internal formats too.
"""

import re
from dataclasses import KW_ONLY, dataclass

from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.table import PLAIN_FORMATS


@dataclass(frozen=True)
class ChipSpec:
    """One row of the table.

    Attributes:
      jit_compile: operators take their legacy implementation even on plain formats.
      aclnn_cast: format casts go through aclnn where it can do them.
      legacy: the legacy implementations exist, and with them operators on internal formats.
    """

    jit_compile: bool
    aclnn_cast: bool
    legacy: bool


# torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.cpp and aten/common/FormatCastKernelNpu.cpp
CHIPS = {
    "910A": ChipSpec(jit_compile=True, aclnn_cast=False, legacy=True),
    "310P": ChipSpec(jit_compile=True, aclnn_cast=False, legacy=True),
    "310B": ChipSpec(jit_compile=False, aclnn_cast=False, legacy=True),
    "910B": ChipSpec(jit_compile=False, aclnn_cast=True, legacy=True),
    "910_93": ChipSpec(jit_compile=False, aclnn_cast=True, legacy=True),
    "950": ChipSpec(jit_compile=False, aclnn_cast=True, legacy=False),
}


def chip_name(name: str) -> str | None:
    """The table's name for a chip, or None."""
    short = re.sub(r"^ASCEND[ _-]?", "", name.strip().upper())
    return short if short in CHIPS else None


@dataclass(frozen=True)
class Chip:
    """A chip, and torch_npu's `allow_internal_format` setting. The 950 forces that off.

    Args:
      name: 910A, 310P, 310B, 910B, 910_93 or 950, with or without `Ascend`.
      allow_internal_format: whether legacy casts and operators may give tiled results.

    Raises:
      ValueError: if the name is unknown.

    >>> npu.Chip("Ascend910A", allow_internal_format=False)
    Chip(name='910A', allow_internal_format=False)
    """

    name: str
    _: KW_ONLY
    allow_internal_format: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"chip must be a name such as '910B' or an npu.Chip, got {self.name!r}")
        if (name := chip_name(self.name)) is None:
            raise ValueError(f"unknown chip {self.name!r}; the chips are {', '.join(CHIPS)}")
        if not isinstance(self.allow_internal_format, bool):
            raise TypeError(
                f"allow_internal_format must be True or False, got {self.allow_internal_format!r}"
            )
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "allow_internal_format", self.allow_internal_format and CHIPS[name].legacy)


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
    return chip_spec(chip).jit_compile or bool(internal)
