"""`torch_npu.optim`: PyTorch's own rules of update, with the signatures and limits of the fused optimisers.

On a card, a fused optimiser moves the parameters and their gradients into one storage for each type, when it
first sees gradients (optim/npu_fused_optim_base.py). Here they stay where they are.
"""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, required

from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.record import warn

__all__ = [
    "NpuFusedAdadelta",
    "NpuFusedAdam",
    "NpuFusedAdamP",
    "NpuFusedAdamW",
    "NpuFusedBertAdam",
    "NpuFusedLamb",
    "NpuFusedOptimizerBase",
    "NpuFusedRMSprop",
    "NpuFusedRMSpropTF",
    "NpuFusedSGD",
]


class NpuFusedOptimizerBase(torch.optim.Optimizer):
    """Comes before one of PyTorch's optimisers among the bases of a class."""

    is_fused_optimizer = True
    _first_gradients: dict[Tensor, Tensor] | None = None  # by their parameters

    def _gradients(self) -> dict[Tensor, Tensor]:
        """The present gradients. The first that there are, are those to which a card would bind."""
        params = (p for group in self.param_groups for p in group["params"])
        gradients = {p: p.grad for p in params if p.grad is not None}
        if not self._first_gradients:
            for p, gradient in gradients.items():
                _check_can_combine(p, gradient)
            self._first_gradients = gradients
        return gradients

    def _gradients_to_use(self) -> list[Tensor]:
        gradients = list(self._gradients().values())
        first = (self._first_gradients or {}).values()
        if list(map(id, gradients)) != list(map(id, first)):
            warn(
                f"on a card, {type(self).__name__} goes on using the gradient tensors that it saw first, but "
                "they were replaced, added or removed since, as by Module.zero_grad(). Here it uses the new "
                "ones. Clear gradients with the optimiser's own zero_grad()"
            )
        return gradients

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        self._gradients_to_use()
        # PyTorch wraps the `step` of each class in one that runs the hooks, and they must not run twice.
        inspect.unwrap(super().step.__func__)(self)
        return loss

    def zero_grad(self, set_to_none: bool = False) -> None:
        if set_to_none:
            raise ValueError("a fused optimiser keeps its gradient tensors, so set_to_none must be False")
        self._gradients()
        super().zero_grad(set_to_none=False)

    @torch.no_grad()
    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        """Scales the gradients down to a joint norm of `max_norm`. Returns their norm before, in float32."""
        gradients = self._gradients_to_use()
        if not gradients:
            raise ValueError("there are no gradients to clip; call backward first")
        joined = torch.cat([gradient.float().flatten() for gradient in gradients])
        norm = torch.linalg.vector_norm(joined, float(norm_type))
        factor = max_norm / (norm + 1e-6)
        if factor < 1:
            for gradient in gradients:
                gradient.mul_(factor)
        return norm

    def get_combined_params(self) -> NoReturn:
        raise NotImplementedError("the combined storage of a fused optimiser is not modelled")

    get_combined_grads = get_combined_params


def _check_can_combine(p: Tensor, gradient: Tensor) -> None:
    if p.dtype not in (torch.float32, torch.float16):
        raise TypeError(f"a fused optimiser takes float32 or float16 parameters, got {p.dtype}")
    if not is_npu(p):
        raise RuntimeError(f"a fused optimiser takes parameters on the npu device, got one on {p.device}")
    if not (p.is_contiguous() and gradient.is_contiguous()):
        raise RuntimeError("a fused optimiser takes only contiguous parameters and gradients")


# Each passes `foreach=False`, since torch_npu's use no `_foreach` operator, which the card might refuse.


class NpuFusedSGD(NpuFusedOptimizerBase, torch.optim.SGD):
    def __init__(
        self,
        params: ParamsT,
        lr: Any = required,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        if lr is required:
            params = list(params)
            if not all(isinstance(group, dict) and "lr" in group for group in params):
                raise ValueError("NpuFusedSGD has no default for lr; pass it, or put it in every group")
        default_lr = 0.0 if lr is required else lr
        super().__init__(params, default_lr, momentum, dampening, weight_decay, nesterov, foreach=False)
        self.defaults["lr"] = lr


class NpuFusedAdam(NpuFusedOptimizerBase, torch.optim.Adam):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        beta1, beta2 = map(float, betas)  # PyTorch refuses an integer, as in (0, 0.9)
        super().__init__(params, lr, (beta1, beta2), eps, weight_decay, amsgrad, foreach=False)


class NpuFusedAdamW(NpuFusedOptimizerBase, torch.optim.AdamW):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        beta1, beta2 = map(float, betas)
        super().__init__(params, lr, (beta1, beta2), eps, weight_decay, amsgrad, foreach=False)


class NpuFusedAdadelta(NpuFusedOptimizerBase, torch.optim.Adadelta):
    def __init__(
        self, params: ParamsT, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0
    ) -> None:
        super().__init__(params, lr, rho, eps, weight_decay, foreach=False)


class NpuFusedRMSprop(NpuFusedOptimizerBase, torch.optim.RMSprop):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(params, lr, alpha, eps, weight_decay, momentum, centered, foreach=False)


class _NotModelled(NpuFusedOptimizerBase):
    """Can be imported, since libraries import optimisers that they may never make."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError(
            f"{type(self).__name__} is not modelled. The fused SGD, Adam, AdamW, Adadelta and RMSprop are"
        )


class NpuFusedAdamP(_NotModelled):
    pass


class NpuFusedBertAdam(_NotModelled):
    pass


class NpuFusedLamb(_NotModelled):
    pass


class NpuFusedRMSpropTF(_NotModelled):
    pass
