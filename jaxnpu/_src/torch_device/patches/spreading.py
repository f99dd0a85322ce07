"""The copies by which `nn.DataParallel` spreads a batch and a model over devices, and joins the results."""

from collections.abc import Sequence

import torch
from torch import Tensor

from jaxnpu._src.torch_device.devices import npu


def scatter(
    t: Tensor, indices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: object
) -> list[Tensor]:
    parts = t.chunk(len(indices), dim) if sizes is None else t.split(list(sizes), dim)
    return [part.to(npu(index)) for part, index in zip(parts, indices, strict=False)]  # a batch may be short


def gather(parts: Sequence[Tensor], dim: int, index: int) -> Tensor:
    """The index -1 is the CPU."""
    target = "cpu" if index == -1 else npu(index)
    return torch.cat([part.to(target) for part in parts], dim)


def broadcast(tensors: Sequence[Tensor], indices: Sequence[int], buffer_size: int) -> list[list[Tensor]]:
    return [[t.to(npu(index)) for t in tensors] for index in indices]


def has_nccl(tensors: Sequence[Tensor]) -> bool:
    """Without it, PyTorch sums the gradients by plain copies."""
    return False
