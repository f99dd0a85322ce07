"""Many products in one call, as a mixture of experts needs (ops-transformer, gmm/grouped_matmul)."""

import itertools
from collections.abc import Sequence

import numpy as np

from jaxnpu._src.ops.arguments import Array, Arrays, DType
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import check_choice, check_rank, check_shape, check_type, known, refuse_left_out
from jaxnpu._src.ops.matmuls import groups
from jaxnpu._src.ops.matmuls.grouped_checks import (
    Call,
    Mode,
    Parameters,
    check_parameter_types,
    checked_decoder,
    is_on_950,
    mode_of,
)
from jaxnpu._src.ops.matmuls.operands import (
    MX_BLOCK,
    MX_PAIR,
    as_declared,
    element_of,
    from_mx,
    mx_scale_shape,
    unpacked,
)
from jaxnpu._src.ops.matmuls.scales import Scales, cut, from_words, is_words, scaled
from jaxnpu._src.ops.matmuls.sums import product
from jaxnpu._src.ops.primitives import namespace, narrowed, unwritten_unless, widened
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip

# The values of `group_type`.
PAIRS = -1
BY_ROWS = 0
BY_TERMS = 2
JOINING = (2, 3)  # the values of `split_item` that ask for one result
_MOST_AXES = 6


