"""The rows for attention for training."""

from jaxnpu._src.torch_device.fused.rows import Fused

ROWS: tuple[Fused, ...] = ()
