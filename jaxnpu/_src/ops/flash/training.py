"""The arguments that `fusion_attention` and its gradient share, and the statistics that pass between them.

The checks are those of op-plugin's FlashAttentionKernelNpuOpApi.cpp, and of ops-transformer's
attention/flash_attention_score/op_host/.
"""

from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.ops.checks import FLOATS, check_choice, check_shape, check_type, known
from jaxnpu._src.ops.flash import masks, sequences
from jaxnpu._src.ops.flash.layouts import (
    Operand,
    Sizes,
    as_operand,
    check_groups,
    on_host_if_known,
    operand_with,
)
from jaxnpu._src.ops.flash.masks import Hiding, Reach
from jaxnpu._src.ops.flash.problem import LOWEST, Attended, Dropout, Inputs, Rules, Sequences
from jaxnpu._src.ops.primitives import namespace, unwritten_unless

_LAYOUTS = ("BSH", "SBH", "BSND", "BNSD", "TND")
_COMPRESSED_PSE_ROWS = 1024
_REPEATS = 8  # of each statistic, to fill a block of 32 bytes


class Ends(NamedTuple):
    """The arguments `actual_seq_qlen` and `actual_seq_kvlen`."""

    queries: AnyArray | None
    keys: AnyArray | None


class Sparsity(NamedTuple):
    """The arguments that hide keys."""

    mask: AnyArray | None
    mode: int
    reach: Reach
    prefix: AnyArray | None


def inputs_of(
    query: AnyArray,
    key: AnyArray,
    value: AnyArray,
    heads: int,
    input_layout: str,
    pse: AnyArray | None,
    sink: AnyArray | None,
) -> Inputs:
    layout = input_layout.upper()
    check_choice(layout, "input_layout", _LAYOUTS)
    if heads < 1:
        raise ValueError(f"head_num must be positive, got {heads}")
    check_type(query, "query", FLOATS)
    check_type(key, "key", (query.dtype,))
    check_type(value, "value", (query.dtype,))
    queries = as_operand(query, "query", layout, heads)
    key_heads = _key_heads(key, queries)
    check_groups(heads, key_heads)

    values = as_operand(value, "value", layout, key_heads)
    keys = operand_with(key, "key", layout, values.sizes._replace(width=queries.sizes.width))
    if values.sizes.batch != queries.sizes.batch:
        raise ValueError(f"query has a batch of {queries.sizes.batch}, but key one of {values.sizes.batch}")
    if values.sizes.width > keys.sizes.width:
        raise ValueError(
            f"value's heads may be at most {keys.sizes.width} wide, as key's; got {values.sizes.width}"
        )
    if pse is not None:
        _check_pse(pse, queries, keys)
    if sink is not None:
        check_type(sink, "sink", ("float32",))
        check_shape(sink, "sink", [heads])
    return Inputs((queries,), (keys,), values, pse, sink)


def rules_of(inputs: Inputs, scale: float, ends: Ends, sparsity: Sparsity, dropout: Dropout | None) -> Rules:
    (query,) = inputs.query
    key_sizes = inputs.value.sizes
    if query.layout == "TND":
        queries = sequences.end_to_end(
            ends.queries, "actual_seq_qlen", query.sizes.length, may_be_padded=True
        )
        keys = sequences.end_to_end(ends.keys, "actual_seq_kvlen", key_sizes.length, may_be_padded=True)
        if len(queries.lengths) != len(keys.lengths):
            raise ValueError(
                "actual_seq_qlen and actual_seq_kvlen must list as many sequences, "
                f"got {len(queries.lengths)} and {len(keys.lengths)}"
            )
    else:
        if all(each is not None and len(each) for each in ends):
            raise ValueError(
                f"actual_seq_qlen and actual_seq_kvlen are for the layout TND, not {query.layout}"
            )
        queries = sequences.in_rows(None, "actual_seq_qlen", query.sizes)
        keys = sequences.in_rows(None, "actual_seq_kvlen", key_sizes)
    band, mask = _hiding(sparsity, inputs, queries, keys)
    return Rules(queries, keys, np.float32(scale), band, query.layout, mask, dropout)


