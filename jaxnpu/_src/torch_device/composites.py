"""Operators that are written in the device's other operators, through which autograd differentiates them."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.fallback import fallback
from jaxnpu._src.torch_device.record import count_unmodelled, warn


def refuse_packed(*_: object) -> NoReturn:
    raise NotImplementedError("of the recurrent layers, only the LSTM is modelled on packed sequences")


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    *rest: Any,
    **options: Any,
) -> Tensor:
    """One call of the CPU's fused kernel, unless a tracer, autograd or dropout needs the single steps."""
    name = "scaled_dot_product_attention"
    operator = internals.operator_named(name)
    tensors = (query, key, value, attn_mask)
    is_recorded = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
    if is_recorded or internals.is_traced(query):
        return operator.decompose(*tensors, dropout_p, *rest, **options)
    if dropout_p:  # the fused kernel takes no generator, and would use the CPU's
        count_unmodelled(name)
        warn(f"the values of {name} are repeatable but not the device's, and later draws may not be either")
        return operator.decompose(*tensors, dropout_p, *rest, **options)
    return fallback(operator, *tensors, dropout_p, *rest, **options)
