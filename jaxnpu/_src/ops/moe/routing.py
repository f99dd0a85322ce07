"""Sorts tokens by expert for a grouped product, and counts them. `sorting.py` says what a pair is."""

from collections.abc import Sequence

import numpy as np

from jaxnpu._src.ops.arguments import Array, DType
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, check_choice, check_shape, check_type
from jaxnpu._src.ops.codes import INT8, range_of, to_codes
from jaxnpu._src.ops.maxima import largest_magnitude
from jaxnpu._src.ops.moe.sorting import repeated_rows, sorted_by_expert
from jaxnpu._src.ops.primitives import divided, namespace, unwritten_unless, widened

_UNQUANTISED, _DYNAMIC = -1, 1  # the values of `quant_mode`
_OTHER_QUANT_MODES = (0, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15, 16, 17)
_CUMULATIVE, _PLAIN, _LISTED = 0, 1, 2  # the values of `expert_tokens_num_type`
_ROW_OF_PAIR, _PAIR_OF_ROW = 0, 1  # the values of `row_idx_type`
_AFTER_EVERY_EXPERT = np.int32(np.iinfo(np.int32).max)


@operator
def moe_init_routing_v2(
    x: Array,
    expert_idx: Array,
    *,
    scale: Array | None = None,
    offset: Array | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] = (),
    row_idx_type: int = 0,
    x_dtype: DType | None = None,
) -> tuple[Array, Array, Array, Array]:
    """A copy of each token for each of its experts, sorted by expert and then by token, and their counts.

    Copies for experts outside `active_expert_range` go last, and their rows are unwritten. Nothing is rounded
    unless `quant_mode` is 1. Then each row is multiplied by its expert's `scale` in float32, and becomes
    `round(row / s)` in int8, where `s = max(abs(row)) / 127`. Ties go away from zero, as in the 910B's
    general kernel. So a few codes and scales differ from those of `dynamic_quant`.

    Args:
      x: [T, H] tokens, in float16, bfloat16 or float32, or in int8 if they are not to be quantised.
      expert_idx: int32 [T, k], the experts of each token.
      scale: float32. With `quant_mode=-1` it is [T], and goes along with the tokens. With 1 it is
        [active experts, H] or [1, H].
      offset: belongs to `quant_mode=0`, so it must be None.
      active_num: if positive, the most rows to give. The map and the counts still cover all.
      expert_capacity: belongs to `drop_pad_mode=1`, so the card does not read it.
      expert_num: how many experts there are. The card refuses its own default.
      drop_pad_mode: only 0 is modelled.
      expert_tokens_num_type: 0 gives the cumulative count of each active expert, and 1 its plain count. 2
        gives [expert_num, 2]: the number and count of each active expert that has tokens, then zeros up to
        one row more than there are active experts.
      expert_tokens_num_flag: whether to write the counts.
      quant_mode: -1 or 1. The others are not modelled.
      active_expert_range: the first active expert, and the one after the last. By default all are active.
      row_idx_type: with 0, `map[t * k + j]` is the row of the j-th copy of token t, or -1 if its expert is
        not active. With 1, `map[row]` is that `t * k + j`; the card promises that only for active experts.
      x_dtype: another type to read the bytes of `x` as, which is not modelled.

    Returns:
      (rows, map, counts, scales). `rows` is [T * k, H], or as long as `active_num`. `map` is int32 [T * k].
      `counts` is int32, where the card's is int64. `scales` is float32, with the `s` or the `scale` of each
      row, and unwritten if there is neither.

    Raises:
      ValueError, TypeError: if the shapes, the types or the range are not so.
      NotImplementedError: for `drop_pad_mode`, another `quant_mode`, `x_dtype`, or float8 tokens.

    >>> rows, places, counts, _ = npu.ops.moe_init_routing_v2(
    ...     np.float16([[10], [20]]), [[2, 1], [0, 1]], expert_num=3, active_expert_range=[1, 3],
    ...     expert_tokens_num_flag=True,
    ... )
    >>> rows.tolist(), places.tolist(), counts.tolist()
    ([[10.0], [20.0], [10.0], [nan]], [2, 0, -1, 1], [2, 3])
    """
    check_choice(drop_pad_mode, "drop_pad_mode", (0,), left_out=(1,))
    check_choice(quant_mode, "quant_mode", (_UNQUANTISED, _DYNAMIC), left_out=_OTHER_QUANT_MODES)
    check_choice(expert_tokens_num_type, "expert_tokens_num_type", (_CUMULATIVE, _PLAIN, _LISTED))
    check_choice(row_idx_type, "row_idx_type", (_ROW_OF_PAIR, _PAIR_OF_ROW))
    if active_num < -1:
        raise ValueError(f"active_num must be a count of rows, or 0 or -1 for all; got {active_num}")
    if offset is not None:
        raise ValueError(f"offset belongs to quant_mode=0; leave it out with quant_mode={quant_mode}")
    active = _active_experts(active_expert_range, expert_num)
    _check_tokens(x, x_dtype, quant_mode)
    check_type(expert_idx, "expert_idx", ("int32",))
    check_shape(expert_idx, "expert_idx", [len(x), "k"])
    if len(x) == 0:
        # torch_npu then runs no kernel: it never looks at the scale, and it zeroes the counts.
        scale = None
    _check_scale(scale, x, active, quant_mode)
    xp = namespace(x)

    experts = expert_idx.reshape(expert_idx.size)
    keys = xp.where(experts < active.start, _AFTER_EVERY_EXPERT, experts)
    order = sorted_by_expert(keys)
    expert_of_row = keys[order.pair_of_row]
    if row_idx_type == _PAIR_OF_ROW:
        places = order.pair_of_row
    else:
        places = xp.where(keys < active.stop, order.row_of_pair, np.int32(-1))

    counts = _counts(expert_of_row, active, expert_num, expert_tokens_num_type)
    if len(x) == 0:
        counts = xp.zeros_like(counts)
    else:
        counts = unwritten_unless(np.bool_(expert_tokens_num_flag), counts)

    kept = slice(active_num if active_num > 0 else None)
    token_of_row = order.pair_of_row[kept] // expert_idx.shape[1]
    is_active = expert_of_row[kept] < active.stop
    rows = repeated_rows(x, token_of_row)
    if quant_mode == _DYNAMIC:
        rows, scales = _quantised(rows, scale, expert_of_row[kept] - active.start)
    elif scale is None:
        scales = xp.full(len(rows), np.nan, np.float32)
    else:
        scales = scale[token_of_row]
    return unwritten_unless(is_active[:, None], rows), places, counts, unwritten_unless(is_active, scales)


