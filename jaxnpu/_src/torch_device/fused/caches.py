"""The rows for rotary embeddings and caches."""

from jaxnpu._src.ops import caches, rotary
from jaxnpu._src.torch_device.fused.rows import Fused

ROWS = (
    # Rotary embeddings
    Fused(rotary.rotary_mul, differentiable=(0,)),
    Fused(rotary.interleave_rope),
    Fused(rotary.apply_rotary_pos_emb, returns_written=True),
    # Caches
    Fused(caches.scatter_pa_kv_cache),
    Fused(caches.reshape_and_cache, "_npu_reshape_and_cache"),
    Fused(caches.gather_pa_kv_cache),
    Fused(caches.scatter_nd_update_, returns_written=True),
    Fused(caches.scatter_nd_update),
    Fused(caches.kv_rmsnorm_rope_cache, returns_written=True),
)
