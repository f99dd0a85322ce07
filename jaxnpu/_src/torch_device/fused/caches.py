"""The rows for rotary embeddings and caches."""

from jaxnpu._src.ops import rotary
from jaxnpu._src.torch_device.fused.rows import Fused

ROWS = (
    # Rotary embeddings
    Fused(rotary.rotary_mul, differentiable=(0,)),
    Fused(rotary.interleave_rope),
    Fused(rotary.apply_rotary_pos_emb, returns_written=True),
)
