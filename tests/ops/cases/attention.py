"""Attention's cases. The formulas hold all the scores of a sequence, and repeat the key heads."""

import functools
import itertools
import math

import einops
import numpy as np

from tests.ops.cases import Case, normal
from tests.support import needs_torch

TRIANGLE = np.triu(np.ones((2048, 2048), bool), 1)
UNLIMITED = 2**31 - 1


def axes(layout):
    return " ".join("(N D)" if letter == "H" else letter for letter in layout.upper().replace("T", "S"))


def split(x, layout, heads, lengths=None):
    """Each sequence as [N, S, D]."""
    if "T" in layout.upper():
        whole = einops.rearrange(x, f"{axes(layout)} -> N S D")
        return [whole[:, start:end] for start, end in itertools.pairwise([0, *lengths])]
    rows = einops.rearrange(x, f"{axes(layout)} -> B N S D", N=heads)
    return list(rows) if lengths is None else [row[:, :n] for row, n in zip(rows, lengths, strict=True)]


def joined(sequences, layout):
    torch = needs_torch()
    if "T" in layout.upper():
        return einops.rearrange(torch.cat(sequences, 1), f"N S D -> {axes(layout)}")
    return einops.rearrange(torch.stack(sequences), f"B N S D -> {axes(layout)}")


def from_pages(cache, heads, table, lengths, layout):
    pages = einops.rearrange(cache, f"{axes(layout)} -> N B S D", N=heads)
    return [pages[:, row].flatten(1, 2)[:, :length] for row, length in zip(table, lengths, strict=True)]


def hidden_keys(mask, mode, before, after, sequence, queries, keys):
    torch = needs_torch()
    if mask is None:
        return torch.zeros(queries, keys, dtype=bool)
    if mode in (0, 1, 5):
        own = mask if mask.dim() == 2 else mask[sequence % len(mask)]
        return own[..., :queries, :keys].bool()
    distance = torch.arange(keys) - torch.arange(queries)[:, None] - (0 if mode == 2 else keys - queries)
    return distance > 0 if mode < 4 else (distance < -before) | (distance > after)


