"""torch_npu's own `GradScaler` (npu/amp/grad_scaler.py). It overrides private methods of PyTorch's."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import OptState
from torch.optim import Optimizer

from jaxnpu._src.torch_device.autocast import warn_if_saturating
from jaxnpu._src.torch_device.devices import is_npu


class GradScaler(torch.amp.GradScaler):
    """Scales the loss, so that float16 gradients do not underflow.

    Unlike PyTorch's, it has one flag for an overflow. Once that is set, it skips every optimiser until the
    next `update`. Without `dynamic` the scale is fixed, and no step is skipped.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        if enabled and growth_factor <= 1:
            raise ValueError(f"growth_factor must be above 1, got {growth_factor}")
        if enabled and backoff_factor >= 1:
            raise ValueError(f"backoff_factor must be below 1, got {backoff_factor}")
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic
        self._has_overflow = False
        if enabled and dynamic:
            warn_if_saturating()

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            if not is_npu(outputs):
                raise ValueError(f"this scaler takes tensors on the npu device, got one on {outputs.device}")
            return super().scale(outputs)
        if not isinstance(outputs, Iterable):
            raise TypeError(f"outputs must be a tensor or an iterable of them, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        if not self._enabled:
            return
        scale, _ = self._check_scale_growth_tracker("unscale_")
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is not OptState.READY:
            raise RuntimeError("call unscale_ once for an optimiser, between update and step")
        # PyTorch's scaler inverts the scale in float64, which the card avoids.
        flags = self._unscale_grads_(optimizer, scale.reciprocal(), torch.zeros_like(scale), False)
        state["found_inf_per_device"] = flags
        state["stage"] = OptState.UNSCALED

    def _unscale_grads_(
        self, optimizer: Optimizer, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool
    ) -> dict[torch.device, Tensor]:
        if not (allow_fp16 or hasattr(optimizer, "is_fused_optimizer")):
            _refuse_float16_gradients(optimizer)
        flags = super()._unscale_grads_(optimizer, inv_scale, found_inf, True)
        if self._dynamic and any(flag.item() for flag in flags.values()):
            self._has_overflow = True
        # So an optimiser without gradients takes its step too.
        return {found_inf.device: found_inf.fill_(self._has_overflow)}

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not (self._enabled and getattr(optimizer, "_step_supports_amp_scaling", False)):
            return super().step(optimizer, *args, **kwargs)
        self._check_scale_growth_tracker("step")
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is OptState.STEPPED or "closure" in kwargs:
            raise RuntimeError("call step once for an optimiser after each update, and without a closure")
        try:
            result = optimizer.step(*args, **kwargs, grad_scaler=self)
        except TypeError as error:
            if "grad_scaler" in str(error):
                raise TypeError(
                    f"{error}. That is so on a card too: torch_npu's GradScaler passes itself to a fused "
                    "optimiser, and PyTorch's own no longer take it. Make the optimiser without fused=True, "
                    "or use bfloat16, or torch.amp.GradScaler('npu')"
                ) from None
            raise
        state["stage"] = OptState.STEPPED
        return result

    def _maybe_opt_step(
        self, optimizer: Optimizer, optimizer_state: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        return None if self._has_overflow else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        scale, good_steps = self._check_scale_growth_tracker("update")
        if new_scale is not None:
            self._scale = _as_scale(new_scale, scale)
        elif self._has_overflow:
            scale.mul_(self._backoff_factor)
            good_steps.zero_()
        elif self._dynamic and good_steps.add_(1).item() == self._growth_interval:
            grown = scale * self._growth_factor
            self._scale = scale if grown.isinf() else grown
            good_steps.zero_()
        self._per_optimizer_states.clear()
        self._has_overflow = False

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self._enabled:
            state["dynamic"] = self._dynamic
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if not self._enabled:
            return
        if "dynamic" not in state_dict:
            raise KeyError("torch_npu's GradScaler needs 'dynamic' in the state, which PyTorch's omits")
        self._dynamic = state_dict["dynamic"]


def _refuse_float16_gradients(optimizer: Optimizer) -> None:
    for group in optimizer.param_groups:
        if any(p.grad is not None and p.grad.dtype == torch.float16 for p in group["params"]):
            raise TypeError("a scaler cannot unscale float16 gradients; keep the parameters in float32")


def _as_scale(new_scale: object, old_scale: Tensor) -> Tensor:
    if isinstance(new_scale, float):
        return torch.full_like(old_scale, new_scale)
    if not (isinstance(new_scale, Tensor) and is_npu(new_scale) and new_scale.dtype == torch.float32):
        raise TypeError(f"new_scale must be a float, or a float32 tensor on the device; got {new_scale!r}")
    if new_scale.numel() != 1 or new_scale.requires_grad:
        raise ValueError(f"new_scale must have one element, and need no gradient; got {new_scale!r}")
    return new_scale
