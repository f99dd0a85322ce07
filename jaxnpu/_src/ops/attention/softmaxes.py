"""Softmaxes around attention: one over scores that are held whole, and one that merges partial results."""

import numpy as np

from jaxnpu._src.ops.arguments import Array, Arrays
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, check_choice, check_rank, check_shape, check_type
from jaxnpu._src.ops.primitives import namespace, narrowed, rounded, softmax, widened, without_gradient
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, chip_spec, parse_chip

_HIDDEN_SCORE = np.float32(-10000)
# The sizes that the last two axes may have where the legacy operator runs, by op-plugin's manual.
_LEGACY_SIZES = range(32, 4096 + 1, 32)
_LONGEST_ROW_ON_950 = 8192  # ops-nn, vfusion/scaled_masked_softmax_v2
_MOST_PARTS = 16


@operator
def scaled_masked_softmax(
    x: Array, mask: Array, scale: float = 1, fixed_triu_mask: bool = False, *, chip: ChipLike = DEFAULT_CHIP
) -> Array:
    """The softmax of `x * scale` along the last axis, with hidden places set to -10000 first.

    So a row that is wholly hidden is uniform. It computes in float32 and rounds the result. In float16 it
    also rounds `scale` and the product. Those are the steps of the 950's kernel, and are assumed for the
    other chips, whose kernel is not public.

    Args:
      x: float16, bfloat16 or float32 scores, whose last two sizes are multiples of 32 up to 4096. The 950
        takes [B, N, Sq, Skv] with any Skv up to 8192.
      mask: booleans that broadcast to `x`, where True hides. On the 950, [B or 1, N or 1, Sq, Skv].
      scale: the factor on the scores.
      fixed_triu_mask: whether to hide the places above the diagonal, and not those of `mask`. The 950 refuses
        it. torch_npu's manual calls it unfinished, but MindSpeed passes it for causal attention; the rule is
        that of the reference in torch_npu's test.
      chip: the chip whose limits to follow.

    Returns:
      An array as `x`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.

    >>> hidden = np.triu(np.ones((32, 32), bool), 1)
    >>> npu.ops.scaled_masked_softmax(np.zeros((1, 1, 32, 32), np.float16), hidden)[0, 0, :2, :3].tolist()
    [[1.0, 0.0, 0.0], [0.5, 0.5, 0.0]]
    """
    check_type(x, "x", FLOATS)
    check_type(mask, "mask", ("bool",))
    if chip_spec(parse_chip(chip)).legacy:
        _check_legacy_shapes(x, mask)
    else:
        check_choice(fixed_triu_mask, "on the 950, fixed_triu_mask", [False])
        _check_shapes_on_950(x, mask)
    xp = namespace(x)
    if fixed_triu_mask:
        mask = ~xp.tri(*x.shape[-2:], dtype=bool)

    if x.dtype == np.float16:
        scores = rounded(widened(x) * np.float32(np.float16(scale)), x.dtype)
    else:
        scores = widened(x) * np.float32(scale)
    scores = xp.where(xp.broadcast_to(mask, x.shape), _HIDDEN_SCORE, scores)
    return narrowed(softmax(scores), x.dtype)


@operator
def attention_update(lse: Arrays, local_out: Arrays, update_type: int) -> tuple[Array, Array | None]:
    """Merges attention over parts of the keys: `out = sum(exp(lse[i] - total) * local_out[i])`.

    `total` is the logarithm of the sum of `exp(lse[i])`. An `lse` of infinity, which marks a part without
    keys, counts as minus infinity. A row that has only such parts is NaN. It computes in float32, and rounds
    once.

    Args:
      lse: for each of up to 16 parts, the float32 [R] logarithms of its softmax's sums. A row is one token
        of one head.
      local_out: for each part its [R, D] results, in float16, bfloat16 or float32.
      update_type: 1 to get `total` too, and else 0.

    Returns:
      (out, total). `out` is as one of `local_out`. `total` is float32 [R], or None with `update_type=0`.

    Raises:
      ValueError, TypeError: if the shapes, the types or the number of parts are not so.

    >>> lse = [np.float32([0, 0]), np.float32([0, np.inf])]
    >>> out, _ = npu.ops.attention_update(lse, [np.ones((2, 8), np.float16), np.zeros((2, 8), np.float16)], 0)
    >>> out[:, 0].tolist()
    [0.5, 1.0]
    """
    check_choice(update_type, "update_type", [0, 1])
    if not 1 <= len(lse) == len(local_out) <= _MOST_PARTS:
        raise ValueError(
            f"lse and local_out must list the same 1 to {_MOST_PARTS} parts, "
            f"got {len(lse)} and {len(local_out)}"
        )
    first = local_out[0]
    check_type(first, "local_out[0]", FLOATS)
    check_shape(first, "local_out[0]", ["R", "D"])
    for part, (own_lse, own_out) in enumerate(zip(lse, local_out, strict=True)):
        check_type(own_lse, f"lse[{part}]", ("float32",))
        check_shape(own_lse, f"lse[{part}]", first.shape[:1])
        check_type(own_out, f"local_out[{part}]", (first.dtype,))
        check_shape(own_out, f"local_out[{part}]", first.shape)

    xp = namespace(first)
    logarithms = xp.stack(lse)
    logarithms = xp.where(logarithms == np.inf, -np.inf, logarithms)
    largest = without_gradient(logarithms.max(axis=0, keepdims=True))
    total = largest + xp.log(xp.exp(logarithms - largest).sum(axis=0, keepdims=True))
    weights = xp.exp(logarithms - total)
    out = (weights[:, :, None] * widened(xp.stack(local_out))).sum(axis=0)
    return narrowed(out, first.dtype), total[0] if update_type else None


def _check_legacy_shapes(x: Array, mask: Array) -> None:
    check_rank(x, "x", 2)
    if any(size not in _LEGACY_SIZES for size in x.shape[-2:]):
        raise ValueError(f"x's last two sizes must be multiples of 32 from 32 to 4096, got {list(x.shape)}")
    sizes = zip(reversed(mask.shape), reversed(x.shape), strict=False)
    if mask.ndim > x.ndim or any(own not in (1, wanted) for own, wanted in sizes):
        raise ValueError(f"mask must broadcast to x's shape {list(x.shape)}, got {list(mask.shape)}")


def _check_shapes_on_950(x: Array, mask: Array) -> None:
    check_shape(x, "x", ["B", "N", "Sq", "Skv"])
    batch, heads, queries, keys = x.shape
    if not 0 < keys <= _LONGEST_ROW_ON_950:
        raise ValueError(f"x's last size must be from 1 to {_LONGEST_ROW_ON_950}, got {list(x.shape)}")
    check_shape(mask, "mask", *([b, n, queries, keys] for b in (batch, 1) for n in (heads, 1)))
