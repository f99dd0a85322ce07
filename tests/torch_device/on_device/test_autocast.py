"""Autocast, against PyTorch's own lists for CUDA and against casts that are written out on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import nn
from torch.utils.checkpoint import checkpoint

from jaxnpu._src.torch_device.autocast import POLICIES

X, W = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(0))
HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


def test_the_lists_are_cudas_but_for_a_few():
    names = [name for listed in POLICIES.values() for name in listed.split()]
    assert [len(listed.split()) for listed in POLICIES.values()] == [34, 46 + 2, 11, 10, 1]
    cudas = {
        name.removeprefix("aten::")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::") and torch._C._dispatch_has_kernel_for_dispatch_key(name, "AutocastCUDA")
    }
    assert not set(names) - cudas
    only_cudas = {name for name in cudas - set(names) if "upsample" not in name}
    only_cudas -= {"_cudnn_rnn", "linalg_matrix_sqrth"}  # in builds for CUDA, and from PyTorch 2.14 on
    assert only_cudas == {"rms_norm", "linalg_vecdot", "vdot"}


def moved(value, move):
    if isinstance(value, list | tuple):
        return type(value)(moved(each, move) for each in value)
    return move(value) if isinstance(value, torch.Tensor) else value


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_pytorchs_own_samples_give_what_the_cpu_gives_after_the_cast():
    from torch.testing._internal.autocast_test_lists import AutocastTestLists

    torch.manual_seed(0)
    lists = AutocastTestLists(torch.device("cpu"))
    groups = [
        (torch, lists.torch_fp16, HALF),
        (torch._C._nn, lists.nn_fp16, HALF),
        (torch, lists.torch_fp32, SINGLE),
        (torch._C._nn, lists.nn_fp32, SINGLE),
        (torch, lists.torch_need_autocast_promote, SINGLE),
    ]
    compared = 0
    for module, samples, dtype in groups:
        for name, args, *rest in samples:
            # The sample for einsum has its arguments in another form.
            if name.startswith(("cudnn", "_thnn")) or name in ("einsum", "vdot", "rms_norm"):
                continue
            options = rest[0] if rest and isinstance(rest[0], dict) else {}
            function = getattr(module, name)
            with torch.autocast("npu"):
                got = function(*moved(args, torch.Tensor.npu), **options)
            cast = moved(args, lambda t, dtype=dtype: t.to(dtype) if t.is_floating_point() else t)
            want = function(*cast, **options)
            tolerance = 2e-2 if dtype == HALF else 1e-5
            torch.testing.assert_close(
                moved(got, torch.Tensor.cpu), want, atol=tolerance, rtol=tolerance, equal_nan=True, msg=name
            )
            compared += 1
    assert compared > 80


@pytest.mark.parametrize("lower", [HALF, BRAIN])
@pytest.mark.parametrize(
    ("function", "by_hand"),
    [
        (lambda x, n: x @ x, lambda x, n: n @ n),
        (lambda x, n: torch.einsum("ij,jk", x, n), lambda x, n: n @ n),
        (lambda x, n: F.linear(n, x, x[0]), lambda x, n: F.linear(n, n, n[0])),
        (lambda x, n: n.exp(), lambda x, n: n.float().exp()),
        (lambda x, n: 2**n, lambda x, n: 2 ** n.float()),
        (lambda x, n: F.layer_norm(n, [4]), lambda x, n: F.layer_norm(n.float(), [4])),
        (lambda x, n: n.softmax(0), lambda x, n: n.float().softmax(0)),
        (lambda x, n: n.softmax(0, n.dtype), lambda x, n: n.softmax(0)),
        (lambda x, n: n.sum(dtype=n.dtype), lambda x, n: n.sum()),
        (lambda x, n: n.norm(), lambda x, n: n.float().norm()),
        (lambda x, n: n[0].dot(x[0]), lambda x, n: n[0].float().dot(x[0])),
        (lambda x, n: n.addcmul(n, n), lambda x, n: n.addcmul(n, n)),
        # These stay as they are.
        (lambda x, n: (x > 0).sum(), lambda x, n: (x > 0).sum()),
        (lambda x, n: x.cpu() @ x.cpu(), lambda x, n: x @ x),
        (lambda x, n: x.clone().addmm_(x, x), lambda x, n: x.addmm(x, x)),
        (lambda x, n: n.mean(), lambda x, n: n.mean()),
    ],
)
def test_each_policy(function, by_hand, lower):
    with torch.autocast("npu", lower):
        got = function(X.npu(), X.to(lower).npu())
    torch.testing.assert_close(got.cpu(), by_hand(X, X.to(lower)))


@pytest.mark.filterwarnings("ignore:an NPU would")
def test_float64_stays():
    x = X.double().npu()
    with torch.autocast("npu"):
        assert (x @ x).dtype == x.sum().dtype == torch.float64


def test_what_autocast_refuses():
    p = X.sigmoid().npu()
    with torch.autocast("npu"):
        with pytest.raises(RuntimeError, match="BCEWithLogitsLoss"):
            F.binary_cross_entropy(p, p)
        with pytest.raises(RuntimeError, match=r"self is torch\.bfloat16"):
            p.bfloat16().atan2(p.half())


def test_the_steps_of_what_the_card_runs_whole_are_not_cast():
    theta = X[:2, :3][None]
    with torch.autocast("npu"):
        grid = F.affine_grid(theta.npu(), [1, 1, 3, 3], align_corners=False)  # PyTorch's has a product
    torch.testing.assert_close(grid.cpu(), F.affine_grid(theta, [1, 1, 3, 3], align_corners=False))


def test_the_cpus_autocast_does_not_reach_the_device():
    x = X.npu()
    with torch.autocast("cpu", BRAIN):
        product, joined = x @ x, torch.cat([x.half(), x.half()])
        assert (X @ X).dtype == BRAIN
    assert torch.equal(product.cpu(), X @ X)
    assert joined.dtype == HALF


def test_fused_operators_and_dropout_take_their_tensors_as_they_come():
    def run():
        torch.manual_seed(0)
        return torch_npu.npu_rms_norm(X.npu(), W[0].npu())[0], F.dropout(X.npu(), 0.5)

    with torch.autocast("npu"):
        got = run()
    torch.testing.assert_close(got, run(), rtol=0, atol=0)


@pytest.mark.slow
def test_cells_are_lowered_and_layers_follow_their_input():
    torch.manual_seed(0)
    cell, layer = nn.LSTMCell(4, 4), nn.LSTM(4, 4)
    on_device = copy.deepcopy(layer).npu()
    with torch.autocast("npu"):
        h, _ = copy.deepcopy(cell).npu()(X.npu())
        plain, _ = on_device(X.npu())
        after_product, _ = on_device(X.npu() @ W.npu())
    assert (h.dtype, plain.dtype, after_product.dtype) == (HALF, SINGLE, HALF)
    torch.testing.assert_close(h.float().cpu(), cell(X)[0], atol=2e-3, rtol=0)
    torch.testing.assert_close(after_product.float().cpu(), layer(X @ W)[0], atol=5e-3, rtol=0)
    after_product.sum().backward()
    layer(X @ W)[0].sum().backward()
    torch.testing.assert_close(on_device.weight_ih_l0.grad.cpu(), layer.weight_ih_l0.grad, atol=3e-2, rtol=0)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_gradients_through_attention_and_a_checkpoint_are_the_cpus(reentrant):
    def block(x, w):
        q = F.linear(x, w)[None]
        return F.scaled_dot_product_attention(q, x[None], q, is_causal=True)

    def run(device):
        x, w = (t.to(device, copy=True).requires_grad_() for t in (X, W))
        with torch.autocast(device, BRAIN):
            y = block(x, w) if reentrant is None else checkpoint(block, x, w, use_reentrant=reentrant)
        y.float().sum().backward()
        return y.cpu(), x.grad.cpu(), w.grad.cpu()

    torch.testing.assert_close(run("npu"), run("cpu"), atol=0.06, rtol=0.02)


def test_the_card_is_asked_about_the_call_after_its_cast(reinstall):
    reinstall(refusals="error")
    x = X.half().npu()
    with torch.autocast("npu"):
        assert x.mm(X.npu()).dtype == HALF
        with pytest.raises(RuntimeError, match="mm does not take int64"):
            x.long().mm(x.long())


def test_the_older_spellings():
    with pytest.warns(FutureWarning, match="deprecated"):

        class Product(torch.autograd.Function):
            @staticmethod
            @torch.npu.amp.custom_fwd(cast_inputs=SINGLE)
            def forward(context, x):
                return x @ x

            @staticmethod
            @torch.npu.amp.custom_bwd
            def backward(context, gradient):
                return gradient @ gradient

    x = X.bfloat16().npu().requires_grad_()
    with torch.npu.amp.autocast(True, BRAIN):
        assert (torch.npu.is_autocast_enabled(), torch.npu.get_autocast_dtype()) == (True, BRAIN)
        assert torch.equal(Product.apply(x).cpu(), X.bfloat16().float() @ X.bfloat16().float())
    assert (torch.npu.is_autocast_enabled(), torch.npu.get_autocast_dtype()) == (False, HALF)


@pytest.mark.chips("310P")
def test_a_chip_without_bfloat16_or_infinities():
    assert not torch.npu.utils.is_support_inf_nan()
    with pytest.warns(UserWarning, match="Disabling autocast"), torch.autocast("npu", BRAIN):
        assert (X.npu() @ X.npu()).dtype == SINGLE
    with pytest.warns(UserWarning, match="saturates"), torch.autocast("npu"):
        assert (X.npu() @ X.npu()).dtype == HALF
    with pytest.warns(UserWarning, match="saturates"):
        torch.npu.amp.GradScaler()
