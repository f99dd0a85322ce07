"""The rows for expert routing and recurrent operators."""

from jaxnpu._src.ops import experts
from jaxnpu._src.torch_device.fused.rows import Fused

ROWS: tuple[Fused, ...] = (
    Fused(experts.moe_gating_top_k_softmax),
    Fused(experts.moe_gating_top_k, differentiable=(0,)),
    Fused(experts.moe_token_permute, differentiable=(0,)),
    Fused(experts.moe_token_unpermute, differentiable=(0,)),
)
