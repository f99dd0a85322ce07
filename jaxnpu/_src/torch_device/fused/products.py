"""The rows for products."""

from jaxnpu._src.torch_device.fused.rows import Fused

ROWS: tuple[Fused, ...] = ()
