"""Attention for training (ops-transformer, attention/flash_attention_score and its _grad)."""

import numpy as np

from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.ops.arguments import Array, Integers
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import check_type, refuse_left_out
from jaxnpu._src.ops.flash import engines, training
from jaxnpu._src.ops.flash.dropout import MASK_BITS, dropout_of, has_known_mask
from jaxnpu._src.ops.flash.layouts import operand_with
from jaxnpu._src.ops.flash.masks import UNLIMITED, Reach
from jaxnpu._src.ops.flash.problem import Attended
from jaxnpu._src.ops.flash.tiles import Cotangents
from jaxnpu._src.ops.flash.training import Ends, Sparsity
from jaxnpu._src.ops.primitives import namespace, narrowed
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike


@operator
def fusion_attention(
    query: Array,
    key: Array,
    value: Array,
    head_num: int,
    input_layout: str,
    pse: Array | None = None,
    padding_mask: Array | None = None,
    atten_mask: Array | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: Integers | None = None,
    actual_seq_qlen: Integers | None = None,
    actual_seq_kvlen: Integers | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Array | None = None,
    dropout_mask: Array | None = None,
    seed: int = 0,
    offset: int = 0,
    *,
    chip: ChipLike = DEFAULT_CHIP,
) -> tuple[Array, Array, Array, Array, int, int, int]:
    """`dropout(softmax(scale * (query @ key.T + pse))) @ value`, over the keys that are not hidden.

    It computes in float32 and rounds once. The card also rounds the exponentials to the input's type, tile by
    tile, which is not imitated. A row that sees no key gives zeros, which the card promises only with
    `inner_precise=2`. Memory grows with the length, not its square. It has a first derivative in reverse mode
    (`grad` and `vjp`), and no other.

    Without `atten_mask` nothing is hidden, whatever `sparse_mode` is. With it, and with d the position of a
    key less that of the query:

    | `sparse_mode` | `atten_mask` | A query sees |
    |---|---|---|
    | 0 | [Sq, Skv], after [1 or B, 1] or [B, N] if wanted | What it shows, within -pre <= d <= next |
    | 1, 5 | The same | What it shows |
    | 2 | `triu(ones(2048, 2048), 1)` | d <= 0 |
    | 3 | The same | d <= Skv - Sq |
    | 4 | The same | -pre <= d - (Skv - Sq) <= next |

    Args:
      query: N heads of size D, in float16, bfloat16 or float32.
      key, value: Nkv heads of sizes D and Dv <= D, of the same type. Query head h uses head h // (N / Nkv).
      head_num: N.
      input_layout: the axes of all three: BSH, SBH, BSND, BNSD or TND, in any letter case. H is the heads
        merged, and T the positions of sequences that lie end to end.
      pse: [B or 1, N, Sq or 1, Skv], of the same type. It is added before the scaling.
      padding_mask: not modelled, as it is not supported upstream.
      atten_mask: bool or uint8, where True or 1 hides a key. In TND, Sq and Skv are the longest lengths.
      scale: the factor on the scores. It is not 1 / sqrt(D) by default.
      keep_prob: the share of the weights that dropout keeps, and divides by this.
      pre_tockens, next_tockens: pre and next in the table.
      inner_precise, gen_mask_parallel, sync: hints, which are ignored.
      prefix: [B], for mode 5. The mask may show only the first `prefix[b]` keys and those of mode 3.
      actual_seq_qlen, actual_seq_kvlen: for TND, the cumulative end of each sequence. Zeros may pad them.
        Results after the last end are then zeros, and otherwise unwritten.
      sparse_mode: as in the table. Modes 6 to 8 are not modelled.
      softmax_layout: "TND" for statistics that are in the order of their shape.
      sink: float32 [N], one more score for each head, which has no value.
      dropout_mask: uint8 bits to use in place of a draw, as from `npu.random.pack_mask`: [N, Sq, Skv] of them
        for one sequence after another.
      seed, offset: the state of the generator to draw from. Each is an int, a traced integer, or two uint32
        words with the high one first. The mask is that of `npu.random.Philox`'s `dropout` on the 910B.
      chip: with a chip whose mask is not known, such as the 950, a draw warns.

    Returns:
      (out, max, sum, an empty array, seed, offset, the number of weights). `out` is as `query`, with heads of
      size Dv. `max` is each row's largest score and `sum` that of `exp(score - max)`, with the sink's. They
      are float32 [B, N, Sq, 8], with each value repeated. In TND they have the shape [T, N, 8], but hold one
      [N, Sq, 8] block after another. Gradients hold `max` fixed.

    Raises:
      ValueError, TypeError: if the shapes, types or lengths are not so, or a known mask contradicts its mode.
      NotImplementedError: for a mode that is not modelled, and for a `pse` that is compressed or in TND.

    >>> zeros, values = np.zeros((1, 3, 1), np.float16), np.float16([[[0], [2], [7]]])
    >>> causal = np.triu(np.ones((2048, 2048), bool), 1)
    >>> out, *_ = npu.ops.fusion_attention(zeros, zeros, values, 1, "BSH", atten_mask=causal, sparse_mode=3)
    >>> out.tolist()
    [[[0.0], [1.0], [3.0]]]
    """
    refuse_left_out(padding_mask=padding_mask)
    inputs = training.inputs_of(query, key, value, head_num, input_layout, pse, sink)
    ends = Ends(actual_seq_qlen, actual_seq_kvlen)
    sparsity = Sparsity(atten_mask, sparse_mode, Reach(pre_tockens, next_tockens), prefix)
    dropout = dropout_of(keep_prob, dropout_mask, seed, offset, query.dtype, chip)
    rules = training.rules_of(inputs, scale, ends, sparsity, dropout)
    training.check_softmax_layout(softmax_layout, rules.out_layout)
    if dropout_mask is not None:
        training.check_mask_size(8 * dropout_mask.size, "dropout_mask", inputs, rules)

    attended = engines.attend(inputs, rules)
    results = [
        narrowed(attended.out.values, query.dtype),
        *training.statistics(attended, rules, softmax_layout),
    ]
    if rules.out_layout == "TND":
        results = [training.without_the_rest(result, ends) for result in results]
    out, largest, total = results
    empty = namespace(out).zeros(0, query.dtype)
    return out, largest, total, empty, seed, offset, training.count_weights(inputs, ends)