def count_weights(inputs: Inputs, ends: Ends) -> int | AnyArray:
    """The size of the dropout mask, as torch_npu counts it. It is an int, unless the ends are traced.

    Zeros that pad the ends make two negative lengths, whose product it counts too.
    """
    (query,) = inputs.query
    sizes = query.sizes
    if query.layout != "TND":
        return sizes.batch * sizes.heads * sizes.length * inputs.value.sizes.length
    query_ends = known(ends.queries)
    key_ends = known(ends.keys)
    if query_ends is None or key_ends is None:
        xp = namespace(*ends)
        return sizes.heads * (xp.diff(ends.queries, prepend=0) * xp.diff(ends.keys, prepend=0)).sum()
    return sizes.heads * int((np.diff(query_ends, prepend=0) * np.diff(key_ends, prepend=0)).sum())


def check_mask_size(bits: int, name: str, inputs: Inputs, rules: Rules) -> None:
    """Refuses a dropout mask of this many bits, if that is known to be too few."""
    query_lengths = known(rules.queries.lengths)
    key_lengths = known(rules.keys.lengths)
    if query_lengths is None or key_lengths is None:
        return
    weights = inputs.query[0].sizes.heads * int((query_lengths.astype(np.int64) * key_lengths).sum())
    if bits < weights:
        raise ValueError(f"{name} makes a dropout mask of {bits} bits, but there are {weights} weights")


def check_softmax_layout(softmax_layout: str, layout: str) -> None:
    check_choice(softmax_layout, "softmax_layout", ("", "TND"))
    if softmax_layout and layout != "TND":
        raise ValueError(f"softmax_layout='TND' is for the input_layout TND, not {layout}")


def statistics(attended: Attended, rules: Rules, softmax_layout: str) -> tuple[AnyArray, AnyArray]:
    """Each row's largest score and total, as the card writes them."""
    largest = attended.largest.values
    total = attended.total.values
    xp = namespace(total)
    # The kernel marks a row that is wholly hidden with float32's two extremes.
    total = xp.where((total == 0) & (largest == LOWEST), -LOWEST, total)
    results = [largest, total]
    if attended.total.layout == "TND":
        sizes = attended.total.sizes
        blocks = _blocks_of(rules.queries, sizes)
        # It writes zeros for a sequence without keys.
        key_lengths = xp.append(rules.keys.lengths, 0)[blocks.sequence]
        results = [xp.where(key_lengths[:, None, None] > 0, each, 0) for each in results]
        if not softmax_layout:
            results = [each.reshape(-1)[blocks.token_order(sizes.heads)][..., None] for each in results]
    largest, total = (xp.repeat(each, _REPEATS, axis=-1) for each in results)
    return largest, total


def statistic_from(x: AnyArray, name: str, query: Operand, rules: Rules, softmax_layout: str) -> Operand:
    """One of the results of `statistics`, as the core takes it."""
    layout = "TND" if query.layout == "TND" else "BNSD"
    sizes = query.sizes._replace(width=1)
    check_type(x, name, ("float32",))
    check_shape(x, name, sizes._replace(width=_REPEATS).in_layout(layout))
    once = x[..., :1]
    if layout == "TND" and not softmax_layout:
        once = once.reshape(-1)[_blocks_of(rules.queries, sizes).block_order(sizes.heads)][..., None]
    return Operand(once, layout, sizes)


def without_the_rest(x: AnyArray, ends: Ends) -> AnyArray:
    """A [T, N, width] result, unwritten for the tokens after the last sequence.

    The kernel clears those only if zeros pad both lists of ends.
    """
    assert ends.queries is not None and ends.keys is not None
    is_cleared = (ends.queries[-1] == 0) & (ends.keys[-1] == 0)
    is_written = (np.arange(len(x)) < ends.queries.max()) | is_cleared
    return unwritten_unless(is_written[:, None, None], x)


