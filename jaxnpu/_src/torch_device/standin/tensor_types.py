"""`torch.npu.FloatTensor` and its kin."""

from typing import Any

import torch

from jaxnpu._src.torch_device.memory import is_npu


class TensorType(type):
    dtype: torch.dtype

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_npu(instance) and instance.dtype == cls.dtype

    def __call__(cls, *args: Any, device: torch.device | str | None = None) -> torch.Tensor:
        return getattr(torch, cls.__name__)(*args).to(device or "npu")


class StorageType(type):
    dtype: torch.dtype

    def __instancecheck__(cls, instance: Any) -> bool:
        is_typed = isinstance(instance, torch.TypedStorage)
        return is_typed and instance.device.type == "npu" and instance.dtype == cls.dtype

    def __call__(cls, *args: Any) -> torch.TypedStorage:
        return torch.TypedStorage(*args, dtype=cls.dtype, device="npu")


_NAMES = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")
BY_NAME = {
    name + ending: kind(
        name + ending, (), {"dtype": getattr(torch, f"{name}Tensor").dtype, "__module__": "torch.npu"}
    )
    for name in _NAMES
    for ending, kind in (("Tensor", TensorType), ("Storage", StorageType))
}


def named(kind: object) -> TensorType | None:
    """What `Tensor.type` was given, if it is one of these or its name."""
    if isinstance(kind, str) and kind.startswith("torch.npu."):
        kind = BY_NAME.get(kind.removeprefix("torch.npu."))
    return kind if isinstance(kind, TensorType) else None
