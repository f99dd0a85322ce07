"""The rows for rotary embeddings and caches."""

from jaxnpu._src.torch_device.fused.rows import Fused

ROWS: tuple[Fused, ...] = ()
