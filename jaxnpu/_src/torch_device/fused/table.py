"""The table of fused operators. A new one is a function in `npu.ops`, and a row here."""

from jaxnpu._src.ops import activations, norms
from jaxnpu._src.torch_device.fused import attention, caches, experts, inference, products, quantisers
from jaxnpu._src.torch_device.fused.rows import Fused

FUSED = (
    # Norms and activations
    Fused(norms.rms_norm, differentiable=(0,)),
    Fused(norms.add_rms_norm),
    Fused(activations.swiglu, differentiable=(0,)),
    Fused(activations.clipped_swiglu),
    Fused(activations.fast_gelu, differentiable=(0,)),
    Fused(activations.fast_gelu, "fast_gelu", differentiable=(0,)),
    *attention.ROWS,
    *inference.ROWS,
    *caches.ROWS,
    *quantisers.ROWS,
    *products.ROWS,
    *experts.ROWS,
)
