"""The operators of a mixture of experts (ops-transformer, moe/)."""

from jaxnpu._src.ops.moe.gating import moe_gating_top_k, moe_gating_top_k_softmax
from jaxnpu._src.ops.moe.permutes import moe_token_permute, moe_token_unpermute

__all__ = [
    "moe_gating_top_k",
    "moe_gating_top_k_softmax",
    "moe_token_permute",
    "moe_token_unpermute",
]
