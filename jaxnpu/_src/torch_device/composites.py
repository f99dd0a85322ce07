"""Operators that are written in the device's other operators, through which autograd differentiates them."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.functional import linear

from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.fallback import fallback
from jaxnpu._src.torch_device.record import count_unmodelled, warn


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A cell on an NPU takes half inputs with float weights, and computes in the inputs' type."""
    return linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))


def lstm_cell(
    x: Tensor,
    state: list[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    h, c = state
    sums = _linear(x, w_ih, b_ih) + _linear(h, w_hh, b_hh)
    i, f, g, o = sums.chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def gru_cell(
    x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Tensor:
    r_x, z_x, n_x = _linear(x, w_ih, b_ih).chunk(3, -1)
    r_h, z_h, n_h = _linear(h, w_hh, b_hh).chunk(3, -1)
    n = (n_x + (r_x + r_h).sigmoid() * n_h).tanh()
    return n + (z_x + z_h).sigmoid() * (h - n)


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
    """One call of the CPU's fused kernel, unless autograd or dropout needs the single steps."""
    name = "scaled_dot_product_attention"
    operator = internals.operator_named(name)
    tensors = (query, key, value, attn_mask)
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        return operator.decompose(*tensors, dropout_p, *rest, **options)
    if dropout_p:  # the fused kernel takes no generator, and would use the CPU's
        count_unmodelled(name)
        warn(f"the values of {name} are repeatable but not the device's, and later draws may not be either")
        return operator.decompose(*tensors, dropout_p, *rest, **options)
    return fallback(operator, *tensors, dropout_p, *rest, **options)
