"""The rows for expert routing and recurrent operators."""

from jaxnpu._src.ops import experts, recurrent
from jaxnpu._src.torch_device.fused.recurrent import run_gru, run_lstm, run_lstm_cell
from jaxnpu._src.torch_device.fused.rows import Fused

ROWS: tuple[Fused, ...] = (
    Fused(experts.moe_gating_top_k_softmax),
    Fused(experts.moe_gating_top_k, differentiable=(0,)),
    Fused(experts.moe_init_routing_v2, int64=(2,)),
    Fused(experts.moe_token_permute, differentiable=(0,)),
    Fused(experts.moe_token_unpermute, differentiable=(0,)),
    Fused(recurrent.lstm, differentiable=(0, 1, 2), run=run_lstm),
    Fused(recurrent.lstm_cell, differentiable=(0, 1, 2), run=run_lstm_cell),
    Fused(recurrent.gru, differentiable=(0, 1), run=run_gru),
)