def _active_experts(active_expert_range: Sequence[int], expert_num: int) -> range:
    if expert_num < 1:
        raise ValueError(f"expert_num must say how many experts there are, got {expert_num}")
    if len(active_expert_range) == 0:
        return range(expert_num)
    if (
        len(active_expert_range) != 2
        or not 0 <= active_expert_range[0] < active_expert_range[1] <= expert_num
    ):
        raise ValueError(
            f"active_expert_range must be [start, end] with 0 <= start < end <= expert_num={expert_num}, "
            f"got {list(active_expert_range)}"
        )
    return range(*active_expert_range)


def _check_tokens(x: Array, x_dtype: np.dtype | None, quant_mode: int) -> None:
    if x_dtype is not None and x_dtype != x.dtype:
        raise NotImplementedError(f"x_dtype={x_dtype} is not modelled; leave it out")
    if x.dtype.itemsize == 1 and x.dtype.name.startswith("float"):
        raise NotImplementedError(f"x in {x.dtype} is not modelled; float16, bfloat16, float32 and int8 are")
    check_type(x, "x", FLOATS if quant_mode == _DYNAMIC else (*FLOATS, "int8"))
    check_shape(x, "x", ["T", "H"])


def _check_scale(scale: Array | None, x: Array, active: range, quant_mode: int) -> None:
    if scale is None:
        return
    check_type(scale, "scale", ("float32",))
    tokens, width = x.shape
    if quant_mode == _DYNAMIC:
        check_shape(scale, "scale", [len(active), width], [1, width])
    else:
        check_shape(scale, "scale", [tokens])


def _counts(expert_of_row: Array, active: range, expert_num: int, expert_tokens_num_type: int) -> Array:
    """The counts of the active experts among the sorted rows, in the form that is asked for."""
    xp = namespace(expert_of_row)
    experts = xp.arange(active.start, active.stop, dtype=np.int32)
    ends = xp.searchsorted(expert_of_row, experts, side="right").astype(np.int32)
    if expert_tokens_num_type == _CUMULATIVE:
        return ends
    counts = xp.diff(ends, prepend=np.int32(0))
    if expert_tokens_num_type == _PLAIN:
        return counts

    is_idle = counts == 0
    listed = xp.where(is_idle[:, None], np.int32(0), xp.stack([experts, counts], axis=1))
    listed = listed[xp.argsort(is_idle, stable=True)]
    listed = xp.pad(listed, [(0, expert_num - len(active)), (0, 0)])
    # One more row of zeros ends the list even when every active expert has tokens.
    return unwritten_unless(xp.arange(expert_num)[:, None] <= len(active), listed)


def _quantised(rows: Array, scale: Array | None, active_expert_of_row: Array) -> tuple[Array, Array]:
    """int8 [rows, H] and its float32 scales. `active_expert_of_row` counts from the first active expert."""
    xp = namespace(rows)
    wide = widened(rows)
    if scale is not None:
        # The minimum keeps inactive experts in range, and gives every row the one scale of [1, H].
        wide = wide * scale[xp.minimum(active_expert_of_row, len(scale) - 1)]
    # These are not the steps of `dynamic_quant`, whose scale is `max * (1 / 127)` and whose ties go to even.
    _, limit = range_of(INT8)
    scales = divided(largest_magnitude(wide, (-1,)), limit)
    scaled = divided(wide, scales)
    whole = xp.trunc(scaled)
    nearest = whole + xp.trunc(2 * (scaled - whole))  # with ties away from zero
    return to_codes(nearest, INT8), scales[:, 0]
