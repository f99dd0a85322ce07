"""Pinned memory, which here is ordinary memory with a mark."""

from collections.abc import Callable
from typing import Any

import torch


def pinned(t: torch.Tensor) -> torch.Tensor:
    """`t` itself, with its storage marked as pinned."""
    if t.device.type != "cpu":
        raise RuntimeError(f"only a CPU tensor can be pinned, but this is on {t.device}")
    t.untyped_storage().is_marked_pinned = True
    return t


def is_pinned(t: torch.Tensor, device: object = None) -> bool:
    return t.layout == torch.strided and hasattr(t.untyped_storage(), "is_marked_pinned")


def pin_memory(t: torch.Tensor, device: object = None) -> torch.Tensor:
    return t if is_pinned(t) else pinned(t.clone())


def factory(original: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
    """Serves `pin_memory=True`, for which PyTorch would ask the device for an allocator."""
    if not kwargs.get("pin_memory"):
        return original(*args, **kwargs)
    kwargs["pin_memory"] = False
    return pinned(original(*args, **kwargs))
