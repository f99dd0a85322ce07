"""Rotary position embeddings (ops-transformer, posembedding/).

Each is `x * cos + turned(x) * sin`, where `turned` takes each pair of elements (a, b) to (-b, a). The mode
says which elements are a pair.
"""

import numpy as np

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.ops.arguments import Array, Written
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import (
    FLOATS,
    HALF_FLOATS,
    check_choice,
    check_rank,
    check_shape,
    check_type,
    refuse_left_out,
)
from jaxnpu._src.ops.primitives import namespace, narrowed, rounded, widened
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip

_WIDEST = 896  # the largest head size, except on the 950
_WIDEST_ON_950 = 1024


@operator
def rotary_mul(
    x: Array,
    /,
    r1: Array,
    r2: Array,
    rotary_mode: str = "half",
    rotate: Array | None = None,
    *,
    chip: ChipLike = DEFAULT_CHIP,
) -> Array:
    """`x * r1 + turned(x) * r2`, where `turned` takes each pair (a, b) on the last axis to (-b, a).

    `r1` and `r2` are first rounded to the type of `x`. It then computes in float32, and rounds once.

    Args:
      x: [B, S, N, D] with the first three in any order, or [T, N, D], in float16, bfloat16 or float32. D is
        even, and at most 896, or 1024 on the 950.
      r1: the cosines, in any of those types. They are as wide as `x`, and each other size is that of `x`
        or 1. Except on the 950, "interleave" lets only one of those be over 1, and "half" does not broadcast
        along the first of four axes alone.
      r2: the sines, of the same shape.
      rotary_mode: "half" pairs element i with i + D / 2, and "interleave" pairs neighbours. The 950 also has
        "quarter", which is "half" within each half, and "interleave-half", which is `interleave_rope`.
      rotate: a matrix that does the turning. It is not modelled.
      chip: the chip whose limits to follow.

    Returns:
      An array as `x`.

    Raises:
      ValueError, TypeError: if the shapes, the types or the mode are not so.
      NotImplementedError: if `rotate` is given.

    >>> x = np.float16([[[1, 2, 3, 4]]])
    >>> cos, sin = np.zeros_like(x), np.ones_like(x)
    >>> [npu.ops.rotary_mul(x, cos, sin, mode).ravel().tolist() for mode in ("half", "interleave")]
    [[-3.0, -4.0, 1.0, 2.0], [-2.0, 1.0, -4.0, 3.0]]
    """
    refuse_left_out(rotate=rotate)
    on_950 = is_950(chip)
    modes = ["half", "interleave", "quarter", "interleave-half"] if on_950 else ["half", "interleave"]
    check_choice(rotary_mode, "rotary_mode", modes)
    check_type(x, "x", FLOATS)
    check_type(r1, "r1", FLOATS)
    check_type(r2, "r2", FLOATS)
    check_rank(x, "x", 3, 4)
    _check_width(x.shape, "x", rotary_mode, _WIDEST_ON_950 if on_950 else _WIDEST)
    _check_broadcast(x, r1, "r1")
    check_shape(r2, "r2", r1.shape)
    if not on_950:
        _check_910b_broadcast(x, r1, rotary_mode)

    cos = rounded(widened(r1), x.dtype)
    sin = rounded(widened(r2), x.dtype)
    return narrowed(rotated(widened(x), cos, sin, rotary_mode), x.dtype)


