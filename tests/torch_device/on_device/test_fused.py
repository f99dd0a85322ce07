"""The fused operators on the device, beside the functions that they serve."""

import inspect
import re

import jax
import numpy as np
import pytest
import torch
import torch_npu

import jaxnpu as npu
from jaxnpu._src.base.arrays import to_numpy, to_torch
from jaxnpu._src.torch_device.fused.table import FUSED
from tests.ops.cases import all_cases, as_parameters, assert_close, flat
from tests.support import assert_same_bits, compilations

ROWS = {row.function: row for row in reversed(FUSED)}  # the first row of each function
CASES = [case for case in all_cases() if case.function in ROWS]
# They run on the recurrent engine, which JAX compiles.
COMPILED = ("lstm", "lstm_cell", "gru")


def chip_of(case):
    return case.arguments.get("chip", case.device_chip)


def on_its_chip(case):
    return [pytest.mark.chips(chip_of(case))]


def as_tensors(case):
    """The case's arguments, as torch_npu takes them."""
    row = ROWS[case.function]
    arguments = {name: value for name, value in case.arguments.items() if name != "chip"}
    for name, value in case.arrays.items():
        if re.search(rf"(int|SymInt)\[\]\?? {name}\b", row.schema()):
            arguments[name] = value.tolist()
        else:
            device = "cpu" if name in row.on_cpu_for(chip_of(case)) else "npu"
            arguments[name] = jax.tree.map(lambda x, device=device: to_torch(x).to(device), value)
    return arguments


def call(case, arguments):
    """The function's results: what the operator returns, and else what it wrote."""
    if case.on_device:
        return flat(case.on_device(torch_npu, **arguments))
    row = ROWS[case.function]
    first, *_ = inspect.signature(case.function).parameters
    others = {name: value for name, value in arguments.items() if name != first}
    results = getattr(torch_npu, row.name)(arguments[first], **others)
    if results is None:
        return [arguments[name] for name in re.findall(r"!\) (\w+)", row.schema())]
    return flat(results)


def test_every_function_but_matmul_has_a_row():
    """Other rows are stubs and spellings that only the device has."""
    assert {name for name in npu.ops.__all__ if getattr(npu.ops, name) not in ROWS} <= {"matmul"}


@pytest.mark.parametrize("case", as_parameters(CASES, on_its_chip))
def test_the_operator_is_the_function_and_compiles_nothing(case):
    arguments = as_tensors(case)
    with compilations() as compiled:
        results = call(case, arguments)
    for place, (ours, expected) in enumerate(zip(results, case.call(), strict=True)):
        ours = to_numpy(ours)
        expected = np.asarray(expected, np.int64 if place in ROWS[case.function].int64 else None)
        if case.function.__name__ in COMPILED:
            assert_close(ours, expected)
        else:
            assert_same_bits(ours, expected)
            assert compiled == []


def test_the_operators_with_a_backward_pass_are_those_of_upstreams_derivatives_yaml():
    """The next test goes by the table, so it would follow a wrong row."""
    assert {row.name.removeprefix("npu_") for row in FUSED if row.differentiable} == {
        *("rms_norm", "swiglu", "fast_gelu", "rotary_mul"),
        *("fusion_attention", "fusion_attention_v3", "scaled_masked_softmax"),
        *("moe_gating_top_k", "moe_token_permute", "moe_token_unpermute"),
        *("lstm", "lstm_cell", "gru"),
    }


# torch_npu drops a part of the gradient of these two, which `test_fused_recurrent.py` tests.
WITH_GRADIENTS = [case for case in CASES if case.gradients and case.function.__name__ not in ("lstm", "gru")]


@pytest.mark.parametrize("case", as_parameters(WITH_GRADIENTS, on_its_chip))
def test_backward_is_jaxs_where_upstream_has_one_and_else_raises(case):
    row = ROWS[case.function]
    arguments = as_tensors(case)
    wanted = {name: jax.tree.map(torch.Tensor.requires_grad_, arguments[name]) for name in case.gradients}
    results = call(case, arguments)
    if not row.differentiable:
        # An operator that only writes leaves autograd nothing to follow.
        for result in [t for t in results if torch.is_tensor(t) and t.grad_fn][:1]:
            with pytest.raises(RuntimeError, match="not implemented"):
                result.backward(torch.ones_like(result))
        assert row.schema().endswith("()") or any(t.grad_fn for t in results if torch.is_tensor(t))
        return

    have_gradients = [place for place, t in enumerate(results) if torch.is_tensor(t) and t.requires_grad]
    assert have_gradients == list(row.differentiable)
    sum(results[place].float().sin().sum() for place in row.differentiable).backward()

    def loss(wanted):
        results = case.call(**wanted)
        return sum(jax.numpy.sin(results[place].astype(np.float32)).sum() for place in row.differentiable)

    expected = jax.jit(jax.grad(loss))({name: case.arguments[name] for name in case.gradients})
    for name, t in wanted.items():
        assert_close(to_numpy(t.grad), expected[name], case.tolerance)


X = torch.arange(40.0).view(2, 20)


def test_both_spellings_tiled_views_and_inference_mode():
    expected = npu.ops.swiglu(X.T[2:8])
    tiled = torch_npu.npu_format_cast(X.npu(), 29).T[2:8]
    with torch.inference_mode():
        results = [torch_npu.npu_swiglu(tiled), torch.ops.npu.npu_swiglu(self=tiled, dim=-1)]
    assert all(torch.equal(result.cpu(), expected) for result in results)


def test_an_input_can_still_be_resized_and_a_result_written_to():
    x = X.npu()
    gamma = torch.ones(20, device="npu", requires_grad=True)
    y, _, _ = torch_npu.npu_add_rms_norm(x, x, gamma)
    y += 1
    assert torch.add(y.detach().repeat(2, 1), 0, out=x.resize_(0)).shape == (4, 20)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: torch_npu.npu_rms_norm(X.npu(), None), "npu_rms_norm: gamma is required"),
        (lambda: torch_npu.npu_rms_norm(X.npu(), X[0]), "same device"),
        (lambda: torch_npu.npu_swiglu(X), "same device"),
        (lambda: torch_npu.npu_swiglu(X.npu()[:, 1:]), "npu_swiglu: .* must be even"),
    ],
)
def test_a_bad_call_is_a_runtime_error(program, message):
    with pytest.raises(RuntimeError, match=message):
        program()


def test_only_upstreams_names_exist():
    assert all(hasattr(torch_npu, name) for name in ("npu_roi_align", "_npu_rotary_embedding", "int4"))
    assert not any(
        hasattr(torch_npu, name) for name in ("npu_made_up", "_npu_made_up", "npu_matmul", "NPUGraph")
    )
    assert not hasattr(torch.npu, "npu_rms_norm")
    assert (torch_npu.float4_e2m1fn_x2, torch_npu.float8_e8m0fnu, torch_npu.hifloat8) == (296, 293, 290)
