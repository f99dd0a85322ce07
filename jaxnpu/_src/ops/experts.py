"""The operators of a mixture of experts (ops-transformer, moe/)."""

from jaxnpu._src.ops.moe.gating import moe_gating_top_k, moe_gating_top_k_softmax
from jaxnpu._src.ops.moe.permutes import moe_token_permute, moe_token_unpermute
from jaxnpu._src.ops.moe.routing import moe_init_routing_v2

__all__ = [
    "moe_gating_top_k",
    "moe_gating_top_k_softmax",
    "moe_init_routing_v2",
    "moe_token_permute",
    "moe_token_unpermute",
]
