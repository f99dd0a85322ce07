"""Routing on the 310P, for which torch_npu calls an older operator (MoeInitRoutingV2KernelNpuOpApi.cpp)."""

from typing import Any

import numpy as np
import torch

from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.fused.arrays import as_array, as_tensor
from jaxnpu._src.torch_device.fused.rows import Arguments
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import SETTINGS

# The arguments that it is not given, with the values that ask for what it does anyway.
_UNREAD = {"drop_pad_mode": 0, "expert_tokens_num_type": 0, "row_idx_type": 0}


def prepare_routing(arguments: Arguments) -> None:
    """The older operator always writes cumulative counts, whatever the flag says."""
    if SETTINGS.chip.name != "310P":
        return
    if arguments["quant_mode"] != -1:
        raise ValueError(f"quant_mode must be -1 on the 310P, got {arguments['quant_mode']}")
    if arguments["x"].dtype not in (torch.float16, torch.float32):
        raise TypeError(f"x must be float16 or float32 on the 310P, got {arguments['x'].dtype}")
    all_experts = [0, arguments["expert_num"]]
    if list(arguments["active_expert_range"]) not in ([], all_experts):
        raise NotImplementedError(f"on the 310P, active_expert_range is modelled only as {all_experts}")

    for name, value in _UNREAD.items():
        if arguments[name] != value:
            warn(f"npu_moe_init_routing_v2 ignores {name}={arguments[name]}, as on a 310P")
    if arguments["scale"] is not None:
        warn("npu_moe_init_routing_v2 ignores scale, as on a 310P")
    arguments.update(_UNREAD, scale=None, expert_tokens_num_flag=True)


def finish_routing(results: list[Any], arguments: Arguments) -> None:
    """Its counts are int32. In place of the scales come more counts, which it is told not to write."""
    if SETTINGS.chip.name != "310P":
        return
    counts = as_array(read(results[2])).astype(np.int32)
    results[2] = as_tensor(counts)
    results[3] = as_tensor(np.full_like(counts, uninitialised(counts.dtype)))
