"""Where torch_npu's results and settings differ from PyTorch's, or from what their names suggest."""

import math

import pytest
import torch
import torch.nn.functional as F
import torch_npu

from jaxnpu._src.torch_device.settings import SETTINGS


@pytest.mark.chips("910B", "950")
def test_empty_with_format_tiles_whatever_the_setting():
    t = torch_npu.empty_with_format((20, 40), dtype=torch.float16, device="npu", acl_format=29)
    assert (torch_npu.get_npu_format(t), torch_npu.get_storage_size(t)) == (29, 32 * 48)


@pytest.mark.chips("910B", "950")
def test_dropout_in_place_draws_as_bernoulli_does():
    x = torch.ones(49, 49, dtype=torch.float16, device="npu")
    torch.manual_seed(0)
    kept = torch.empty_like(x).bernoulli_(0.7).bool()
    state = torch.npu.get_rng_state()
    torch.manual_seed(0)
    assert F.dropout(x, 0.3, inplace=True) is x
    assert torch.equal(x.bool(), kept)
    assert torch.equal(torch.npu.get_rng_state(), state)


@pytest.mark.parametrize("p", [0.3, 1.0])
def test_dropout_in_place_has_pytorchs_values_and_gradient_in_strict_mode(reinstall, p):
    values = torch.linspace(1, 2, 49 * 49).half().view(49, 49)
    x = values.npu().requires_grad_()
    reinstall(strict=True)
    y = F.dropout(x.clone(), p, inplace=True)
    y.backward(values.npu())
    on_cpu = F.dropout(torch.ones(1000, dtype=torch.float16), p, inplace=True)
    expected = values * on_cpu.max() * (y.detach().cpu() != 0)
    assert expected.bool().float().mean().item() == pytest.approx(1 - p, abs=0.05)
    assert torch.equal(y.detach().cpu(), expected)
    assert torch.equal(x.grad.cpu(), expected)


def test_only_to_narrows_float64():
    x = torch.ones(2, device="npu", requires_grad=True)
    y = torch_npu.npu_dtype_cast(x, torch.float64)
    y.sum().backward()
    assert (y.dtype, x.grad.tolist()) == (torch.float64, [1, 1])


@pytest.mark.filterwarnings("ignore:an NPU would fall back", "ignore:.*tanh form")
@pytest.mark.parametrize(
    ("function", "strides"), [(F.gelu, (1, 3)), (torch.digamma, (1, 3)), (torch.exp, (2, 1))]
)
def test_results_keep_their_strides_where_pytorch_allocates_them(function, strides):
    x = torch.arange(5.0, 11).view(2, 3).T
    y = function(x.npu())
    assert y.stride() == strides
    torch.testing.assert_close(y.cpu(), function(x))


def tanh_gelu(x):
    return x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def exact_gelu(x):
    return x / 2 * (1 + math.erf(x / math.sqrt(2)))


@pytest.mark.filterwarnings("ignore:.*tanh form")
@pytest.mark.parametrize(
    ("compatible", "form"),
    [
        pytest.param("0", tanh_gelu, marks=pytest.mark.chips("910B", "310P")),
        pytest.param("1", exact_gelu, marks=pytest.mark.chips("910B")),
        pytest.param("0", exact_gelu, marks=pytest.mark.chips("950")),
    ],
)
def test_gelu_has_the_tanh_form_before_the_950(compatible, form, monkeypatch):
    monkeypatch.setenv("TORCH_NPU_USE_COMPATIBLE_IMPL", compatible)
    x = torch.tensor(-2.7, device="npu", requires_grad=True)
    y = F.gelu(x)
    y.backward()
    slope = (form(-2.7 + 1e-6) - form(-2.7 - 1e-6)) / 2e-6
    assert [y.item(), x.grad.item()] == pytest.approx([form(-2.7), slope], rel=1e-4)


def test_use_compatible_impl_overrides_its_variable(monkeypatch):
    monkeypatch.setattr(SETTINGS, "compatible_impl", None)  # so that it is put back
    monkeypatch.setenv("TORCH_NPU_USE_COMPATIBLE_IMPL", "1")
    assert torch.npu.are_compatible_impl_enabled()
    for is_on, form in [(False, tanh_gelu), (True, exact_gelu)]:
        torch.npu.use_compatible_impl(is_on)
        assert torch.npu.are_compatible_impl_enabled() is is_on
        assert F.gelu(torch.tensor(-2.7, device="npu")).item() == pytest.approx(form(-2.7), rel=1e-4)


def test_allow_internal_format_can_only_be_set(reinstall):
    with pytest.warns(UserWarning, match="can only be set"):
        assert torch.npu.config.allow_internal_format is False
    reinstall(refusals="error")
    assert not hasattr(torch.npu.config, "allow_internal_format")


def test_the_legacy_kernels_draw_other_numbers(reinstall):
    torch.npu.set_option({"jitCompile": "enable"})
    torch.npu.config.allow_internal_format = False  # which must leave the other setting alone
    with pytest.warns(UserWarning, match="not the device's"):
        torch.rand(2, device="npu")


@pytest.mark.chips("950")
def test_the_950_keeps_jit_compile_off():
    with pytest.warns(UserWarning, match="keeps jit_compile off"):
        torch.npu.set_compile_mode(jit_compile=True)
    assert torch.npu.is_jit_compile_false()
