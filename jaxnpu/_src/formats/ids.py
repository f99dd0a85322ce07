"""The ids and names of the formats."""

import enum
import operator
import re
from typing import NamedTuple


class Format(enum.IntEnum):
    """Storage formats, with the ids of torch_npu and CANN.

    Wherever a format is expected, its id or its name in any letter case will do, with or without
    `ACL_FORMAT_`. `NZ`, `5HD` and `6HD` are short for FRACTAL_NZ, NC1HWC0 and NDC1HWC0. So will CANN's
    spellings with a group count: `FRACTAL_Z:288`, or the packed integer 0x05012004.

    >>> npu.Format.FRACTAL_NZ == 29, npu.Format(3).name
    (True, 'NC1HWC0')
    """

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    FRACTAL_Z_C04 = 13
    HWCN = 16
    C1HWNCoC0 = 25
    NDHWC = 27
    FRACTAL_ZZ = 28
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    FRACTAL_ZN_LSTM = 38
    ND_RNN_BIAS = 43
    FRACTAL_ZN_RNN = 44
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51
    FRACTAL_NZ_C0_2 = 52
    FRACTAL_NZ_C0_4 = 53
    FRACTAL_NZ_C0_8 = 54

    def __str__(self) -> str:
        return self.name


FormatLike = Format | int | str

# The variants of FRACTAL_NZ that fix C0, by that C0.
NZ_VARIANTS = {
    2: Format.FRACTAL_NZ_C0_2,
    4: Format.FRACTAL_NZ_C0_4,
    8: Format.FRACTAL_NZ_C0_8,
    16: Format.FRACTAL_NZ_C0_16,
    32: Format.FRACTAL_NZ_C0_32,
}
NZ_FAMILY = frozenset({Format.FRACTAL_NZ, *NZ_VARIANTS.values()})


_BY_NAME = {
    **{format.name.upper(): format for format in Format},
    "NZ": Format.FRACTAL_NZ,
    "5HD": Format.NC1HWC0,
    "6HD": Format.NDC1HWC0,
}
_BY_ID = {format.value: format for format in Format}

# CANN packs a format into an integer: its id in bits 0 to 7, its groups in 8 to 23, and C0 in 24 to 27.
_PACKED_BITS = 28
_PACKED_TEXT = re.compile(r"\s*(0x[\da-f]{1,8}|[1-9]\d{0,9})\s*", re.IGNORECASE | re.ASCII)
_GROUPED_NAME = re.compile(r"(?P<name>.+):\s*(?P<groups>\d{1,9})\s*")


class UnpackedFormat(NamedTuple):
    """The fields of a packed integer. The id may be one that `Format` lacks, and C0 may be left open."""

    id: int
    c0: int | None
    groups: int


class Spelling(NamedTuple):
    """A format, with the C0 and the group count that its spelling may carry."""

    format: Format
    c0: int | None = None
    groups: int = 1


def parse_format(format: FormatLike) -> Format:
    """Reads a format's name or id, with no groups or C0."""
    if isinstance(format, str):
        name = format.strip().upper().removeprefix("ACL_").removeprefix("FORMAT_")
        found = _BY_ID.get(int(name)) if name.isdecimal() else _BY_NAME.get(name)
    elif isinstance(format, bool) or not hasattr(format, "__index__"):
        raise TypeError(f"format must be an npu.Format, its id or its name, got {format!r}")
    else:
        found = _BY_ID.get(operator.index(format))
    if found is None:
        known = ", ".join(f"{f.name} ({f.value})" for f in Format if f >= 0)
        raise ValueError(f"unknown format {format!r}; the formats are {known}")
    return found


def unpack_format(code: int) -> UnpackedFormat:
    """Splits a packed integer into its fields. C0 is coded as k for 2 ** (k - 1), or 0 for none.

    >>> unpack_format(0x05012004)
    UnpackedFormat(id=4, c0=16, groups=288)
    """
    groups = (code >> 8) & 0xFFFF
    c0_code = (code >> 24) & 0xF
    c0 = 2 ** (c0_code - 1) if c0_code else None
    return UnpackedFormat(id=code & 0xFF, c0=c0, groups=groups or 1)


def parse_spelling(format: FormatLike) -> Spelling:
    """Reads any spelling of a format: a name, an id, `FRACTAL_Z:288`, or a packed integer."""
    if isinstance(format, Format):
        return Spelling(format)
    if isinstance(format, str):
        grouped = _GROUPED_NAME.fullmatch(format)
        if grouped:
            return Spelling(parse_format(grouped["name"]), groups=int(grouped["groups"]) or 1)
    code = _as_integer(format)
    if code is not None and 0 <= code < 2**_PACKED_BITS:
        id, c0, groups = unpack_format(code)
        if id in _BY_ID:
            return Spelling(_BY_ID[id], c0, groups)
    return Spelling(parse_format(format))


def _as_integer(format: FormatLike) -> int | None:
    """Gives the number, if the spelling is an integer or the text of one."""
    if isinstance(format, str):
        return int(format, 0) if _PACKED_TEXT.fullmatch(format) else None
    if isinstance(format, bool) or not hasattr(format, "__index__"):
        return None
    return operator.index(format)
