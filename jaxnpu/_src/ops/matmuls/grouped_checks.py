"""The modes of `grouped_matmul`, and the types and shapes that each takes.

They are those of any chip, from ops-transformer's gmm/grouped_matmul/docs/aclnnGroupedMatmulV5.md.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.ops.checks import FLOATS, HALF_FLOATS, check_shape, check_type
from jaxnpu._src.ops.codes import FLOAT8, INT4
from jaxnpu._src.ops.matmuls.groups import Decoder
from jaxnpu._src.ops.matmuls.operands import (
    E8M0,
    FLOAT4,
    Antiquant,
    Element,
    columns_of,
    mx_scale_shape,
    packed_axis,
)
from jaxnpu._src.ops.matmuls.scales import WORDS, Types, check_types
from jaxnpu._src.ops.matmuls.weight_quantised import bias_types, check_weight_type


class Mode(enum.Enum):
    """What is multiplied. A value is the mode's name in messages."""

    FLOATS = "floats"
    ANTIQUANT = "floats by a quantised weight"
    INT8 = "int8"
    FLOAT8 = "float8"
    MX = "MX operands"


class Call(NamedTuple):
    """What holds for all groups of a call.

    Attributes:
      mode: what is multiplied.
      x, weight: what those arrays hold.
      result: the type of the results.
      chip: the name of the chip.
    """

    mode: Mode
    x: Element
    weight: Element
    result: np.dtype
    chip: str


class Parameters(NamedTuple):
    """A weight, and the entries of the other lists that go with it. They are named as the arguments are."""

    weight: AnyArray
    bias: AnyArray | None
    scale: AnyArray | None
    antiquant_scale: AnyArray | None
    antiquant_offset: AnyArray | None


_INT8_PER_TOKEN = (
    Types(("bfloat16",), ("bfloat16", "float32"), ("int32", "bfloat16", "float32")),
    Types(("float16",), ("float32",), ("int32", "float16", "float32")),
)
_FLOAT8_PER_TOKEN = (Types(FLOATS, ("float32",), ()),)
_WITH_TOKEN_SCALES = {
    Mode.INT8: _INT8_PER_TOKEN,
    Mode.FLOAT8: _FLOAT8_PER_TOKEN,
    Mode.MX: (Types(FLOATS, (E8M0.name,), ("float32",)),),
}
_WITHOUT_TOKEN_SCALES = {
    Mode.INT8: (
        Types(("int8", *HALF_FLOATS), WORDS, ("int32",)),
        *_INT8_PER_TOKEN,
        Types(("int32",), (*WORDS, "float32", "bfloat16"), ("int32",)),
    ),
    Mode.FLOAT8: (Types(FLOATS, WORDS, ()), *_FLOAT8_PER_TOKEN),
}


def mode_of(x: Element, weight: Element, scale: AnyArray | None) -> Mode:
    left = x.dtype.name
    right = weight.dtype.name
    if left in FLOATS and right == left:
        return Mode.FLOATS
    if left in HALF_FLOATS and right not in HALF_FLOATS:
        return Mode.ANTIQUANT
    if left == right == "int8":
        return Mode.INT8
    if left in FLOAT8 and right in FLOAT8:
        return Mode.MX if scale is not None and scale.dtype == E8M0 else Mode.FLOAT8
    if x.dtype == weight.dtype == FLOAT4:
        return Mode.MX
    is_by_int4 = left in ("int8", "int4") and weight.dtype == INT4
    is_by_float4 = left in FLOAT8 and weight.dtype in (FLOAT4, np.float32)
    if is_by_int4 or is_by_float4:
        raise NotImplementedError(f"x in {left} by a weight in {right} is not modelled")
    raise TypeError(
        "x and weight must have one floating type, or both be int8, float8 or float4, or be float16 or "
        f"bfloat16 by a quantised weight; got {left} and {right}"
    )


def check_parameter_types(call: Call, parameters: Parameters, per_token_scale: AnyArray | None) -> None:
    given = parameters._asdict() | {"per_token_scale": per_token_scale}
    unused = ["antiquant_scale", "antiquant_offset"] if call.mode is not Mode.ANTIQUANT else []
    if call.mode in (Mode.FLOATS, Mode.ANTIQUANT):
        unused += ["scale", "per_token_scale"]
    for name in unused:
        if given[name] is not None:
            raise TypeError(f"a product of {call.mode.value} takes no {name}")

    if call.mode in (Mode.FLOATS, Mode.ANTIQUANT):
        _check_types_of_floats(call, parameters)
    else:
        _check_types_of_codes(call, parameters, per_token_scale)