@operator
def grouped_matmul(
    x: Arrays,
    weight: Arrays,
    *,
    bias: Arrays | None = None,
    scale: Arrays | None = None,
    offset: Arrays | None = None,
    antiquant_scale: Arrays | None = None,
    antiquant_offset: Arrays | None = None,
    per_token_scale: Arrays | None = None,
    group_list: Array | None = None,
    activation_input: Arrays | None = None,
    activation_quant_scale: Arrays | None = None,
    activation_quant_offset: Arrays | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: DType | None = None,
    x_dtype: DType | None = None,
    weight_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    per_token_scale_dtype: DType | None = None,
    chip: ChipLike = DEFAULT_CHIP,
) -> Arrays:
    """`x[g] @ weight[g] + bias[g]` for each of G groups. Operands come in lists, and so does the result.

    | `group_type` | `split_item` | `x` | `weight` | Result |
    |---|---|---|---|---|
    | 0 | 2 or 3 | one [M, K], cut into rows | one [G, K, N], or G of [K, N] | one [M, N] |
    | 0 | 2 or 3 | G of [M, K] | G of [K, N] | one, with all their rows |
    | -1 | 0 or 1 | G of [..., M, K] | G of [K, N] | G of [..., M, N] |
    | 2 | 2 or 3 | one [M, K], cut into columns | one [K, N], cut into rows | one [G, M, N] |
    | 2 | 0 or 1 | one [M, K] | G of [K, N], which cut it | G of [M, N] |

    Floats are summed in float32 with their bias, and rounded once. int8, float8 and MX operands are scaled in
    the order of `quant_matmul`, and floats by a quantised weight round as in `weight_quant_batchmatmul`. A
    float32 scale keeps all its bits, unless it is a weight's only one, with no other scale or floating bias.

    Groups may be empty. Rows after the last group are unwritten: NaN, or the largest integer. In JAX the cost
    follows the rows even if `group_list` is traced, and a call that cuts by it has `grad` but no `jvp`.

    Args:
      x: float16, bfloat16, float32, int8, a float8 type or float4_e2m1fn. `group_type=2` takes floats or MX.
      weight: of the same type; or, for float16 and bfloat16, int8, float8, or int4 (which int32 packs).
      bias: [N] for each weight, so [G, N] for a stack. For floats it has their type, but bfloat16 takes
        float32; the 950 takes either. For int8 it is int32 or floating, and for MX float32.
      scale: [N] for each weight: int64 words for an int8 result, or float32 or bfloat16 as in `quant_matmul`.
        The 950 also takes [G] or [G, 1]. For MX it is [G, ceil(K / 64), N, 2]; or, with `group_type=2`,
        [K // 64 + G, N, 2], as `grouped_dynamic_mx_quant` gives it.
      antiquant_scale, antiquant_offset: [N] for each quantised weight, in the type of `x`. int4 also takes
        [P, N], for P equal parts of K.
      per_token_scale: one float32 [M], for one `x`. For MX it is [M, ceil(K / 64), 2]; or, with
        `group_type=2`, [M, K // 64 + G, 2].
      group_list: G integers that say where to cut. They may be traced.
      offset, activation_input, activation_quant_scale, activation_quant_offset: must be None.
      split_item, group_type: as in the table. `group_type` is required.
      group_list_type: 0 if `group_list` holds cumulative ends, and 1 if it holds counts.
      act_type: only 0, for no activation.
      tuning_config: a hint for the card's speed, which changes nothing here.
      output_dtype: by default the type of `x`, which floats must keep. int8 may also give float16, bfloat16
        or, with no need of a scale, int32. float8 and MX give float16, bfloat16 or float32.
      x_dtype, weight_dtype: the type that an operand's bytes hold, such as float4_e2m1fn_x2 for uint8.
      scale_dtype, per_token_scale_dtype: float8_e8m0fnu, for MX scales that are given as bytes.
      chip: the chip whose roundings and biases to follow.

    Returns:
      A list, as in the table.

    Raises:
      ValueError, TypeError: if the shapes, the types, the options or a known `group_list` are not so.
      NotImplementedError: for `group_list_type=2`, an activation, `offset`, a 4-bit weight by int8, int4 or
        float8, hifloat8, and float8 with scales for blocks, for whole groups of `x`, or with `group_type=2`.

    >>> x, weight = np.ones((4, 1), "f2"), np.float16([[[2]], [[3]], [[5]]])
    >>> (y,) = npu.ops.grouped_matmul([x], [weight], group_list=[1, 1, 3], split_item=2, group_type=0)
    >>> y.ravel().tolist()
    [2.0, 5.0, 5.0, nan]
    """
    refuse_left_out(
        offset=offset or None,
        activation_input=activation_input or None,
        activation_quant_scale=activation_quant_scale or None,
        activation_quant_offset=activation_quant_offset or None,
    )
    check_choice(act_type or 0, "act_type", (0,), left_out=(1, 2, 4, 5))
    check_choice(group_list_type or 0, "group_list_type", (0, 1), left_out=(2,))
    check_choice(split_item or 0, "split_item", (0, 1, *JOINING))
    check_choice(group_type, "group_type", (PAIRS, BY_ROWS, BY_TERMS))
    is_joined = split_item in JOINING
    is_cumulative = not group_list_type
    _check_lists(x, weight, group_list, group_type, is_joined=is_joined)

    scale = [as_declared(each, "scale", scale_dtype) for each in scale or ()]
    parameters = _for_each_weight(
        weight, bias=bias, scale=scale, antiquant_scale=antiquant_scale, antiquant_offset=antiquant_offset
    )
    token_scale = None
    if per_token_scale:
        if len(per_token_scale) > 1 or len(x) > 1 or not is_joined:
            raise ValueError("per_token_scale must be a list of one array, for one x and split_item 2 or 3")
        token_scale = as_declared(per_token_scale[0], "per_token_scale", per_token_scale_dtype)

    x_element = element_of(x[0], "x", x_dtype)
    weight_element = element_of(weight[0], "weight", weight_dtype)
    mode = mode_of(x_element, weight_element, parameters[0].scale)
    result = x[0].dtype if output_dtype is None else output_dtype
    call = Call(mode, x_element, weight_element, result, parse_chip(chip).name)
    for each in parameters:
        check_parameter_types(call, each, token_scale)

    if group_type == BY_TERMS:
        _check_by_terms(call, x[0], parameters)
        if not is_joined:
            return _by_terms_of_weights(call, x[0], weight, group_list, is_cumulative=is_cumulative)
        return [_by_terms(call, x[0], parameters[0], token_scale, group_list, is_cumulative=is_cumulative)]
    if group_type == BY_ROWS and len(x) == 1:
        return [_by_rows(call, x[0], parameters, token_scale, group_list, is_cumulative=is_cumulative)]

    results = [_one_product(call, *pair) for pair in zip(x, parameters, strict=True)]
    if group_type == PAIRS:
        return results
    for at, each in enumerate(results):
        check_shape(each, f"to be joined, x[{at}] @ weight[{at}]", ["M", results[0].shape[-1]])
    check_sizes(group_list, [len(each) for each in x], "the rows of each x", is_cumulative=is_cumulative)
    return [namespace(*results).concatenate(results)]


def _check_lists(
    x: Arrays, weight: Arrays, group_list: Array | None, group_type: int | None, *, is_joined: bool
) -> None:
    """Refuses numbers of operands and results that the `group_type` does not have."""
    for name, arrays in (("x", x), ("weight", weight)):
        if not arrays:
            raise ValueError(f"{name} must hold at least one array")
        for at, each in enumerate(arrays):
            check_type(each, f"{name}[{at}]", (arrays[0].dtype,))

    if group_type == PAIRS and (is_joined or group_list is not None):
        raise ValueError("group_type=-1 pairs the lists, so it takes split_item 0 or 1, and no group_list")
    if group_type == BY_ROWS and not is_joined:
        raise ValueError("group_type=0 gives one result, so split_item must be 2 or 3")
    if group_type == BY_TERMS and (len(x) > 1 or (is_joined and len(weight) > 1)):
        raise ValueError("group_type=2 takes one x, and with split_item 2 or 3 one weight")
    if (group_type == PAIRS or len(x) > 1) and len(x) != len(weight):
        raise ValueError(f"x and weight must be equally long lists, got {len(x)} and {len(weight)} arrays")
    if is_joined and len(x) == 1 and group_list is None:
        raise ValueError("group_list is required, to cut x into groups")


