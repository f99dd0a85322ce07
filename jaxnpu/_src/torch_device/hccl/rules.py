"""What HCCL takes and refuses, by torch_npu's csrc/distributed/ProcessGroupHCCL.cpp and HCCLUtils.cpp."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.hccl import internals
from jaxnpu._src.torch_device.hccl.elements import is_tiled
from jaxnpu._src.torch_device.settings import SETTINGS


class Use(enum.Enum):
    """The most that HCCL does with an element type. It moves all that have a use."""

    MOVED = enum.auto()
    REDUCED = enum.auto()
    REDUCED_ON_950 = enum.auto()
    WIDENED = enum.auto()  # torch_npu converts it to int32, but only for all_reduce and reduce


TYPES = {
    torch.bool: Use.WIDENED,
    torch.uint8: Use.WIDENED,
    torch.uint16: Use.MOVED,
    torch.uint32: Use.MOVED,
    torch.uint64: Use.REDUCED_ON_950,
    torch.int8: Use.REDUCED,
    torch.int16: Use.REDUCED,
    torch.int32: Use.REDUCED,
    torch.int64: Use.REDUCED,
    torch.float8_e4m3fn: Use.MOVED,
    torch.float8_e5m2: Use.MOVED,
    torch.float16: Use.REDUCED,
    torch.bfloat16: Use.REDUCED,
    torch.float32: Use.REDUCED,
    torch.float64: Use.REDUCED_ON_950,
}
# For AVG, torch_npu divides HCCL's sum.
REDUCTIONS = {"SUM": np.add, "AVG": np.add, "PRODUCT": np.multiply, "MIN": np.minimum, "MAX": np.maximum}
# The keys of `hccl_config` whose values torch_npu checks. It ignores all others.
CONFIG_TYPES = {
    "group_name": str,
    "hccl_algo": str,
    "hccl_buffer_name": str,
    "hccl_buffer_size": int,
    "hccl_exec_timeout": int,
    "hccl_job_id": int,
    "hccl_op_expansion_mode": int,
    "hccl_retry_enable": str,
    "hccl_retry_params": str,
    "hccl_sdma_qos": int,
    "hccl_world_rank_id": int,
    "qos_service_level": int,
    "qos_traffic_class": int,
}


class Operand(NamedTuple):
    """What a call asks of its inputs, or of its outputs.

    Attributes:
      may_be_permuted: whether any dense tensor will do, and not only a contiguous one.
      may_be_tiled: false where torch_npu would hand HCCL the tiles as if they were rows.
    """

    may_be_permuted: bool = False
    may_be_tiled: bool = True


class Call(NamedTuple):
    """One row of the table."""

    inputs: Operand
    outputs: Operand
    widens: bool = False


_CONTIGUOUS = Operand()
_DENSE = Operand(may_be_permuted=True)
_PLAIN = Operand(may_be_tiled=False)
_PLAIN_AND_DENSE = Operand(may_be_permuted=True, may_be_tiled=False)

CALLS = {
    "all_reduce": Call(_CONTIGUOUS, _CONTIGUOUS, widens=True),
    "all_reduce_coalesced": Call(_DENSE, _DENSE, widens=True),
    "reduce": Call(_CONTIGUOUS, _CONTIGUOUS, widens=True),
    "broadcast": Call(_CONTIGUOUS, _CONTIGUOUS),
    "all_gather": Call(_CONTIGUOUS, _DENSE),
    "all_gather_into_tensor": Call(_CONTIGUOUS, _PLAIN),
    "all_gather_into_tensor_coalesced": Call(_DENSE, _PLAIN_AND_DENSE),
    "all_gather_into_tensor_uneven": Call(_CONTIGUOUS, _PLAIN),
    "gather": Call(_CONTIGUOUS, _DENSE),
    "scatter": Call(_DENSE, _PLAIN),
    "reduce_scatter": Call(_DENSE, _PLAIN),
    "reduce_scatter_tensor": Call(_PLAIN, _PLAIN_AND_DENSE),
    "reduce_scatter_tensor_coalesced": Call(_PLAIN_AND_DENSE, _PLAIN_AND_DENSE),
    "reduce_scatter_tensor_uneven": Call(_CONTIGUOUS, _PLAIN),
    "all_to_all": Call(_CONTIGUOUS, _CONTIGUOUS),
    "all_to_all_single": Call(_CONTIGUOUS, _CONTIGUOUS),
    "send": Call(_CONTIGUOUS, _CONTIGUOUS),
    "recv": Call(_CONTIGUOUS, _CONTIGUOUS),
}


def check_tensors(call: str, inputs: Sequence[Tensor] = (), outputs: Sequence[Tensor] = ()) -> None:
    """Refuses tensors that a call does not take, alone or together."""
    for t in inputs:
        _check_tensor(call, t, CALLS[call].inputs)
    for t in outputs:
        _check_tensor(call, t, CALLS[call].outputs)
    devices = {t.device for t in (*inputs, *outputs)}
    if len(devices) > 1:
        raise RuntimeError(f"HCCL's {call} needs its tensors on the same device, got {_listed(devices)}")
    types = {t.dtype for t in (*inputs, *outputs)}
    if len(types) > 1:
        raise RuntimeError(f"HCCL's {call} needs tensors of the same type, got {_listed(types)}")


def _check_tensor(call: str, t: Tensor, operand: Operand) -> None:
    if not is_npu(t):
        raise RuntimeError(f"HCCL's {call} takes only tensors on the npu device, got one on {t.device}")
    if t.dtype not in TYPES:
        raise RuntimeError(f"HCCL does not support the data type {t.dtype}; it takes {_listed(TYPES)}")
    is_in_order = internals.is_dense(t) if operand.may_be_permuted else _is_contiguous(t)
    if not is_in_order:
        needed = "dense and non-overlapping" if operand.may_be_permuted else "contiguous"
        raise RuntimeError(
            f"the tensors of HCCL's {call} must be {needed}, but one has shape {tuple(t.shape)} and "
            f"strides {t.stride()}; call contiguous() on it"
        )
    if not is_tiled(t):
        return
    if t.storage_offset():
        raise RuntimeError(
            f"HCCL takes a tensor in an internal format only if its storage_offset is 0, "
            f"got {t.storage_offset()}; cast it to ND first"
        )
    if not operand.may_be_tiled:
        raise NotImplementedError(
            f"on a card, {call} gives wrong values with this tensor in an internal format; cast it to ND"
        )


def _is_contiguous(t: Tensor) -> bool:
    """As in torch_npu, a tensor whose channels come last counts too."""
    orders = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    return any(t.is_contiguous(memory_format=order) for order in orders)


def check_reduction(call: str, reduction: str, dtype: torch.dtype) -> None:
    uses = {Use.REDUCED}
    if CALLS[call].widens:
        uses.add(Use.WIDENED)
    if SETTINGS.chip.name == "950":
        uses.add(Use.REDUCED_ON_950)
    if TYPES[dtype] not in uses:
        taken = [each for each, use in TYPES.items() if use in uses]
        raise RuntimeError(
            f"HCCL's {call} does not support the data type {dtype} on the {SETTINGS.chip.name}; "
            f"it takes {_listed(taken)}"
        )
    if reduction == "PREMUL_SUM":  # PyTorch gives a kernel in Python no way to read the factor
        raise NotImplementedError("ReduceOp.PREMUL_SUM is not modelled: multiply first, and use SUM")
    if reduction not in REDUCTIONS:
        raise RuntimeError(f"HCCL does not support ReduceOp.{reduction}; it has {', '.join(REDUCTIONS)}")


def only(call: str, tensors: Sequence[Tensor]) -> Tensor:
    """The one tensor of a list. PyTorch's interface has room for one on each device of a process."""
    if len(tensors) != 1:
        raise RuntimeError(f"HCCL's {call} takes one tensor in each process, got {len(tensors)}")
    return tensors[0]


