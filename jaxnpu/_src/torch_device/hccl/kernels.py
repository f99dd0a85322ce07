"""The device's kernels of PyTorch's `c10d` operators, which take apart their arguments for the collectives.

DDP, FSDP and the functional collectives all come through these. The arguments that they leave unnamed say
whether the call is asynchronous, and how long it may take.
"""

import functools
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from jaxnpu._src.torch_device.hccl import backend, collectives, internals, rules
from jaxnpu._src.torch_device.hccl.internals import Boxed
from jaxnpu._src.torch_device.hccl.links import Link
from jaxnpu._src.torch_device.internals import BACKEND, Kernel, present_kernel
from jaxnpu._src.torch_device.record import count_modelled

Tensors = list[Tensor]


def _backend(group: Boxed) -> backend.ProcessGroupHCCL:
    return backend.backend_of(dist.ProcessGroup.unbox(group))


def _link(group: Boxed) -> Link:
    return _backend(group).link


def _name(reduction: Boxed) -> str:
    return dist.ReduceOp.RedOpType(reduction.op()).name


def _done(tensors: Tensors) -> Boxed:
    return internals.finished(tensors).boxed()


def _joined(lists: list[Tensors]) -> Tensors:
    """The one list of the process, or no tensors on a rank that is not the root."""
    return [t for tensors in lists for t in tensors]


def _barrier(t: Tensor, group: Boxed, *_: Any) -> Boxed:
    collectives.barrier(_link(group))
    return _done([])


def _all_reduce(tensors: Tensors, group: Boxed, reduction: Boxed, *_: Any) -> tuple[Tensors, Boxed]:
    collectives.all_reduce(_link(group), rules.only("all_reduce", tensors), _name(reduction))
    return tensors, _done(tensors)


def _all_reduce_coalesced(tensors: Tensors, group: Boxed, reduction: Boxed, *_: Any) -> Boxed:
    call = "all_reduce_coalesced"
    rules.check_tensors(call, tensors)
    for t in tensors:
        collectives.all_reduce(_link(group), t, _name(reduction), call)
    return _done(tensors)


def _reduce(tensors: Tensors, group: Boxed, reduction: Boxed, root: int, *_: Any) -> Boxed:
    collectives.reduce(_link(group), rules.only("reduce", tensors), _name(reduction), root)
    return _done(tensors)


def _broadcast(tensors: Tensors, group: Boxed, root: int, *_: Any) -> tuple[Tensors, Boxed]:
    collectives.broadcast(_link(group), rules.only("broadcast", tensors), root)
    return tensors, _done(tensors)


def _all_gather(
    outputs: list[Tensors], inputs: Tensors, group: Boxed, *_: Any
) -> tuple[list[Tensors], Boxed]:
    collectives.all_gather(_link(group), _joined(outputs), rules.only("all_gather", inputs))
    return outputs, _done(_joined(outputs))


def _all_gather_into_tensor(output: Tensor, t: Tensor, group: Boxed, *_: Any) -> tuple[Tensor, Boxed]:
    collectives.all_gather_into_tensor(_link(group), output, t)
    return output, _done([output])


def _all_gather_into_tensor_coalesced(outputs: Tensors, inputs: Tensors, group: Boxed, *_: Any) -> Boxed:
    for output, t in zip(outputs, inputs, strict=True):
        collectives.all_gather_into_tensor(_link(group), output, t, "all_gather_into_tensor_coalesced")
    return _done(outputs)


def _gather(outputs: list[Tensors], inputs: Tensors, group: Boxed, root: int, *_: Any) -> Boxed:
    collectives.gather(_link(group), _joined(outputs), rules.only("gather", inputs), root)
    return _done(_joined(outputs))


def _scatter(
    outputs: Tensors, inputs: list[Tensors], group: Boxed, root: int, *_: Any
) -> tuple[Tensors, Boxed]:
    collectives.scatter(_link(group), rules.only("scatter", outputs), _joined(inputs), root)
    return outputs, _done(outputs)