@operator
def fusion_attention_grad(
    query: Array,
    key: Array,
    value: Array,
    dy: Array,
    head_num: int,
    input_layout: str,
    *,
    pse: Array | None = None,
    padding_mask: Array | None = None,
    atten_mask: Array | None = None,
    softmax_max: Array | None = None,
    softmax_sum: Array | None = None,
    softmax_in: Array | None = None,
    attention_in: Array | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: Integers | None = None,
    actual_seq_qlen: Integers | None = None,
    actual_seq_kvlen: Integers | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Array | None = None,
    chip: ChipLike = DEFAULT_CHIP,
) -> tuple[Array, Array, Array, Array | None, Array]:
    """The gradients of `fusion_attention`, from the statistics and the result that the caller passes.

    The weights are `p = exp(score - softmax_max) / softmax_sum`, and a score's gradient is
    `p * (dy @ value.T - sum(dy * attention_in))`. So in ring attention, where those three cover other keys
    too, it gives the share of these keys. It computes in float32 and rounds once. `grad` cannot differentiate
    it again.

    Args:
      query, key, value, head_num, input_layout: as for `fusion_attention`.
      dy: the gradient of its result.
      pse, padding_mask, atten_mask, keep_prob, pre_tockens, next_tockens: as for `fusion_attention`.
      softmax_max, softmax_sum, attention_in: its second, third and first results, which are all required.
      softmax_in: its fourth result, which is empty.
      scale_value: its `scale`.
      inner_precise, gen_mask_parallel, sync: hints, which are ignored.
      seed, offset, numels: its last three results, from which the same dropout mask is drawn again.
      prefix, actual_seq_qlen, actual_seq_kvlen, sparse_mode, softmax_layout, sink, chip: as for it.

    Returns:
      (dq, dk, dv, dpse, dsink), each as its input. The card leaves `dpse` unwritten, and it is None without
      `pse`; `grad` of `fusion_attention` gives the true one. `dsink` is empty without `sink`.

    Raises:
      ValueError, TypeError, NotImplementedError: as `fusion_attention` does, or if a result is missing.

    >>> x = np.zeros((1, 2, 1), np.float16)
    >>> out, largest, total, *_ = npu.ops.fusion_attention(x, x, x, 1, "BSH")
    >>> saved = {"softmax_max": largest, "softmax_sum": total, "attention_in": out}
    >>> dq, dk, dv, _, _ = npu.ops.fusion_attention_grad(x, x, x, np.float16([[[1], [5]]]), 1, "BSH", **saved)
    >>> dv.tolist()
    [[[3.0], [3.0]]]
    """
    refuse_left_out(padding_mask=padding_mask)
    if softmax_in is not None and softmax_in.size:
        raise NotImplementedError(
            "softmax_in is modelled only as the empty array that the forward pass gives"
        )
    if softmax_max is None or softmax_sum is None or attention_in is None:
        raise ValueError(
            "softmax_max, softmax_sum and attention_in are required; fusion_attention gives them"
        )
    inputs = training.inputs_of(query, key, value, head_num, input_layout, pse, sink)
    ends = Ends(actual_seq_qlen, actual_seq_kvlen)
    sparsity = Sparsity(atten_mask, sparse_mode, Reach(pre_tockens, next_tockens), prefix)
    dropout = dropout_of(keep_prob, None, seed, offset, query.dtype, chip)
    rules = training.rules_of(inputs, scale_value, ends, sparsity, dropout)
    training.check_softmax_layout(softmax_layout, rules.out_layout)
    if dropout and has_known_mask(chip) and isinstance(numels, int):
        training.check_mask_size(ceil_div(numels, MASK_BITS) * MASK_BITS, "numels", inputs, rules)

    (queries,) = inputs.query
    out_sizes = queries.sizes._replace(width=inputs.value.sizes.width)
    check_type(dy, "dy", (query.dtype,))
    check_type(attention_in, "attention_in", (query.dtype,))
    attended = Attended(
        operand_with(attention_in, "attention_in", queries.layout, out_sizes),
        training.statistic_from(softmax_max, "softmax_max", queries, rules, softmax_layout),
        training.statistic_from(softmax_sum, "softmax_sum", queries, rules, softmax_layout),
    )
    cotangents = Cotangents(operand_with(dy, "dy", queries.layout, out_sizes))
    gradients = engines.gradients(inputs, rules, attended, cotangents)

    operands = (*gradients.query, *gradients.key, gradients.value)
    dq, dk, dv = (narrowed(operand.values, query.dtype) for operand in operands)
    xp = namespace(dq)
    dpse = None if pse is None else xp.full(pse.shape, uninitialised(pse.dtype), pse.dtype)
    dsink = xp.zeros(0, np.float32) if gradients.sink is None else gradients.sink
    return dq, dk, dv, dpse, dsink
