"""The operators that make quantised data, and read it back."""

from jaxnpu._src.ops.packing import convert_weight_to_int4pack, trans_quant_param

__all__ = ["convert_weight_to_int4pack", "trans_quant_param"]
