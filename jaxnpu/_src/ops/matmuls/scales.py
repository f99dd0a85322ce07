"""What the card does to a product's sums on their way out: scales, a bias, and the last rounding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.ops.checks import check_type, either
from jaxnpu._src.ops.codes import to_codes
from jaxnpu._src.ops.primitives import namespace, narrowed, spread, without_gradient
from jaxnpu._src.quant.scale_words import unpack_scale

WORDS = ("int64", "uint64")  # the types of scales from `trans_quant_param`
_DROPPED_BITS = 13  # of a float32's fraction, which a word has no room for
_NINE_BITS = (np.float32(-256), np.float32(255))  # the range in which an int8 result gets its offset


class Scales(NamedTuple):
    """What turns sums [..., M, N] into a result, in the order of use. Each broadcasts against the sums.

    Attributes:
      early_bias: added to the sums in their own type.
      columns: the scale of the weight.
      rows: the scale of the left operand, [..., M, 1].
      bias: a floating bias, added after the scales.
      offset: whole numbers, added to an int8 result after it is rounded.
    """

    early_bias: AnyArray | None = None
    columns: AnyArray | None = None
    rows: AnyArray | None = None
    bias: AnyArray | None = None
    offset: AnyArray | None = None

    def with_bias(self, bias: AnyArray | None) -> "Scales":
        """An int32 bias comes before the scales, and a floating one after them."""
        if bias is not None and bias.dtype == np.int32:
            return self._replace(early_bias=bias)
        return self._replace(bias=bias)


def scaled(sums: AnyArray, scales: Scales, dtype: np.dtype) -> AnyArray:
    """The result of type `dtype`, from sums in int32 or float32. An int32 result takes no scale."""
    if scales.early_bias is not None:
        new_axes = (1,) * (sums.ndim - scales.early_bias.ndim)
        sums = sums + scales.early_bias.reshape(new_axes + scales.early_bias.shape)
    if dtype == np.int32:
        return sums

    values = sums.astype(np.float32, copy=False)
    for factor in (scales.columns, scales.rows):
        if factor is not None:
            values = values * spread(factor, values)
    if scales.bias is not None:
        values = values + spread(scales.bias, values)
    if dtype != np.int8:
        return narrowed(values, dtype)

    if scales.offset is not None:
        xp = namespace(values)
        values = xp.clip(xp.rint(values), *_NINE_BITS) + spread(scales.offset, values)
    return to_codes(values, dtype)


def is_words(scale: AnyArray) -> bool:
    return scale.dtype.kind in "iu" and scale.dtype.itemsize == 8


def from_words(words: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The scales and the offsets in 64-bit words, both as float32."""
    factors, offsets = unpack_scale(words)
    return factors, offsets.astype(np.float32)


def cut(scale: AnyArray) -> AnyArray:
    """float32 scales as a word holds them, with ten fraction bits. Gradients pass through uncut.

    It is `unpack_scale(pack_scale(scale))` without the words, which JAX cannot trace unless x64 is on.
    """
    xp = namespace(scale)
    constant = without_gradient(scale)
    kept = (constant.view(np.int32) >> _DROPPED_BITS << _DROPPED_BITS).view(np.float32)
    return kept + xp.where(xp.isfinite(constant), scale - constant, np.float32(0))


def whole_offset(offset: AnyArray) -> AnyArray:
    """float32 offsets as a word holds them."""
    xp = namespace(offset)
    return xp.clip(xp.rint(offset), *_NINE_BITS)


class Types(NamedTuple):
    """One row of an operator's table of types: any of these results, from any of these scales and biases."""

    results: tuple[str, ...]
    scales: tuple[str, ...]
    biases: tuple[str, ...]


def check_types(
    table: Sequence[Types], mode: str, result: np.dtype, scale: AnyArray, bias: AnyArray | None
) -> None:
    """Refuses types that no row has. `mode` says in words which calls the table is for."""
    rows = [row for row in table if result.name in row.results]
    if not rows:
        results = [name for row in table for name in row.results]
        raise TypeError(f"for {mode}, output_dtype must be {either(results)}; the result would be {result}")

    call = f"for {mode} and a result in {result}"
    scale_type = scale.dtype.name
    row = next((row for row in rows if scale_type in row.scales), None)
    if row is None:
        scales = [name for row in rows for name in row.scales]
        message = f"{call}, scale must be {either(scales)}, got {scale_type}"
        if scale_type in ("int32", "uint32"):
            message += "; jit narrows 64-bit words unless x64 is on, so close over them as NumPy arrays"
        raise TypeError(message)
    if bias is not None:
        check_type(bias, f"{call}, with {scale_type} scales, bias", row.biases)