@operator
def interleave_rope(x: Array, cos: Array, sin: Array, *, chip: ChipLike = DEFAULT_CHIP) -> Array:
    """Moves the even elements of the last axis before the odd ones, and applies `rotary_mul`'s "half".

    The result stays in that order, as in DeepSeek's models. It computes in float32, and rounds once.

    Args:
      x: [B, N, S, 64], in float16 or bfloat16. The 950 takes whatever its `rotary_mul` does.
      cos: [B, 1, S, 64] or [B, 1, 1, 64], of the same type.
      sin: as `cos`.
      chip: the chip whose limits to follow.

    Returns:
      An array as `x`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.

    >>> x = np.arange(64, dtype=np.float16).reshape(1, 1, 1, 64)
    >>> npu.ops.interleave_rope(x, np.ones_like(x), np.zeros_like(x)).ravel()[30:34].tolist()
    [60.0, 62.0, 1.0, 3.0]
    """
    if is_950(chip):
        check_type(x, "x", FLOATS)
        check_rank(x, "x", 3, 4)
        _check_width(x.shape, "x", "interleave-half", _WIDEST_ON_950)
        _check_broadcast(x, cos, "cos")
    else:
        check_type(x, "x", HALF_FLOATS)
        check_shape(x, "x", ["B", "N", "S", 64])
        batch, _, length, width = x.shape
        check_shape(cos, "cos", [batch, 1, length, width], [batch, 1, 1, width])
    check_type(cos, "cos", (x.dtype,))
    check_type(sin, "sin", (x.dtype,))
    check_shape(sin, "sin", cos.shape)
    return narrowed(rotated(widened(x), widened(cos), widened(sin), "interleave-half"), x.dtype)


@operator
def apply_rotary_pos_emb(
    query: Written,
    key: Written,
    cos: Array,
    sin: Array,
    layout: str = "BSND",
    rotary_mode: str = "half",
    *,
    chip: ChipLike = DEFAULT_CHIP,
) -> tuple[Written, Written]:
    """`rotary_mul` of both `query` and `key`, which torch_npu writes in place.

    The 950 computes in float32 and rounds once, ties to even. Other chips round each product and the sum in
    float16. In bfloat16 they round once, but with ties away from zero.

    Args:
      query: float16, bfloat16 or float32 values, with the axes of `layout`. D is 64 or 128. On the 950 it is
        any even size up to 1024.
      key: as `query`, but for its number of heads.
      cos: as `query`, with one head. On the 950 its B may be 1 too.
      sin: as `cos`.
      layout: "BSND" (which was once called "BSH") or "TND". The 950 also has "SBND" and "BNSD".
      rotary_mode: "half". The 950 also has "interleave" and "quarter", as in `rotary_mul`.
      chip: the chip whose roundings and limits to follow.

    Returns:
      The new (query, key).

    Raises:
      ValueError, TypeError: if the shapes, the types, the layout or the mode are not so.
      NotImplementedError: if `cos` is narrower than `query`, so that only a part would be turned.

    >>> x = np.arange(64, dtype=np.float16).reshape(1, 1, 64)
    >>> query, key = npu.ops.apply_rotary_pos_emb(x, 2 * x, np.zeros_like(x), np.ones_like(x), "TND")
    >>> query[0, 0, :2].tolist(), key[0, 0, :2].tolist()
    ([-32.0, -33.0], [-64.0, -66.0])
    """
    on_950 = is_950(chip)
    if layout == "BSH":
        layout = "BSND"
    check_choice(layout, "layout", ["BSND", "TND", "SBND", "BNSD"] if on_950 else ["BSND", "TND"])
    check_choice(rotary_mode, "rotary_mode", ["half", "interleave", "quarter"] if on_950 else ["half"])
    check_type(query, "query", FLOATS)
    for name, array in {"key": key, "cos": cos, "sin": sin}.items():
        check_type(array, name, (query.dtype,))
    _check_heads(query, key, cos, layout, on_950=on_950)
    _check_width(query.shape, "query", rotary_mode, _WIDEST_ON_950)
    check_shape(sin, "sin", cos.shape)

    wide_cos = widened(cos)
    wide_sin = widened(sin)

    def embedded(x: Array) -> Array:
        if on_950:
            return narrowed(rotated(widened(x), wide_cos, wide_sin, rotary_mode), x.dtype)
        return _rotated_as_on_910b(x, wide_cos, wide_sin)

    # Both are read before either is written, since on the device they may share memory.
    new_query = embedded(query.take())
    new_key = embedded(key.take())
    return query.put((), new_query), key.put((), new_key)


def is_950(chip: ChipLike) -> bool:
    """Whether it is the one chip that has rotary kernels of its own. All others follow the 910B."""
    return parse_chip(chip).name == "950"


def rotated(x: Array, cos: Array, sin: Array, mode: str) -> Array:
    """The embedding of float32 values, unrounded."""
    if mode == "interleave-half":
        x = namespace(x).concatenate([x[..., 0::2], x[..., 1::2]], axis=-1)
        mode = "half"
    return x * cos + _turned(x, mode) * sin


