"""`torch_npu.distributed`: the two collectives whose ranks have shares of different sizes."""

import torch.distributed as dist
from torch import Tensor

from jaxnpu._src.torch_device.hccl import collectives, internals
from jaxnpu._src.torch_device.hccl.backend import ProcessGroupHCCL, backend_of, is_hccl_available
from jaxnpu._src.torch_device.hccl.collectives import Sizes
from jaxnpu._src.torch_device.hccl.links import Link
from jaxnpu._src.torch_device.record import count_modelled, warn

__all__ = [
    "ProcessGroupHCCL",
    "all_gather_into_tensor_uneven",
    "is_available",
    "is_hccl_available",
    "reduce_scatter_tensor_uneven",
]

is_available = dist.is_available


def reduce_scatter_tensor_uneven(
    output: Tensor,
    input: Tensor,
    input_split_sizes: Sizes = None,
    op: dist.ReduceOp = dist.ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Reduces `input` over the ranks, and gives rank `i` the next `input_split_sizes[i]` of its rows."""
    link = _link("reduce_scatter_tensor_uneven", group)
    if link is None:
        return None
    reduction = op.op if type(op) is dist.ReduceOp else op
    collectives.reduce_scatter_tensor_uneven(link, output, input, input_split_sizes, reduction.name)
    return internals.finished([output]) if async_op else None


def all_gather_into_tensor_uneven(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sizes = None,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Joins the inputs of the ranks, of which that of rank `i` fills `output_split_sizes[i]` rows."""
    link = _link("all_gather_into_tensor_uneven", group)
    if link is None:
        return None
    collectives.all_gather_into_tensor_uneven(link, output, input, output_split_sizes)
    return internals.finished([output]) if async_op else None


def _link(call: str, group: dist.ProcessGroup | None) -> Link | None:
    if dist.get_rank(group) < 0:
        warn(f"{call} does nothing on a rank that is not in its group")
        return None
    count_modelled(call)
    return backend_of(group or dist.group.WORLD).link