def _for_each_weight(weight: Arrays, **lists: Arrays | None) -> list[Parameters]:
    """An empty list stands for None."""
    for name, arrays in lists.items():
        if arrays and len(arrays) != len(weight):
            raise ValueError(f"{name} must be as long a list as weight, {len(weight)}; got {len(arrays)}")
    return [
        Parameters(each, **{name: arrays[at] if arrays else None for name, arrays in lists.items()})
        for at, each in enumerate(weight)
    ]


def check_sizes(group_list: Array | None, sizes: list[int], meaning: str, *, is_cumulative: bool) -> None:
    """Refuses a `group_list` that contradicts the sizes of operands that are cut already."""
    if group_list is None:
        return
    check_shape(group_list, "group_list", [len(sizes)])
    expected = list(itertools.accumulate(sizes)) if is_cumulative else sizes
    values = known(group_list)
    if values is not None and values.tolist() != expected:
        raise ValueError(f"group_list must agree with {meaning}, and so be {expected}; got {values.tolist()}")


def _stored_weight(call: Call, parameters: Parameters) -> groups.StoredWeight:
    if call.mode is Mode.MX:
        return groups.StoredWeight(parameters.weight, parameters.scale)
    return groups.StoredWeight(parameters.weight, parameters.antiquant_scale, parameters.antiquant_offset)


def _column_scales(call: Call, parameters: Parameters) -> Scales:
    scales = Scales().with_bias(parameters.bias)
    if parameters.scale is None or call.mode is Mode.MX:
        return scales
    if not is_words(parameters.scale):
        return scales._replace(columns=parameters.scale)
    factors, offsets = from_words(parameters.scale)
    return scales._replace(columns=factors, offset=offsets if call.result == np.int8 else None)


def _one_product(call: Call, x: Array, parameters: Parameters) -> Array:
    check_rank(x, "each x", 2, _MOST_AXES)
    left = unpacked(x, call.x, axis=-1)
    decoder = checked_decoder(call, parameters, left.shape[-1], groups=())
    sums = product(left, decoder.matrix(_stored_weight(call, parameters)))
    return scaled(sums, _column_scales(call, parameters), call.result)


def _by_rows(
    call: Call,
    x: Array,
    parameters: list[Parameters],
    token_scale: Array | None,
    group_list: Array,
    *,
    is_cumulative: bool,
) -> Array:
    """[M, N] from x [M, K], and the parameters of all groups or of each."""
    check_rank(x, "x", 2, 2)
    left = unpacked(x, call.x, axis=-1)
    rows, terms = left.shape
    ends = groups.group_ends(group_list, rows, "M", is_cumulative=is_cumulative)
    if len(parameters) == 1:
        stacked = parameters[0]
        decoder = checked_decoder(call, stacked, terms, groups=(len(ends),))
    else:
        check_shape(group_list, "group_list", [len(parameters)])
        decoder = checked_decoder(call, parameters[0], terms, groups=())
        stacked = _stacked(parameters)

    xp = namespace(x)
    is_written = (xp.arange(rows) < ends[-1])[:, None]
    by_group = _column_scales(call, stacked)
    row_scale = None
    if call.mode is Mode.MX:
        check_shape(token_scale, "per_token_scale", mx_scale_shape(left.shape, axis=-1))
        left = from_mx(left, token_scale, axis=-1)
    elif token_scale is not None:
        _check_row_scale(call, token_scale, rows, len(ends))
        # The scale of a row in no group may be NaN, which would reach the gradient of the others.
        row_scale = xp.where(is_written, token_scale[:, None], np.float32(0))
    elif is_on_950(call) and _has_single_scales(by_group, len(ends)):
        # The 950 applies these inside the cube unit, which reads only ten fraction bits.
        by_group = by_group._replace(columns=cut(by_group.columns))

    owners = groups.owners(ends, rows)

    def for_each_row(values: Array | None) -> Array | None:
        if values is None:
            return None
        matrix = values[:, None] if values.ndim == 1 else values
        return xp.asarray(matrix)[owners]

    scales = Scales(*map(for_each_row, by_group))._replace(rows=row_scale)
    sums = groups.product_by_rows(left, _stored_weight(call, stacked), decoder, ends)
    return unwritten_unless(is_written, scaled(sums, scales, call.result))


