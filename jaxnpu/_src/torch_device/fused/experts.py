"""The rows for expert routing and recurrent operators."""

from jaxnpu._src.torch_device.fused.rows import Fused

ROWS: tuple[Fused, ...] = ()
