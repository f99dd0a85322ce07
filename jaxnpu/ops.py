"""torch_npu's fused operators, as pure functions of arrays and tensors. Importing this loads no JAX."""

# ruff: noqa: F403
from jaxnpu._src.ops import attention as _attention
from jaxnpu._src.ops import caches as _caches
from jaxnpu._src.ops import experts as _experts
from jaxnpu._src.ops import inference as _inference
from jaxnpu._src.ops import products as _products
from jaxnpu._src.ops import quantisers as _quantisers
from jaxnpu._src.ops import recurrent as _recurrent
from jaxnpu._src.ops import rotary as _rotary
from jaxnpu._src.ops.activations import clipped_swiglu, fast_gelu, swiglu
from jaxnpu._src.ops.attention import *
from jaxnpu._src.ops.caches import *
from jaxnpu._src.ops.experts import *
from jaxnpu._src.ops.inference import *
from jaxnpu._src.ops.norms import add_rms_norm, rms_norm
from jaxnpu._src.ops.products import *
from jaxnpu._src.ops.quantisers import *
from jaxnpu._src.ops.recurrent import *
from jaxnpu._src.ops.rotary import *

__all__ = ["add_rms_norm", "clipped_swiglu", "fast_gelu", "rms_norm", "swiglu"]
__all__ += _attention.__all__
__all__ += _inference.__all__
__all__ += _rotary.__all__
__all__ += _caches.__all__
__all__ += _quantisers.__all__
__all__ += _products.__all__
__all__ += _experts.__all__
__all__ += _recurrent.__all__
