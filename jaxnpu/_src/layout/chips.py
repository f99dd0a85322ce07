"""What differs between chips, as one table. Each is modelled on CANN 9.1 with its default settings."""

import re
from dataclasses import KW_ONLY, dataclass

from jaxnpu._src.layout.formats import BASE_FORMATS, Format


@dataclass(frozen=True)
class Facts:
    jit_compile: bool  # operators take their legacy implementation even on base formats
    aclnn_cast: bool  # format casts go through aclnn where it can do them
    legacy: bool  # the legacy implementations, and with them internal formats in operators, exist


# torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.cpp and aten/common/FormatCastKernelNpu.cpp
_FACTS = {
    "910A": Facts(jit_compile=True, aclnn_cast=False, legacy=True),
    "310P": Facts(jit_compile=True, aclnn_cast=False, legacy=True),
    "310B": Facts(jit_compile=False, aclnn_cast=False, legacy=True),
    "910B": Facts(jit_compile=False, aclnn_cast=True, legacy=True),
    "910_93": Facts(jit_compile=False, aclnn_cast=True, legacy=True),
    "950": Facts(jit_compile=False, aclnn_cast=True, legacy=False),
}


def chip_name(name: str) -> str | None:
    """The table's name for a chip, or None."""
    short = re.sub(r"^ASCEND[ _-]?", "", name.strip().upper())
    return short if short in _FACTS else None


@dataclass(frozen=True)
class Chip:
    """A chip, and torch_npu's `allow_internal_format` setting. The 950 forces that off.

    The names are 910A, 310P, 310B, 910B, 910_93 and 950, with or without `Ascend`.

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
            raise ValueError(f"unknown chip {self.name!r}; the chips are {', '.join(_FACTS)}")
        if not isinstance(self.allow_internal_format, bool):
            raise TypeError(
                f"allow_internal_format must be True or False, got {self.allow_internal_format!r}"
            )
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "allow_internal_format", self.allow_internal_format and _FACTS[name].legacy)


ChipLike = Chip | str
DEFAULT_CHIP = "910B"


def parse_chip(chip: ChipLike) -> Chip:
    return chip if isinstance(chip, Chip) else Chip(chip)


def facts(chip: Chip) -> Facts:
    return _FACTS[chip.name]


def takes_legacy_path(chip: Chip, operation: str, *formats: Format) -> bool:
    """Whether an operator on these formats runs its legacy implementation. Raises if there is none."""
    private = [format.name for format in formats if format not in BASE_FORMATS]
    if private and not facts(chip).legacy:
        raise ValueError(
            f"the {chip.name} has no {operation} for tensors in {private[0]}; "
            "use format_cast to reach a base format first"
        )
    return facts(chip).jit_compile or bool(private)