def softmax_of(q, k, hidden, scale, bias=0, sink=None):
    """The weights, and each row's largest score and total."""
    scores = (q @ k.repeat_interleave(len(q) // len(k), 0).mT + bias) * scale
    scores = scores.masked_fill(hidden, -math.inf)
    if sink is not None:
        scores = needs_torch().cat([scores, sink[:, None, None].expand(-1, q.shape[1], 1)], -1)
    largest = scores.amax(-1, keepdim=True).detach()
    total = (scores - largest).exp().sum(-1, keepdim=True)
    return scores.softmax(-1)[..., : k.shape[1]], largest, total


def weighted(weights, v):
    return weights @ v.repeat_interleave(len(weights) // len(v), 0)


def fusion_attention(query, key, value, head_num, input_layout, **options):
    torch = needs_torch()
    option = options.get
    qs = split(query, input_layout, head_num, option("actual_seq_qlen"))
    key_heads = key.shape[-1] // qs[0].shape[-1]
    if "N" in input_layout.upper():
        key_heads = key.shape[input_layout.upper().index("N")]
    ks, vs = (split(x, input_layout, key_heads, option("actual_seq_kvlen")) for x in (key, value))
    bits = option("dropout_mask")
    if bits is not None:
        bits = torch.tensor(np.unpackbits(bits.numpy(), bitorder="little"))
    results = []
    for b, (q, k, v) in enumerate(zip(qs, ks, vs, strict=True)):
        reach = option("pre_tockens", UNLIMITED), option("next_tockens", UNLIMITED)
        hidden = hidden_keys(
            option("atten_mask"), option("sparse_mode", 0), *reach, b, q.shape[1], k.shape[1]
        )
        bias = options["pse"][b % len(options["pse"])] if "pse" in options else 0
        weights, largest, total = softmax_of(q, k, hidden, option("scale", 1), bias, option("sink"))
        if bits is not None:
            kept, bits = bits.tensor_split([weights.numel()])
            weights = weights * kept.view(weights.shape) / options["keep_prob"]
        results.append((weighted(weights, v), largest.expand(-1, -1, 8), total.expand(-1, -1, 8)))
    outs, *statistics = map(list, zip(*results, strict=True))
    if input_layout.upper() != "TND":
        statistics = [torch.stack(each) for each in statistics]
    elif option("softmax_layout"):
        statistics = [joined(each, "TND") for each in statistics]
    else:
        statistics = [torch.cat([x.flatten() for x in each]).view(-1, head_num, 8) for each in statistics]
    return joined(outs, input_layout), *statistics


def fusion_attention_grad(query, key, value, dy, head_num, input_layout, **arguments):
    """By the formula, for BNSD, since the statistics need not be those of these keys."""
    scale = arguments["scale_value"]
    k, v = (x.repeat_interleave(head_num // x.shape[1], 1) for x in (key, value))
    largest, total = arguments["softmax_max"][..., :1], arguments["softmax_sum"][..., :1]
    weights = ((query @ k.mT + arguments["pse"]) * scale - largest).exp() / total
    baseline = (dy * arguments["attention_in"]).sum(-1, keepdim=True)
    ds = weights * (dy @ v.mT - baseline) * scale
    dk, dv = (x.unflatten(1, (key.shape[1], -1)).sum(2) for x in (ds.mT @ query, weights.mT @ dy))
    sink_weights = (arguments["sink"][:, None, None] - largest).exp() / total
    return ds @ k, dk, dv, arguments["pse"] * math.nan, -(sink_weights * baseline).sum((0, 2, 3))


def fused_infer_attention_score(query, key, value, num_heads, input_layout, **options):
    torch = needs_torch()
    option = options.get
    layout, _, out_layout = input_layout.partition("_")
    key_heads = option("num_key_value_heads", num_heads)

    def queries_of(x):
        return split(x, layout, num_heads, option("actual_seq_lengths"))

    def keys_of(x):
        if "block_table" not in options:
            return split(x, layout, key_heads, option("actual_seq_lengths_kv"))
        page_layout = "BSH" if x.dim() == 3 else "BNSD"
        return from_pages(x, key_heads, options["block_table"], options["actual_seq_lengths_kv"], page_layout)

    qs = queries_of(query)
    ks = keys_of(key)
    if "query_rope" in options:
        qs = [torch.cat(parts, -1) for parts in zip(qs, queries_of(options["query_rope"]), strict=True)]
        ks = [torch.cat(parts, -1) for parts in zip(ks, keys_of(options["key_rope"]), strict=True)]
    outs = []
    lses = []
    for b, (q, k, v) in enumerate(zip(qs, ks, keys_of(value), strict=True)):
        reach = option("pre_tokens", UNLIMITED), option("next_tokens", UNLIMITED)
        hidden = hidden_keys(
            option("atten_mask"), option("sparse_mode", 0), *reach, b, q.shape[1], k.shape[1]
        )
        weights, largest, total = softmax_of(q, k, hidden, option("scale", 1), sink=option("sink"))
        padding = (0, 0, 0, query.shape[layout.index("S")] - q.shape[1] if "S" in layout else 0)
        outs.append(torch.nn.functional.pad(weighted(weights, v), padding))
        lses.append(torch.nn.functional.pad(largest + total.log(), padding, value=math.inf))
    lse = joined(lses, "TND" if "T" in layout else "BNSD") if option("softmax_lse_flag") else torch.zeros(0)
    return joined(outs, out_layout or layout), lse


def fused_infer_attention_score_v2(**arguments):
    old_names = {
        "num_query_heads": "num_heads",
        "softmax_scale": "scale",
        "actual_seq_qlen": "actual_seq_lengths",
        "actual_seq_kvlen": "actual_seq_lengths_kv",
        "return_softmax_lse": "softmax_lse_flag",
        "learnable_sink": "sink",
    }
    return fused_infer_attention_score(**{old_names.get(name, name): x for name, x in arguments.items()})


def paged_attention(query, key_cache, value_cache, num_kv_heads, scale_value, block_table, context_lens, **_):
    ks, vs = (
        from_pages(x, num_kv_heads, block_table, context_lens, "BSND") for x in (key_cache, value_cache)
    )
    outs = []
    for q, k, v in zip(query[:, :, None], ks, vs, strict=True):
        weights, _, _ = softmax_of(q, k, needs_torch().tensor(False), scale_value)
        outs.append(weighted(weights, v))
    return joined(outs, "TND")


def attention_update(lse, local_out, update_type):
    torch = needs_torch()
    lse = torch.stack(lse)
    return (lse.softmax(0)[..., None] * torch.stack(local_out)).sum(0), lse.logsumexp(0)


def scaled_masked_softmax(x, mask, scale):
    return (x * scale).masked_fill(mask, -10000).softmax(-1)


def operands(layout, queries, keys, dtype="bfloat16", batch=2, heads=4, key_heads=2):
    """A query and a key with heads of size 8, and a value with heads of size 6."""

    def one(seed, length, heads, width):
        sizes = {"B": batch, "S": length, "T": length, "N": heads, "D": width, "H": heads * width}
        return normal(*(sizes[letter] for letter in layout.upper()), dtype=dtype, seed=seed)

    return {
        "query": one(0, queries, heads, 8),
        "key": one(1, keys, key_heads, 8),
        "value": one(2, keys, key_heads, 6),
    }


def training(layout, queries, keys, dtype="float32", **options):
    return (
        operands(layout, queries, keys, dtype)
        | {"head_num": 4, "input_layout": layout, "scale": 0.3}
        | options
    )


def serving(layout, queries, keys, **options):
    heads = {"num_heads": 4, "num_key_value_heads": 2}
    return (
        operands(layout.partition("_")[0], queries, keys)
        | heads
        | {"input_layout": layout, "scale": 0.3}
        | options
    )


def some_hidden(*shape):
    """A mask that leaves each row its first key."""
    mask = normal(*shape, dtype="float32") > 0.3
    mask[..., 0] = False
    return mask


QKV = ("query", "key", "value")
TABLE = np.array([[4, 1, 5], [2, -1, -1], [0, 3, -1]], np.int32)
# Longer than a tile, in NumPy and in JAX.
LONG_ENDS = {"actual_seq_qlen": np.array([3, 3, 153]), "actual_seq_kvlen": np.array([5, 6, 606])}
slow = functools.partial(Case, is_slow=True)

CASES = [
    Case(
        "fusion_attention",
        training(
            "BSND",
            5,
            7,
            "bfloat16",
            pse=normal(1, 4, 5, 7),
            atten_mask=some_hidden(2, 1, 5, 7),
            sink=normal(4, dtype="float32"),
        ),
        fusion_attention,
        (*QKV, "pse", "sink"),
    ),
    slow(
        "fusion_attention of long ragged sequences, causal, with a dropout mask",
        training("TND", 153, 606, atten_mask=TRIANGLE, sparse_mode=3, keep_prob=0.5, **LONG_ENDS)
        | {"dropout_mask": np.random.default_rng(0).integers(0, 256, 45008, np.uint8)},
        fusion_attention,
        QKV,
    ),
    slow(
        "fusion_attention of ragged sequences, with a mask and statistics by token",
        training("TND", 153, 606, atten_mask=some_hidden(150, 600), softmax_layout="TND", **LONG_ENDS),
        fusion_attention,
        QKV,
    ),
    slow(
        "fusion_attention in a band, with one row of pse",
        training("sbh", 261, 301, atten_mask=TRIANGLE, sparse_mode=4, pre_tockens=150, next_tockens=-3)
        | {"pse": normal(2, 4, 1, 301, dtype="float32")},
        fusion_attention,
        (*QKV, "pse"),
    ),
    slow(
        "fusion_attention from the first key",
        training("BNSD", 131, 140, "float16", atten_mask=TRIANGLE.astype(np.uint8), sparse_mode=2),
        fusion_attention,
        QKV,
    ),
    Case(
        "fusion_attention_grad",
        operands("BNSD", 5, 7, "float32")
        | {
            "dy": normal(2, 4, 5, 6, dtype="float32"),
            "head_num": 4,
            "input_layout": "BNSD",
            "pse": normal(2, 4, 5, 7, dtype="float32"),
            "softmax_max": normal(2, 4, 5, 1, dtype="float32").repeat(8, -1),
            "softmax_sum": 1 + abs(normal(2, 4, 5, 1, dtype="float32", seed=1)).repeat(8, -1),
            "attention_in": normal(2, 4, 5, 6, dtype="float32", seed=1),
            "scale_value": 0.3,
            "sink": normal(4, dtype="float32"),
        },
        fusion_attention_grad,
    ),
    Case(
        "fused_infer_attention_score",
        serving("TND", 6, 0, softmax_lse_flag=True, block_table=TABLE, block_size=4)
        | {"key": normal(6, 4, 16), "value": normal(6, 4, 12)}
        | {"actual_seq_lengths": np.array([3, 4, 6]), "actual_seq_lengths_kv": np.array([10, 2, 5])},
        fused_infer_attention_score,
        QKV,
    ),
    slow(
        "fused_infer_attention_score with rope, on pages by head",
        serving("BSH_NBSD", 2, 0, atten_mask=TRIANGLE.astype(np.int8), sparse_mode=3, block_size=200)
        | {"key": normal(6, 2, 200, 8), "value": normal(6, 2, 200, 6), "block_table": TABLE[:2]}
        | {"query_rope": normal(2, 2, 16), "key_rope": normal(6, 2, 200, 4)}
        | {"actual_seq_lengths_kv": np.array([590, 7])},
        fused_infer_attention_score,
        (*QKV, "query_rope", "key_rope"),
    ),
    slow(
        "fused_infer_attention_score of padded rows, with a larger mask",
        serving("BNSD_BSND", 5, 7, atten_mask=some_hidden(2, 6, 9), softmax_lse_flag=True)
        | {"actual_seq_lengths": np.array([5, 2]), "actual_seq_lengths_kv": np.array([4, 7])},
        fused_infer_attention_score,
        QKV,
    ),
    Case(
        "fused_infer_attention_score_v2",
        operands("NTD", 6, 9)
        | {"num_query_heads": 4, "num_key_value_heads": 2, "softmax_scale": 0.3, "input_layout": "NTD_TND"}
        | {"actual_seq_qlen": np.array([2, 6]), "actual_seq_kvlen": np.array([5, 9])}
        | {"learnable_sink": normal(4), "return_softmax_lse": True},
        fused_infer_attention_score_v2,
    ),
    Case(
        "paged_attention",
        {
            "query": normal(3, 4, 8, dtype="float16"),
            "key_cache": normal(6, 4, 2, 8, dtype="float16"),
            "value_cache": normal(6, 4, 2, 6, dtype="float16"),
            "num_kv_heads": 2,
            "num_heads": 4,
            "scale_value": 0.3,
            "block_table": TABLE,
            "context_lens": np.array([10, 2, 5], np.int32),
            "out": normal(3, 4, 6, dtype="float16"),
        },
        paged_attention,
    ),
    Case(
        "attention_update",
        {
            "lse": [normal(5, dtype="float32", seed=seed) for seed in range(3)],
            "local_out": [normal(5, 8, seed=seed) for seed in range(3)],
            "update_type": 1,
        },
        attention_update,
        ("lse", "local_out"),
    ),
    Case(
        "scaled_masked_softmax",
        {"x": normal(2, 2, 32, 32), "mask": some_hidden(2, 1, 32, 32), "scale": 0.7},
        scaled_masked_softmax,
        ("x",),
    ),
]
