"""What vllm-ascend needs beside torch_npu. Python imports this at start-up, so it loads nothing heavy."""

import sys
from types import ModuleType

import wrapt
from stubs import add_stubs

# Huawei's packages that are imported at start-up, but called only for sleep mode and for other models.
add_stubs("acl.rt", "memcpy")
add_stubs(
    "fla_npu.ops.ascendc",
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "chunk_gated_delta_rule_fwd_h",
    "chunk_kda_fwd",
    "recurrent_gated_delta_rule",
    "recurrent_kda",
)

# vLLM's allocator for CUDA needs the driver. vLLM goes on without the module, but only if it is not found.
sys.modules["vllm.cumem_allocator"] = None


@wrapt.when_imported("torch")
def declare_torchvisions_operators(torch: ModuleType) -> None:
    """PyPI's torchvision is built for CUDA. Beside a PyTorch that is not, its import misses these two."""
    if torch.version.cuda is None:
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou) -> Tensor")


@wrapt.when_imported("triton")
def adapt_triton(triton: ModuleType) -> None:
    import ascend_dialect

    ascend_dialect.apply()


@wrapt.when_imported("vllm_ascend._build_info")
def name_the_chip(build_info: ModuleType) -> None:
    """PyPI's wheel notes that it was built for the 910B, and then refuses any other chip."""
    import torch

    if "310P" in torch.npu.get_device_name():
        build_info.__device_type__ = "_310P"
