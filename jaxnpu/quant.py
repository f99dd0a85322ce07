"""The encodings of quantised data, on arrays of NumPy, JAX and PyTorch. Importing this loads no JAX."""

from jaxnpu._src.quant.hifloat8 import from_hifloat8, to_hifloat8
from jaxnpu._src.quant.mx import dequantize_mx, pack_mx_scales, quantize_mx
from jaxnpu._src.quant.scale_words import pack_scale, unpack_scale

__all__ = [
    "dequantize_mx",
    "from_hifloat8",
    "pack_mx_scales",
    "pack_scale",
    "quantize_mx",
    "to_hifloat8",
    "unpack_scale",
]
