"""The operators that make quantised data, and read it back."""

from jaxnpu._src.ops.dynamic_quant import dynamic_block_quant, dynamic_quant
from jaxnpu._src.ops.mx_quant import (
    dynamic_mx_quant,
    dynamic_mx_quant_with_dual_axis,
    grouped_dynamic_mx_quant,
)
from jaxnpu._src.ops.packing import convert_weight_to_int4pack, trans_quant_param
from jaxnpu._src.ops.static_quant import anti_quant, quantize

__all__ = [
    "anti_quant",
    "convert_weight_to_int4pack",
    "dynamic_block_quant",
    "dynamic_mx_quant",
    "dynamic_mx_quant_with_dual_axis",
    "dynamic_quant",
    "grouped_dynamic_mx_quant",
    "quantize",
    "trans_quant_param",
]
