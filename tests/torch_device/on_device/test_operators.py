"""PyTorch's own samples of every operator, on plain and on tiled inputs, beside the CPU."""

import itertools
import warnings

import pytest
import torch
import torch_npu
from torch.utils._pytree import tree_leaves, tree_map

# Their values are random or uninitialised, or they read the storage around a view, which a transfer drops.
NOT_COMPARABLE = (
    "empty",
    "rand",
    "dropout",
    "as_strided",
    "resize",
    "bernoulli",
    "multinomial",
    "normal",
    "rrelu",
    "uniform",
    "cauchy",
    "exponential",
    "geometric",
    "log_normal",
    "lowrank",
    "jiterator",
)
DIFFERENT_ON_A_DEVICE = {
    **dict.fromkeys(("sparse.sampled_addmm", "sparse.mm.reduce", "to_sparse"), "sparse tensors are refused"),
    **dict.fromkeys(("double", "float_power"), "a cast to float64 gives float32"),
    "to": "a sample asks for channels-last",
    "tensor_split": "its indices must stay on the CPU",
    "nn.functional.fractional_max_pool3d": "random",
    "nn.functional.scaled_dot_product_attention": "a sample has dropout",
    "nn.functional.multi_head_attention_forward": "a sample has dropout",
}


def moved(x, device, tiled):
    if not isinstance(x, torch.Tensor):
        return device if x == "cpu" or x == torch.device("cpu") else x
    y = x.detach().to(device, copy=True)
    if tiled and y.dim() >= 2 and y.dtype == torch.float32:
        y = torch_npu.npu_format_cast(y, 29)
    return y.requires_grad_(x.requires_grad)


def results(op, sample, device, tiled=False):
    inputs = tree_map(lambda x: moved(x, device, tiled), (sample.input, sample.args, sample.kwargs))
    outputs = [y for y in tree_leaves(op(inputs[0], *inputs[1], **inputs[2])) if isinstance(y, torch.Tensor)]
    leaves = [x for x in tree_leaves(inputs) if isinstance(x, torch.Tensor) and x.requires_grad]
    total = sum(y.abs().sum() for y in outputs if y.requires_grad)
    gradients = torch.autograd.grad(total, leaves, allow_unused=True) if torch.is_tensor(total) else ()
    # The inputs are compared too, since a kernel may write to one though its schema does not say so.
    given = [x for x in tree_leaves(inputs) if isinstance(x, torch.Tensor)]
    return [y.detach().cpu() for y in (*outputs, *gradients, *given) if y is not None]


@pytest.mark.slow
def test_operator_samples():
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    failed, compared = {}, set()
    for op in op_db:
        if torch.float32 not in op.supported_dtypes("cpu") or any(word in op.name for word in NOT_COMPARABLE):
            continue
        differentiable = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
        for sample in itertools.islice(
            op.sample_inputs("cpu", torch.float32, requires_grad=differentiable), 4
        ):
            try:
                expected = results(op, sample, "cpu")
            except (RuntimeError, NotImplementedError):
                continue  # the CPU has no gradient for this sum
            compared.add(op.full_name)
            try:
                for tiled in (False, True):
                    got = results(op, sample, "npu", tiled)
                    torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-3, equal_nan=True)
            except Exception as error:
                failed[op.full_name] = str(error)[:200]
    print(f"{len(compared)} operators were compared")
    assert len(compared) > 600
    assert failed.keys() == DIFFERENT_ON_A_DEVICE.keys(), "\n".join(map(str, failed.items()))
