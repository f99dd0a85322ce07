"""torch_npu's scaler and fused optimisers, against PyTorch's own on the CPU."""

import copy
import functools
import math

import pytest
import torch
import torch_npu
from torch.optim import SGD
from torch_npu.npu.amp import GradScaler
from torch_npu.optim import NpuFusedAdam, NpuFusedSGD

X, W = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(0))


def weight(gradient=None, dtype=torch.float32, device="npu"):
    w = W.to(device, dtype, copy=True).requires_grad_()
    if gradient is not None:
        w.grad = torch.full_like(w, gradient)
    return w


def started(**options):
    scaler = GradScaler(4.0, **options)
    scaler.scale(torch.ones((), device="npu"))
    return scaler


@pytest.mark.filterwarnings("ignore:.*float64")
@pytest.mark.parametrize("make", [GradScaler, functools.partial(torch.amp.GradScaler, "npu")])
def test_a_scaler_skips_and_grows_as_the_cpus_does(make):
    def train(device, scaler):
        w = weight(device=device)
        optimizer = SGD([w], lr=0.1)
        scales = []
        for _ in range(8):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = (X.to(device) @ w).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, w.detach().cpu()

    options = {"init_scale": 2.0**17, "growth_interval": 2}
    scales, w = train("npu", make(**options))
    torch.testing.assert_close((scales, w), train("cpu", torch.amp.GradScaler("cpu", **options)))
    assert scales[0] < 2.0**17
    assert scales != sorted(scales, reverse=True)


def test_one_overflow_skips_the_later_optimisers_until_the_update():
    weights = [weight(4), weight(math.inf), weight(4)]
    optimizers = [SGD([w], lr=1) for w in weights]
    scaler = started()
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()
    torch.testing.assert_close([w.detach().cpu() for w in weights], [W - 1, W, W])
    assert scaler.get_scale() == 2
    scaler.step(optimizers[2])
    torch.testing.assert_close(weights[2].detach().cpu(), W - 0.5)


def test_a_scaler_that_is_not_dynamic_never_skips():
    scaler = GradScaler(4.0, 2.0, 0.5, 1, False)
    assert scaler.scale([torch.ones((), device="npu")]) == [4]
    w = weight(math.inf)
    scaler.step(SGD([w], lr=1))
    scaler.update()
    assert w.isinf().all()
    assert scaler.get_scale() == 4


def test_a_scalers_state():
    scaler = started(dynamic=False)
    scaler.update(8.0)
    loaded = GradScaler()
    loaded.load_state_dict(scaler.state_dict())
    assert loaded.state_dict() == torch.amp.GradScaler("cpu", 8.0).state_dict() | {"dynamic": False}
    assert GradScaler(enabled=False).state_dict() == {}


def unscale_twice():
    scaler, optimizer = started(), SGD([weight(1)])
    scaler.unscale_(optimizer)
    scaler.unscale_(optimizer)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (lambda: GradScaler(growth_factor=1), ValueError, "above 1"),
        (lambda: GradScaler().scale(X), ValueError, "on cpu"),
        (lambda: GradScaler().load_state_dict(torch.amp.GradScaler("cpu").state_dict()), KeyError, "dynamic"),
        (lambda: started().update(2), TypeError, "must be a float"),
        (lambda: started().step(SGD([weight(1, torch.float16)])), TypeError, "float16 gradients"),
        (lambda: started().step(torch.optim.AdamW([weight(1)], fused=True)), TypeError, "without fused"),
        (unscale_twice, RuntimeError, "unscale_ once"),
        (lambda: NpuFusedSGD([weight()]), ValueError, "no default for lr"),
        (lambda: NpuFusedAdam([weight()], fused=True), TypeError, "fused"),
        (lambda: NpuFusedAdam([weight()]).zero_grad(set_to_none=True), ValueError, "set_to_none"),
        (lambda: NpuFusedAdam([weight(1, torch.bfloat16)]).step(), TypeError, "float32 or float16"),
        (lambda: NpuFusedAdam([weight(1, device="cpu")]).step(), RuntimeError, "on the npu device"),
        (lambda: torch_npu.optim.NpuFusedLamb([weight()]), NotImplementedError, "NpuFusedLamb is not"),
    ],
)
def test_failures(program, error, message):
    with pytest.raises(error, match=message):
        program()


def test_checking_a_gradient_for_overflow():
    assert torch.npu.utils.npu_check_overflow(weight(math.inf).grad)
    assert not torch.npu.utils.npu_check_overflow(weight(60000, torch.float16).grad)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("SGD", (0.1, 0.9, 0.2, 0.01)),
        ("Adam", ()),
        ("Adam", (0.1, (0.5, 0.9), 1e-3, 0.1, True)),
        ("AdamW", ()),
        ("Adadelta", ()),
        ("RMSprop", ()),
        ("RMSprop", (0.1, 0.9, 1e-3, 0.1, 0.5, True)),
    ],
)
def test_a_fused_optimiser_steps_clips_and_resumes_as_pytorchs_does(name, args):
    def train(kind, device):
        w = weight(device=device)
        optimizer = kind([w], *args)
        norms = []
        for step in range(4):
            if step == 2:
                state = copy.deepcopy(optimizer.state_dict())
                optimizer = kind([w], *args)
                optimizer.load_state_dict(state)
            optimizer.zero_grad()
            (X.to(device) @ w).square().sum().backward()
            if device == "npu":
                norms.append(optimizer.clip_grad_norm_fused_(3).cpu())
            else:
                norms.append(torch.nn.utils.clip_grad_norm_([w], 3))
            optimizer.step()
        return norms, w.detach().cpu()

    fused = getattr(torch_npu.optim, f"NpuFused{name}")
    torch.testing.assert_close(train(fused, "npu"), train(getattr(torch.optim, name), "cpu"))


def test_a_fused_optimiser_takes_float16_from_a_scaler_and_runs_its_hooks_once():
    w = weight(4, torch.float16)
    SGD([weight()])  # PyTorch now wraps the step of the base class too
    optimizer = NpuFusedSGD([{"params": [w], "lr": 1}])
    calls = []
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    started().step(optimizer)
    assert torch.equal(w.cpu(), W.half() - 1)
    assert calls == [1]


@pytest.mark.parametrize("gradient", [None, torch.ones(4, 4)])
def test_a_replaced_gradient_warns(gradient):
    w = weight(1)
    optimizer = NpuFusedSGD([w], lr=1)
    optimizer.step()
    w.grad = gradient if gradient is None else gradient.npu()
    with pytest.warns(UserWarning, match="replaced"):
        optimizer.step()