def _stacked(parameters: list[Parameters]) -> Parameters:
    """The parameters of all groups along a first axis. The weights, which are large, stay in a list."""
    lists = dict(zip(Parameters._fields, map(list, zip(*parameters, strict=True)), strict=True))
    stacked: dict[str, Array] = {}
    for name, arrays in lists.items():
        if arrays[0] is None:
            stacked[name] = None
            continue
        for at, each in enumerate(arrays):
            check_type(each, f"{name}[{at}]", (arrays[0].dtype,))
            check_shape(each, f"{name}[{at}]", arrays[0].shape)
        stacked[name] = arrays if name == "weight" else namespace(*arrays).stack(arrays)
    return Parameters(**stacked)


def _has_single_scales(scales: Scales, group_count: int) -> bool:
    """Whether each group has one float32 scale for all its columns, and no floating bias."""
    if scales.columns is None or scales.bias is not None:
        return False
    return scales.columns.dtype == np.float32 and scales.columns.size == group_count


def _check_row_scale(call: Call, token_scale: Array, rows: int, group_count: int) -> None:
    is_for_groups_or_blocks = token_scale.ndim == 2 or token_scale.shape == (group_count,) != (rows,)
    if call.mode is Mode.FLOAT8 and is_for_groups_or_blocks:
        raise NotImplementedError(f"per_token_scale for groups or blocks is not modelled; [{rows}] is")
    check_shape(token_scale, "per_token_scale", [rows])


def _check_by_terms(call: Call, x: Array, parameters: list[Parameters]) -> None:
    if call.mode is Mode.FLOAT8:
        raise NotImplementedError("group_type=2 is modelled for float8 only with MX scales")
    if call.mode is Mode.MX and call.x.dtype.name.startswith("float4"):
        raise NotImplementedError("group_type=2 is not modelled for float4")
    if call.mode not in (Mode.FLOATS, Mode.MX):
        raise TypeError(f"group_type=2 takes floats or MX operands, not {call.mode.value}")
    if parameters[0].bias is not None:
        raise ValueError("group_type=2 takes no bias")
    check_rank(x, "x", 2, 2)
    for each in parameters:
        check_rank(each.weight, "with group_type=2, weight", 2, 2)


def _by_terms(
    call: Call,
    x: Array,
    parameters: Parameters,
    token_scale: Array,
    group_list: Array,
    *,
    is_cumulative: bool,
) -> Array:
    """[G, M, N] from x [M, K] and a weight [K, N]. An empty group gives zeros."""
    rows, terms = x.shape
    check_shape(parameters.weight, "weight", [terms, "N"])
    ends = groups.group_ends(group_list, terms, "K", is_cumulative=is_cumulative)
    left = unpacked(x, call.x, axis=-1).T
    right = unpacked(parameters.weight, call.weight, axis=-1)
    if call.mode is Mode.MX:
        pairs = terms // MX_PAIR + len(ends)
        check_shape(token_scale, "per_token_scale", [rows, pairs, 2])
        check_shape(parameters.scale, "scale", [pairs, right.shape[1], 2])
        left = _from_grouped_mx(left, token_scale.transpose(1, 0, 2), ends)
        right = _from_grouped_mx(right, parameters.scale, ends)
    return narrowed(groups.product_by_terms(left, right, ends), call.result)


def _from_grouped_mx(values: Array, scales: Array, ends: Array) -> Array:
    """float32 [K, N] from MX values whose blocks begin anew with each group of rows.

    The scales are [K // 64 + G, N, 2], and those of group g begin at `start // 64 + g`.
    """
    owners = groups.owners(ends, len(values))
    starts = groups.group_starts(ends)[owners]
    places = namespace(ends).arange(len(values)) - starts  # of each row in its group
    pairs = starts // MX_PAIR + owners + places // MX_PAIR
    return widened(values) * widened(scales)[pairs, :, places // MX_BLOCK % 2]


def _by_terms_of_weights(
    call: Call, x: Array, weight: Arrays, group_list: Array | None, *, is_cumulative: bool
) -> Arrays:
    """Each weight [K, N] takes the next K columns of x."""
    sizes = [len(each) for each in weight]
    if sum(sizes) > x.shape[1]:
        raise ValueError(f"the weights have {sum(sizes)} rows in all, but x has K = {x.shape[1]}")
    check_sizes(group_list, sizes, "the rows of each weight", is_cumulative=is_cumulative)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    parts = [x[:, start:end] for start, end in bounds]
    return [narrowed(product(*pair), call.result) for pair in zip(parts, weight, strict=True)]
