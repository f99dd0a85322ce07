"""torch_npu's fused operators, as pure functions of arrays and tensors. Importing this loads no JAX."""

from jaxnpu._src.ops.activations import clipped_swiglu, fast_gelu, swiglu
from jaxnpu._src.ops.attention.fusion import fusion_attention, fusion_attention_grad
from jaxnpu._src.ops.attention.inference import fused_infer_attention_score, fused_infer_attention_score_v2
from jaxnpu._src.ops.attention.paged import paged_attention
from jaxnpu._src.ops.attention.prompts import flash_attention_v3, paged_attention_splitfuse_v2
from jaxnpu._src.ops.attention.softmaxes import attention_update, scaled_masked_softmax
from jaxnpu._src.ops.caching.gather import gather_pa_kv_cache
from jaxnpu._src.ops.caching.latent import kv_rmsnorm_rope_cache
from jaxnpu._src.ops.caching.scatter import reshape_and_cache, scatter_pa_kv_cache
from jaxnpu._src.ops.caching.scatter_nd import scatter_nd_update, scatter_nd_update_
from jaxnpu._src.ops.matmuls.grouped import grouped_matmul
from jaxnpu._src.ops.matmuls.plain import matmul, matmul_add_fp32, transpose_batchmatmul
from jaxnpu._src.ops.matmuls.quantised import quant_matmul
from jaxnpu._src.ops.matmuls.weight_quantised import weight_quant_batchmatmul
from jaxnpu._src.ops.moe.gating import moe_gating_top_k, moe_gating_top_k_softmax
from jaxnpu._src.ops.moe.permutes import moe_token_permute, moe_token_unpermute
from jaxnpu._src.ops.moe.routing import moe_init_routing_v2
from jaxnpu._src.ops.norms import add_rms_norm, rms_norm
from jaxnpu._src.ops.quantisers.dynamic import dynamic_block_quant, dynamic_quant
from jaxnpu._src.ops.quantisers.mx import (
    dynamic_mx_quant,
    dynamic_mx_quant_with_dual_axis,
    grouped_dynamic_mx_quant,
)
from jaxnpu._src.ops.quantisers.packing import convert_weight_to_int4pack, trans_quant_param
from jaxnpu._src.ops.quantisers.static import anti_quant, quantize
from jaxnpu._src.ops.recurrent import gru, lstm, lstm_cell
from jaxnpu._src.ops.rotary import apply_rotary_pos_emb, interleave_rope, rotary_mul
from jaxnpu._src.ops.sampling import top_k_top_p

__all__ = [
    "add_rms_norm",
    "anti_quant",
    "apply_rotary_pos_emb",
    "attention_update",
    "clipped_swiglu",
    "convert_weight_to_int4pack",
    "dynamic_block_quant",
    "dynamic_mx_quant",
    "dynamic_mx_quant_with_dual_axis",
    "dynamic_quant",
    "fast_gelu",
    "flash_attention_v3",
    "fused_infer_attention_score",
    "fused_infer_attention_score_v2",
    "fusion_attention",
    "fusion_attention_grad",
    "gather_pa_kv_cache",
    "grouped_dynamic_mx_quant",
    "grouped_matmul",
    "gru",
    "interleave_rope",
    "kv_rmsnorm_rope_cache",
    "lstm",
    "lstm_cell",
    "matmul",
    "matmul_add_fp32",
    "moe_gating_top_k",
    "moe_gating_top_k_softmax",
    "moe_init_routing_v2",
    "moe_token_permute",
    "moe_token_unpermute",
    "paged_attention",
    "paged_attention_splitfuse_v2",
    "quant_matmul",
    "quantize",
    "reshape_and_cache",
    "rms_norm",
    "rotary_mul",
    "scaled_masked_softmax",
    "scatter_nd_update",
    "scatter_nd_update_",
    "scatter_pa_kv_cache",
    "swiglu",
    "top_k_top_p",
    "trans_quant_param",
    "transpose_batchmatmul",
    "weight_quant_batchmatmul",
]
