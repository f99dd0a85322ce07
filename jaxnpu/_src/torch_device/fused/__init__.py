"""Serves the functions of `npu.ops` as torch_npu's fused operators, by one bridge and one table."""