class _Blocks(NamedTuple):
    """For each of T tokens, the number, start and length of its sequence. Any rest counts as one more.

    By default the statistics of a sequence are one [N, S] block, which lies where its [S, N] rows would.
    """

    sequence: AnyArray
    start: AnyArray
    length: AnyArray

    def block_order(self, heads: int) -> AnyArray:
        """[T, N]: where among the blocks the value of each token and head lies."""
        start = self.start[:, None]
        token = np.arange(len(start))[:, None]
        return start * heads + np.arange(heads)[None, :] * self.length[:, None] + token - start

    def token_order(self, heads: int) -> AnyArray:
        """[T, N]: the inverse of `block_order`."""
        start = self.start[:, None]
        place = np.arange(len(start) * heads).reshape(-1, heads)
        head, position = divmod(place - start * heads, self.length[:, None])
        return (start + position) * heads + head


def _blocks_of(queries: Sequences, sizes: Sizes) -> _Blocks:
    xp = namespace(queries.lengths)
    lengths = xp.append(queries.lengths, sizes.length - queries.lengths.sum())
    ends = xp.cumsum(lengths)
    sequence = xp.searchsorted(ends, xp.arange(sizes.length), side="right")
    return _Blocks(sequence, (ends - lengths)[sequence], lengths[sequence])


def _key_heads(key: AnyArray, query: Operand) -> int:
    check_shape(key, "key", query.layout)
    if "N" in query.layout:
        return key.shape[query.layout.index("N")]
    width = query.sizes.width
    if width == 0 or key.shape[-1] % width:
        raise ValueError(
            f"key's last size must be a multiple of the head size {width}, got {list(key.shape)}"
        )
    return key.shape[-1] // width


def _check_pse(pse: AnyArray, query: Operand, key: Operand) -> None:
    check_type(pse, "pse", (query.values.dtype,))
    batch, length, heads, _ = query.sizes
    is_compressed = pse.ndim == 4 and pse.shape[2] == _COMPRESSED_PSE_ROWS < length
    if is_compressed or query.layout == "TND":
        raise NotImplementedError("pse is modelled only with all its rows or one, and not in the layout TND")
    shapes = [[own, heads, rows, key.sizes.length] for own in (batch, 1) for rows in (length, 1)]
    check_shape(pse, "pse", *shapes)


def _hiding(sparsity: Sparsity, inputs: Inputs, queries: Sequences, keys: Sequences) -> Hiding:
    (query,) = inputs.query
    mask, mode, reach, prefix = sparsity
    modes = [masks.DEFAULT_MASK, masks.ALL_MASK, *masks.BY_RULE]
    left_out = [6, 7, 8]
    if query.layout != "TND":
        modes.append(masks.PREFIX)
        left_out = [6]
    if mask is None:
        check_choice(mode, "sparse_mode", modes + left_out)
        return Hiding()

    check_choice(mode, "sparse_mode", modes, left_out)
    check_type(mask, "atten_mask", ("bool", "uint8"))
    batch = len(queries.lengths)
    most_queries = sequences.longest(queries, query.sizes)
    most_keys = sequences.longest(keys, inputs.value.sizes)
    matrix = ("Sq" if most_queries is None else most_queries, "Skv" if most_keys is None else most_keys)
    shapes = [matrix, (1, 1, *matrix), (batch, 1, *matrix), (batch, query.sizes.heads, *matrix)]
    if mode in masks.BY_RULE:
        check_shape(mask, "atten_mask", *(shapes if matrix == masks.TRIANGLE else [masks.TRIANGLE]))
        return masks.by_rule(mask, mode, reach, query.sizes.length)

    # The card sets aside a prefix of another length, and then only reads the mask.
    has_prefix = mode == masks.PREFIX and prefix is not None and len(prefix) == batch
    check_shape(mask, "atten_mask", *(shapes[2:] if has_prefix and batch > 1 else shapes))
    mask = on_host_if_known(mask).reshape((1,) * (4 - mask.ndim) + mask.shape)
    if has_prefix:
        masks.check_prefix(mask, prefix)
    return masks.by_mask(mask, mode, reach, most_queries, most_keys)
