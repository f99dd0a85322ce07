import numpy as np

from tests.ops.cases import Case, normal
from tests.support import needs_torch


def moe_gating_top_k_softmax(x, finished=None, k=1):
    torch = needs_torch()
    weights, experts = x.softmax(-1).sort(descending=True, stable=True)
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.shape[-1])
    tokens = torch.arange(x[..., 0].numel()).view(*x.shape[:-1], 1)
    return weights[..., :k], experts[..., :k], tokens + tokens.numel() * torch.arange(k)


def moe_gating_top_k(x, k, bias=0, k_group=1, group_count=1, group_select_mode=0, norm_type=0, **options):
    scores = x.sigmoid() if norm_type else x.softmax(-1)
    grouped = (scores + bias).unflatten(1, (group_count, -1))
    worst = grouped.topk(group_select_mode + 1).values.sum(-1).topk(group_count - k_group, largest=False)
    hidden = grouped.scatter(1, worst.indices[..., None].expand(-1, -1, grouped.shape[-1]), -np.inf)
    experts = hidden.flatten(1).topk(k).indices
    weights = scores.gather(1, experts)
    if norm_type:
        weights = weights / (weights.sum(-1, keepdim=True) + options.get("eps", 0))
    written = scores.detach() * (1 if options.get("out_flag") else np.nan)
    return weights * options.get("routed_scaling_factor", 1), experts, written


def moe_init_routing_v2(x, expert_idx, expert_num, scale=None, quant_mode=-1, row_idx_type=0, **options):
    torch = needs_torch()
    active = range(*options.get("active_expert_range", [expert_num]))
    flat = expert_idx.flatten().tolist()
    pairs = [pair for expert in active for pair, own in enumerate(flat) if own == expert]
    tokens = [pair // expert_idx.shape[1] for pair in pairs]
    rows = x[tokens]
    if quant_mode == 1:
        rows = rows * scale.expand(len(active), -1)[[flat[pair] - active.start for pair in pairs]]
        scales = rows.abs().amax(1) / 127
        rows = (rows / scales[:, None]).round()
    else:
        scales = scale[tokens]

    def filled(values, unwritten):
        rest = torch.full((len(flat) - len(pairs), *values.shape[1:]), unwritten, dtype=values.dtype)
        return torch.cat([values, rest])[: options.get("active_num")]

    places = pairs if row_idx_type else [pairs.index(at) if at in pairs else -1 for at in range(len(flat))]
    counts = torch.tensor([flat.count(expert) for expert in active])
    counts = counts if options.get("expert_tokens_num_type") else counts.cumsum(0)
    rows = filled(rows, 127 if quant_mode == 1 else np.nan)
    return rows, torch.tensor(places), counts, filled(scales, np.nan)


def moe_token_permute(tokens, indices, num_out_tokens=None):
    order = indices.flatten().argsort(stable=True)
    copies = tokens.repeat_interleave(indices[0].numel(), dim=0)
    return copies[order][:num_out_tokens], order.argsort()


def moe_token_unpermute(permuted_tokens, sorted_indices, probs=None):
    torch = needs_torch()
    picks = (sorted_indices[:, None] == torch.arange(len(permuted_tokens))).double()
    rows = picks @ permuted_tokens
    return rows if probs is None else torch.einsum("tk,tkh->th", probs, rows.unflatten(0, probs.shape))


def experts(*shape, count=6, dtype=np.int32):
    return np.random.default_rng(shape).integers(0, count, shape).astype(dtype)


PLACES = np.random.default_rng(0).permutation(15).astype(np.int32)
ROUTED = {"x": normal(5, 20), "expert_idx": experts(5, 3), "expert_num": 6, "expert_tokens_num_flag": True}
CASES = [
    Case(
        "moe_init_routing_v2",
        ROUTED | {"scale": normal(5, dtype="float32"), "active_expert_range": [1, 5]},
        moe_init_routing_v2,
        ("x",),
    ),
    Case(
        "moe_init_routing_v2 quantised by expert",
        ROUTED | {"scale": normal(4, 20, dtype="float32"), "active_expert_range": [1, 5], "quant_mode": 1},
        moe_init_routing_v2,
        is_slow=True,
    ),
    Case(
        "moe_init_routing_v2 cut, with plain counts and the permutation",
        ROUTED
        | {"scale": normal(1, 20, dtype="float32"), "quant_mode": 1, "active_num": 7}
        | {"row_idx_type": 1, "expert_tokens_num_type": 1},
        moe_init_routing_v2,
        is_slow=True,
    ),
    Case(
        "moe_gating_top_k_softmax",
        {"x": normal(2, 3, 20), "finished": experts(2, 3, count=2, dtype=bool), "k": 3},
        moe_gating_top_k_softmax,
        ("x",),
    ),
    Case(
        "moe_gating_top_k_softmax in float16",
        {"x": normal(5, 20, dtype="float16"), "k": 2},
        moe_gating_top_k_softmax,
        ("x",),
        is_slow=True,
    ),
    Case(
        "moe_gating_top_k",
        {"x": normal(5, 24), "k": 3, "bias": normal(24), "k_group": 2, "group_count": 4}
        | {"group_select_mode": 1, "norm_type": 1, "routed_scaling_factor": 2.5, "eps": 0.5},
        moe_gating_top_k,
        ("x",),
    ),
    Case(
        "moe_gating_top_k by softmax",
        {"x": normal(5, 24, dtype="float32"), "k": 4, "k_group": 2, "group_count": 6, "out_flag": True},
        moe_gating_top_k,
        ("x",),
        is_slow=True,
    ),
    Case(
        "moe_token_permute",
        {"tokens": normal(5, 20), "indices": experts(5, 3, dtype=np.int64), "num_out_tokens": 12},
        moe_token_permute,
        ("tokens",),
    ),
    Case(
        "moe_token_permute of int8 with one expert each",
        {"tokens": experts(5, 20, count=99, dtype=np.int8), "indices": experts(5), "num_out_tokens": -1},
        moe_token_permute,
        is_slow=True,
    ),
    Case(
        "moe_token_unpermute",
        {
            "permuted_tokens": normal(12, 20),
            "sorted_indices": PLACES,
            "probs": np.maximum(normal(5, 3, dtype="float32"), 0),
        },
        moe_token_unpermute,
        ("permuted_tokens", "probs"),
    ),
    Case(
        "moe_token_unpermute without weights",
        {"permuted_tokens": normal(15, 20, dtype="float16"), "sorted_indices": PLACES},
        moe_token_unpermute,
        ("permuted_tokens",),
        is_slow=True,
    ),
]
