"""The algebra of shapes, strides and offsets, with PyTorch's results."""