def _turned(x: Array, mode: str) -> Array:
    """Each pair (a, b) of the last axis as (-b, a)."""
    *leading, width = x.shape
    # The axis is cut into groups, and the two halves of a group are paired element by element.
    groups = {"half": 1, "quarter": 2, "interleave": width // 2}[mode]
    distance = {"half": width // 2, "quarter": width // 4, "interleave": 1}[mode]
    pairs = x.reshape(*leading, groups, 2, distance)
    return namespace(x).stack([-pairs[..., 1, :], pairs[..., 0, :]], axis=-2).reshape(x.shape)


def _rotated_as_on_910b(x: Array, cos: Array, sin: Array) -> Array:
    """`apply_rotary_pos_emb` of one array, from `cos` and `sin` in float32."""
    wide = widened(x)
    straight = wide * cos
    turned = _turned(wide, "half") * sin
    if x.dtype == np.float16:
        total = rounded(straight, x.dtype) + rounded(turned, x.dtype)
    elif x.dtype == np.float32:
        total = straight + turned
    else:
        total = _off_ties(straight + turned)
    return narrowed(total, x.dtype)


def _off_ties(x: Array) -> Array:
    """float32 values, of which each that lies midway between two of bfloat16 is moved away from zero."""
    is_tie = (x.view(np.uint32) & 0xFFFF) == 0x8000
    # The factor moves even the smallest tie, and takes none as far as the next bfloat16.
    return namespace(x).where(is_tie, x * np.float32(1 + 2**-15), x)


def _check_width(shape: Shape, name: str, mode: str, widest: int) -> None:
    multiple = 4 if mode == "quarter" else 2
    if shape[-1] % multiple or shape[-1] > widest:
        raise ValueError(
            f"the last size of {name} must be a multiple of {multiple}, up to {widest}; "
            f"got shape {list(shape)}"
        )


def _check_broadcast(x: Array, cos: Array, name: str) -> None:
    is_as_wide = cos.ndim == x.ndim and cos.shape[-1] == x.shape[-1]
    if not is_as_wide or any(size not in (1, full) for size, full in zip(cos.shape, x.shape, strict=True)):
        raise ValueError(
            f"{name} must have the shape of x, {list(x.shape)}, or 1 in place of any size but the last; "
            f"got {list(cos.shape)}"
        )


def _check_910b_broadcast(x: Array, r1: Array, mode: str) -> None:
    """Refuses the ways to broadcast for which the 910B has no kernel."""
    varying = [axis for axis, size in enumerate(r1.shape[:-1]) if size > 1]
    if mode == "interleave" and len(varying) > 1:
        raise ValueError(
            f"with rotary_mode='interleave', r1 may vary along only one axis before its last, "
            f"except on the 950; got shape {list(r1.shape)}"
        )
    if varying == [1, 2] and x.shape[0] > 1:
        raise ValueError(
            f"r1 cannot be broadcast along its first axis alone, except on the 950: "
            f"got shape {list(r1.shape)}; expand it to {list(x.shape)}"
        )


def _check_heads(query: Written, key: Written, cos: Array, layout: str, *, on_950: bool) -> None:
    """Checks the shapes of `apply_rotary_pos_emb`."""
    check_shape(query, "query", layout)
    sizes = dict(zip(layout, query.shape, strict=True))

    def query_shape_but(**changed: int | str) -> list[int | str]:
        return [changed.get(letter, sizes[letter]) for letter in layout]

    if not on_950:
        check_shape(query, "query", [*layout[:-1], 64], [*layout[:-1], 128])
    check_shape(key, "key", query_shape_but(N="N"))
    if cos.ndim == query.ndim and 0 < cos.shape[-1] < sizes["D"]:
        raise NotImplementedError(
            f"a cos that is narrower than query is not modelled: got {cos.shape[-1]} and {sizes['D']}; "
            "pass the part of query and key that is to be turned"
        )
    if on_950:
        check_shape(cos, "cos", query_shape_but(N=1), query_shape_but(N=1, B=1))
    else:
        check_shape(cos, "cos", query_shape_but(N=1))
