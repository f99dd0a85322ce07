"""PyTorch's `npu` device and a stand-in for torch_npu: an adapter over the other rooms' rules."""
