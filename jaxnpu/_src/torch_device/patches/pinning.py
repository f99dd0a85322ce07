"""Pinned memory, which here is ordinary memory with a mark."""

from collections.abc import Callable
from typing import Any

import torch

from jaxnpu._src.torch_device.patches.wrapping import FACTORIES, NEW_METHODS, wrap


def pinned(t: torch.Tensor) -> torch.Tensor:
    if t.device.type != "cpu":
        raise RuntimeError(f"only a CPU tensor can be pinned, but this is on {t.device}")
    t.untyped_storage().is_marked_pinned = True
    return t


def _is_pinned(t: torch.Tensor, device: object = None) -> bool:
    return t.layout == torch.strided and hasattr(t.untyped_storage(), "is_marked_pinned")


def _pin_memory(t: torch.Tensor, device: object = None) -> torch.Tensor:
    return t if _is_pinned(t) else pinned(t.clone())


def _factory(original: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
    if not kwargs.get("pin_memory"):
        return original(*args, **kwargs)
    return pinned(original(*args, **kwargs | {"pin_memory": False}))


def apply() -> None:
    torch.Tensor.is_pinned, torch.Tensor.pin_memory = _is_pinned, _pin_memory
    for owner, names in ((torch, FACTORIES), (torch.Tensor, NEW_METHODS)):
        for name in names:
            wrap(owner, name, _factory)
