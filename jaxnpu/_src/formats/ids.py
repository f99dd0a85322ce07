"""The ids and names of the formats."""

import enum
import operator
import re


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


def parse_format(format: FormatLike) -> Format:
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


def unpack_format(code: int) -> tuple[int, int | None, int]:
    """The id, C0 and group count that CANN packs into bits 0 to 7, 24 to 27 and 8 to 23 of an integer."""
    power = code >> 24 & 0xF
    return code & 0xFF, 2 ** (power - 1) if power else None, code >> 8 & 0xFFFF or 1


def parse_spelling(format: FormatLike) -> tuple[Format, int | None, int]:
    """A format, with the C0 and the group count that its spelling may carry."""
    code = None
    if isinstance(format, str):
        if grouped := re.fullmatch(r"(.+):\s*(\d{1,9})\s*", format):
            return parse_format(grouped[1]), None, int(grouped[2]) or 1
        if re.fullmatch(r"\s*(0x[\da-f]{1,8}|[1-9]\d{0,9})\s*", format, re.IGNORECASE | re.ASCII):
            code = int(format, 0)
    elif hasattr(format, "__index__") and not isinstance(format, bool):
        code = operator.index(format)
    if code is None or not 0 <= code < 2**28 or code & 0xFF not in _BY_ID:
        return parse_format(format), None, 1
    id, c0, groups = unpack_format(code)
    return _BY_ID[id], c0, groups
