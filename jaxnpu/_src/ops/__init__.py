"""torch_npu's fused operators, each written once for NumPy's arrays and for JAX's."""
