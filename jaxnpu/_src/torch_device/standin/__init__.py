"""What stands in for the package torch_npu. Its modules exist only in memory."""
