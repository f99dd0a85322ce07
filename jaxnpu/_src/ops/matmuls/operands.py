"""Quantised operands as they are stored, and the values that the cube unit multiplies."""

from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, plain_array
from jaxnpu._src.base.dtypes import bit_width, parse_dtype
from jaxnpu._src.base.shapes import Shape, ceil_div
from jaxnpu._src.ops.codes import INT4, INT8
from jaxnpu._src.ops.primitives import namespace, rounded, spread, widened
from jaxnpu._src.quant.int4 import unpack_int4
from jaxnpu._src.quant.mx import dequantize_mx

FLOAT4 = parse_dtype("float4_e2m1fn")
E8M0 = parse_dtype("float8_e8m0fnu")
MX_BLOCK = 32  # terms that share a scale
MX_PAIR = 2 * MX_BLOCK  # terms that share a pair of scales


class Element(NamedTuple):
    """What an array holds.

    Attributes:
      dtype: the type of one value.
      per_word: how many values are packed into each of the array's own elements.
    """

    dtype: np.dtype
    per_word: int = 1


def element_of(x: AnyArray, name: str, declared: np.dtype | None) -> Element:
    """What an operand holds. `declared` is its argument `{name}_dtype`, which says so for plain bytes."""
    if x.dtype == np.int32 and declared in (None, x.dtype, INT4):
        return Element(INT4, per_word=8)
    if declared is None or declared == x.dtype:
        return Element(x.dtype)
    if x.dtype in (np.uint8, np.int8) and bit_width(declared) in (4, 8):
        return Element(declared, per_word=8 // bit_width(declared))
    raise TypeError(
        f"{name} is {x.dtype}, which cannot hold {name}_dtype={declared}; pass its bytes as uint8"
    )


def as_declared(scale: AnyArray, name: str, declared: np.dtype | None) -> AnyArray:
    """A scale in the type that its argument `{name}_dtype` gives to its bytes."""
    if declared is None or declared == scale.dtype:
        return scale
    if declared == E8M0 and scale.dtype in (np.uint8, np.int8):
        return scale.view(E8M0)
    raise TypeError(
        f"{name} is {scale.dtype}, but {name}_dtype is {declared}; only bytes can stand for {E8M0}"
    )


def unpacked(x: AnyArray, element: Element, axis: int) -> AnyArray:
    """One value to an element, with int4 as int8. A tensor that needs no change stays a tensor."""
    if element.per_word > 1:
        return unpack_int4(plain_array(x), axis=axis, dtype=INT8 if element.dtype == INT4 else element.dtype)
    if x.dtype == INT4:
        return plain_array(x).astype(INT8)
    return x if x.dtype == element.dtype else plain_array(x).view(element.dtype)


def packed_axis(w: AnyArray, name: str, element: Element, terms: int) -> int:
    """The axis of a weight [..., K, N] that is packed, or -1 if neither is. K is `terms`.

    torch_npu reads this from the strides, which arrays lack; but only one axis can agree with K.
    """
    if w.shape[-2] == terms:
        return -1
    if w.shape[-2] * element.per_word == terms:
        return -2
    shapes = f"[..., {terms}, N]"
    if element.per_word > 1:
        shapes = f"[..., {terms}, N / {element.per_word}] or [..., {terms} / {element.per_word}, N]"
    raise ValueError(f"the left operand has K = {terms}, so {name} must be {shapes}; got {list(w.shape)}")


def columns_of(w: AnyArray, element: Element, axis: int) -> int:
    """N, for a weight that is packed along `axis`."""
    return w.shape[-1] * (element.per_word if axis == -1 else 1)


def mx_scale_shape(shape: Shape, axis: int) -> Shape:
    """The shape of the scales of MX values that are cut into blocks along `axis`."""
    sizes = list(shape)
    sizes[axis] = ceil_div(shape[axis], MX_PAIR)
    return (*sizes, 2)


def from_mx(values: AnyArray, scales: AnyArray, axis: int) -> AnyArray:
    """MX values in float32. The matrices of a batch may share their scales."""
    values = plain_array(values)
    shape = mx_scale_shape(values.shape, axis)
    return dequantize_mx(values, namespace(scales).broadcast_to(scales, shape), axis=axis)


class Antiquant(NamedTuple):
    """How a quantised weight is brought to the floating type of the left operand.

    Attributes:
      dtype: that type.
      chip: the name of the chip whose roundings to follow.
      rows: how many rows of the weight share a row of the scales, if those have several.
    """

    dtype: np.dtype
    chip: str
    rows: int

    def applied(self, codes: AnyArray, scale: AnyArray, offset: AnyArray | None) -> AnyArray:
        """`(codes + offset) * scale`, rounded and still float32. The last two are [N] or [groups, N]."""
        values = widened(plain_array(codes))
        if offset is not None:
            values = values + self._for_each_row(offset, values)
            # Before the 950 the vector unit has no bfloat16 arithmetic, and keeps the sum in float32.
            if self.dtype == np.float16 or self.chip == "950":
                values = rounded(values, self.dtype)
        return rounded(values * self._for_each_row(scale, values), self.dtype)

    def _for_each_row(self, factors: AnyArray, values: AnyArray) -> AnyArray:
        factors = spread(factors, values)
        if factors.shape[-2] == 1:
            return factors
        return factors.repeat(self.rows, axis=-2)[..., : values.shape[-2], :]
