"""The table of fused operators. A new one is a function in `npu.ops`, and a row here."""

from collections.abc import Callable
from typing import Any

from jaxnpu import ops
from jaxnpu._src.torch_device.fused import attention, experts, inference, products, quantisers, recurrent
from jaxnpu._src.torch_device.fused.rows import Fused


def _with_out_and_workspace(function: Callable[..., Any]) -> tuple[Fused, ...]:
    """The three rows of one spelling of `fused_infer_attention_score`."""
    name = f"npu_{function.__name__}"
    return (
        Fused(function, symbolic=True),
        Fused(inference.with_out(function), f"{name}.out", symbolic=True, finish=inference.write_out),
        Fused(inference.workspace_of(function), f"_{name}_get_max_workspace", namespace="npu", symbolic=True),
    )


FUSED = (
    # Norms and activations
    Fused(ops.rms_norm, differentiable=(0,)),
    Fused(ops.add_rms_norm),
    Fused(ops.swiglu, differentiable=(0,)),
    Fused(ops.clipped_swiglu),
    Fused(ops.fast_gelu, differentiable=(0,)),
    Fused(ops.fast_gelu, "fast_gelu", differentiable=(0,)),
    # Rotary embeddings
    Fused(ops.rotary_mul, differentiable=(0,)),
    Fused(ops.interleave_rope),
    Fused(ops.apply_rotary_pos_emb, returns_written=True),
    # Attention for training
    Fused(
        ops.fusion_attention,
        differentiable=(0,),
        prepare=attention.prepare_training,
        finish=attention.give_state_as_ints,
    ),
    Fused(
        attention.fusion_attention_v3,
        differentiable=(0,),
        on_cpu=attention.ENDS,
        symbolic=True,
        hidden=attention.STATE,
        prepare=attention.prepare_v3,
        finish=attention.give_state_as_tensors,
    ),
    Fused(ops.fusion_attention_grad),
    Fused(
        attention.fusion_attention_grad_v3,
        on_cpu=attention.ENDS + attention.STATE,
        symbolic=True,
        prepare=attention.refuse_on_950,
    ),
    Fused(attention.dropout_gen_mask, "_npu_dropout_gen_mask.Tensor", namespace="npu"),
    Fused(ops.scaled_masked_softmax, differentiable=(0,), finish=attention.inherit_format),
    # Attention for inference
    *_with_out_and_workspace(ops.fused_infer_attention_score),
    *_with_out_and_workspace(ops.fused_infer_attention_score_v2),
    Fused(
        ops.paged_attention,
        "_npu_paged_attention",
        on_cpu=("context_lens",),
        on_device_for=("310P",),
        prepare=inference.refuse_float32,
    ),
    Fused(
        inference.workspace_of(ops.paged_attention),
        "_npu_paged_attention_get_workspace",
        on_cpu=("context_lens",),
        on_device_for=("310P",),
    ),
    Fused(
        ops.flash_attention_v3,
        "_npu_flash_attention_v3",
        on_cpu=("seq_len",),
        chips=("310P",),
        prepare=inference.check_mask_is_tiled,
    ),
    Fused(
        ops.paged_attention_splitfuse_v2,
        "_npu_paged_attention_splitfuse_v2",
        on_cpu=("seq_len",),
        chips=("310P",),
        prepare=inference.check_mask_is_plain,
    ),
    Fused(ops.attention_update),
    # Caches
    Fused(ops.scatter_pa_kv_cache),
    Fused(ops.reshape_and_cache, "_npu_reshape_and_cache"),
    Fused(ops.gather_pa_kv_cache),
    Fused(ops.scatter_nd_update_, returns_written=True),
    Fused(ops.scatter_nd_update),
    Fused(ops.kv_rmsnorm_rope_cache, returns_written=True),
    # Quantisers
    Fused(ops.quantize, prepare=quantisers.check_quantize, finish=quantisers.place_codes),
    Fused(ops.anti_quant, prepare=quantisers.check_anti_quant),
    Fused(ops.dynamic_quant),
    Fused(ops.dynamic_block_quant),
    Fused(ops.dynamic_mx_quant, prepare=quantisers.check_is_950),
    Fused(ops.dynamic_mx_quant_with_dual_axis, prepare=quantisers.check_is_950),
    Fused(ops.grouped_dynamic_mx_quant, prepare=quantisers.check_is_950),
    Fused(ops.trans_quant_param, prepare=quantisers.check_scales_to_pack),
    Fused(
        ops.convert_weight_to_int4pack,
        prepare=quantisers.check_weight_to_pack,
        finish=quantisers.place_packed_weight,
    ),
    # Products
    Fused(ops.quant_matmul, prepare=products.prepare_quant_matmul),
    Fused(ops.grouped_matmul, prepare=products.prepare_grouped),
    Fused(products.grouped_matmul, "npu_grouped_matmul.List"),
    Fused(ops.weight_quant_batchmatmul, prepare=products.prepare_weight_quant),
    Fused(ops.transpose_batchmatmul),
    Fused(ops.matmul_add_fp32, "_npu_matmul_add_fp32", chips=("910B", "910_93")),
    # Sampling
    Fused(ops.top_k_top_p, chips=("310P", "910B", "910_93", "950"), prepare=inference.warn_on_310p),
    # Experts
    Fused(ops.moe_gating_top_k_softmax),
    Fused(ops.moe_gating_top_k, differentiable=(0,)),
    Fused(
        ops.moe_init_routing_v2, int64=(2,), prepare=experts.prepare_routing, finish=experts.finish_routing
    ),
    Fused(ops.moe_token_permute, differentiable=(0,)),
    Fused(ops.moe_token_unpermute, differentiable=(0,)),
    # Recurrent layers
    Fused(ops.lstm, differentiable=(0, 1, 2), run=recurrent.run_lstm),
    Fused(ops.lstm_cell, differentiable=(0, 1, 2), run=recurrent.run_lstm_cell),
    Fused(ops.gru, differentiable=(0, 1), run=recurrent.run_gru),
)
