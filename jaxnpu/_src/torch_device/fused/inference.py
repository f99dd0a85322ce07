"""The rows for attention for inference."""

from jaxnpu._src.torch_device.fused.rows import Fused

ROWS: tuple[Fused, ...] = ()