def _reduce_scatter(
    outputs: Tensors, inputs: list[Tensors], group: Boxed, reduction: Boxed, *_: Any
) -> tuple[Tensors, Boxed]:
    output = rules.only("reduce_scatter", outputs)
    collectives.reduce_scatter(_link(group), output, _joined(inputs), _name(reduction))
    return outputs, _done(outputs)


def _reduce_scatter_tensor(
    output: Tensor, t: Tensor, group: Boxed, reduction: Boxed, *_: Any
) -> tuple[Tensor, Boxed]:
    collectives.reduce_scatter_tensor(_link(group), output, t, _name(reduction))
    return output, _done([output])


def _reduce_scatter_tensor_coalesced(
    outputs: Tensors, inputs: Tensors, group: Boxed, reduction: Boxed, *_: Any
) -> Boxed:
    call = "reduce_scatter_tensor_coalesced"
    rules.check_tensors(call, inputs, outputs)
    for output, t in zip(outputs, inputs, strict=True):
        collectives.reduce_scatter_tensor(_link(group), output, t, _name(reduction), call)
    return _done(outputs)


def _all_to_all(outputs: Tensors, inputs: Tensors, group: Boxed, *_: Any) -> tuple[Tensors, Boxed]:
    collectives.all_to_all(_link(group), outputs, inputs)
    return outputs, _done(outputs)


def _all_to_all_single(
    output: Tensor, t: Tensor, group: Boxed, output_sizes: list[int], input_sizes: list[int], *_: Any
) -> Boxed:
    collectives.all_to_all_single(_link(group), output, t, output_sizes, input_sizes)
    return _done([output])


def _send(tensors: Tensors, group: Boxed, peer: int, tag: int) -> Boxed:
    return _backend(group).post.send(rules.only("send", tensors), peer, tag).boxed()


def _recv(tensors: Tensors, group: Boxed, peer: int, tag: int) -> Boxed:
    return _backend(group).post.recv(rules.only("recv", tensors), peer, tag).boxed()


KERNELS: dict[str, Kernel] = {
    "barrier": _barrier,
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce_coalesced,
    "reduce_": _reduce,
    "broadcast_": _broadcast,
    "allgather_": _all_gather,
    "_allgather_base_": _all_gather_into_tensor,
    "allgather_into_tensor_coalesced_": _all_gather_into_tensor_coalesced,
    "gather_": _gather,
    "scatter_": _scatter,
    "reduce_scatter_": _reduce_scatter,
    "_reduce_scatter_base_": _reduce_scatter_tensor,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_tensor_coalesced,
    "alltoall_": _all_to_all,
    "alltoall_base_": _all_to_all_single,
    "send": _send,
    "recv_": _recv,
}
# The calls that torch_npu's back end lacks, each with what to do instead.
ABSENT = {
    "recv_any_source_": "a recv from any source; name the source",
    "allgather_coalesced_": "all_gather_coalesced; call all_gather for each tensor",
    "gather_into_tensor_": "a gather into one tensor; use gather, or all_gather_into_tensor",  # PyTorch 2.14
}


def register(c10d: torch.library.Library) -> None:
    dist.Backend.register_backend("hccl", backend.create, extended_api=True, devices=["npu"])
    for name, kernel in KERNELS.items():
        c10d.impl(name, _for_hccl(name, functools.partial(_counted, name, kernel)), BACKEND)
    for name, advice in ABSENT.items():
        if internals.has_operator(name):
            c10d.impl(name, _for_hccl(name, functools.partial(_refuse, advice)), BACKEND)


def _for_hccl(name: str, kernel: Kernel) -> Kernel:
    """Leaves a group with another back end for the device, such as PyTorch's "fake", to PyTorch's kernel."""
    of_pytorch = present_kernel(name, BACKEND, namespace="c10d")
    place = internals.place_of_group(name)

    def either(*args: Any) -> Any:
        is_anothers = backend.has_another(dist.ProcessGroup.unbox(args[place]))
        return of_pytorch(*args) if is_anothers else kernel(*args)

    return either


def _counted(name: str, kernel: Kernel, *args: Any) -> Any:
    count_modelled(f"c10d::{name}")
    return kernel(*args)


def _refuse(advice: str, *_: Any) -> NoReturn:
    raise RuntimeError(f"HCCL does not support {advice}")