def check_rank(call: str, rank: int, ranks: int) -> None:
    if not 0 <= rank < ranks:
        raise ValueError(f"{call} got the invalid rank {rank}; this group has the ranks 0 to {ranks - 1}")


def check_one_for_each(call: str, tensors: Sequence[Tensor], ranks: int) -> None:
    if len(tensors) != ranks:
        raise RuntimeError(f"{call} needs a list with a tensor for each of {ranks} ranks, got {len(tensors)}")


def check_whole(call: str, whole: Tensor, part: Tensor, ranks: int) -> None:
    if whole.numel() != part.numel() * ranks:
        raise RuntimeError(
            f"{call} needs one tensor of world_size times the size of the other, "
            f"but {whole.numel()} elements are not {ranks} times {part.numel()}"
        )


def split_counts(call: str, t: Tensor, sizes: Sequence[int] | None, ranks: int) -> list[int]:
    """How many of the elements belong to each rank, given how many rows do. No sizes mean equal shares."""
    if t.dim() == 0:
        raise RuntimeError(f"{call} splits dim 0, so it takes no scalar tensor; reshape it to (1,)")
    rows = t.shape[0]
    if not sizes:
        if rows % ranks:
            raise RuntimeError(f"{call} cannot divide dim 0, of {rows}, equally among {ranks} ranks")
        sizes = [rows // ranks] * ranks
    if len(sizes) != ranks or sum(sizes) != rows or min(sizes) < 0:
        raise RuntimeError(
            f"{call} needs {ranks} split sizes that add up to dim 0, which is {rows}; got {list(sizes)}"
        )
    row = t.shape[1:].numel()
    return [size * row for size in sizes]


def check_config(config: Mapping[str, object]) -> None:
    for key, kind in CONFIG_TYPES.items():
        if key in config and not isinstance(config[key], kind):
            raise RuntimeError(f"{key} in hccl_config must be of type {kind.__name__}, got {config[key]!r}")


def _listed(things: Iterable[object]) -> str:
    return ", ".join(sorted(str(thing).removeprefix("torch.") for thing in things))
