"""The `NpuTensor` pytree and its operations."""