def _check_types_of_floats(call: Call, parameters: Parameters) -> None:
    dtype = call.x.dtype
    if call.result != dtype:
        raise TypeError(f"for x in {dtype}, output_dtype must be {dtype} or None, got {call.result}")
    if parameters.bias is not None:
        allowed = bias_types(dtype, call.chip)
        if call.mode is Mode.FLOATS and call.chip == "950":
            allowed = (*allowed, "float32")
        check_type(parameters.bias, f"for {dtype} on the {call.chip}, bias", allowed)
    if call.mode is Mode.FLOATS:
        return

    check_weight_type(call.weight, has_offset=parameters.antiquant_offset is not None)
    if parameters.antiquant_scale is None:
        raise TypeError(f"x in {dtype} by a weight in {call.weight.dtype} needs antiquant_scale")
    check_type(parameters.antiquant_scale, "antiquant_scale", (dtype,))
    if parameters.antiquant_offset is not None:
        check_type(parameters.antiquant_offset, "antiquant_offset", (dtype,))


def _check_types_of_codes(call: Call, parameters: Parameters, per_token_scale: AnyArray | None) -> None:
    mode = call.mode
    if mode is Mode.FLOAT8 and parameters.bias is not None:
        raise TypeError("a product of float8 takes a bias only with MX scales")
    if parameters.scale is None:
        if mode is not Mode.INT8 or call.result != np.int32 or per_token_scale is not None:
            raise TypeError(f"a product of {mode.value} needs scale; only the int32 sums of int8 need none")
        if parameters.bias is not None:
            check_type(parameters.bias, "for a result in int32, bias", ("int32",))
        return

    if per_token_scale is not None:
        table = _WITH_TOKEN_SCALES[mode]
        words = f"{mode.value} with per_token_scale"
    elif mode is Mode.MX:
        raise TypeError(f"MX operands need both scale and per_token_scale, in {E8M0}")
    else:
        table = _WITHOUT_TOKEN_SCALES[mode]
        words = f"{mode.value} without per_token_scale"
    check_types(table, words, call.result, parameters.scale, parameters.bias)
    if per_token_scale is not None:
        check_type(per_token_scale, "per_token_scale", (E8M0.name if mode is Mode.MX else "float32",))


def checked_decoder(call: Call, parameters: Parameters, terms: int, groups: Shape) -> Decoder:
    """Checks the shapes of a weight with K = `terms` and of what goes with it, and says how to read it.

    `groups` is (G,) if the parameters are those of all groups along a first axis, and else ().
    """
    check_shape(parameters.weight, "weight", [*groups, "K", "N"])
    axis = packed_axis(parameters.weight, "weight", call.weight, terms)
    columns = columns_of(parameters.weight, call.weight, axis)
    per_column = (*groups, columns)
    if parameters.bias is not None:
        check_shape(parameters.bias, "bias", per_column)

    antiquant = None
    if call.mode is Mode.ANTIQUANT:
        antiquant = _checked_antiquant(call, parameters, terms, per_column)
    elif call.mode is Mode.MX:
        check_shape(parameters.scale, "scale", mx_scale_shape((*groups, terms, columns), axis=-2))
    elif parameters.scale is not None:
        if call.mode is Mode.FLOAT8 and parameters.scale.ndim == 3:
            raise NotImplementedError("a float32 scale for each block of the weight is not modelled")
        takes_single_scales = bool(groups) and is_on_950(call)
        single = [groups, (*groups, 1)] if takes_single_scales else []
        check_shape(parameters.scale, "scale", per_column, *single)
    return Decoder(call.weight, axis, columns, antiquant)


def is_on_950(call: Call) -> bool:
    """Whether the call follows the 950, which alone has float8."""
    return call.chip == "950" or call.mode is Mode.FLOAT8


def _checked_antiquant(call: Call, parameters: Parameters, terms: int, per_column: Shape) -> Antiquant:
    scale: AnyArray = parameters.antiquant_scale
    *groups, columns = per_column
    shapes: list[Sequence[int | str]] = [per_column]
    if call.weight.dtype == INT4:
        shapes.append([*groups, "P", columns])
    check_shape(scale, "antiquant_scale", *shapes)
    if parameters.antiquant_offset is not None:
        check_shape(parameters.antiquant_offset, "antiquant_offset", scale.shape)
    parts = 1 if scale.shape == per_column else scale.shape[-2]
    if parts == 0 or terms % parts:
        raise ValueError(f"antiquant_scale has {parts} rows for each weight, which must divide K = {terms}")
    return Antiquant(call.x.dtype, call.chip, rows=terms // parts)
