"""Whole models, recurrent layers and random numbers, beside the CPU and jaxnpu's own functions."""

import copy
import warnings

import numpy as np
import pytest
import torch
import torch_npu
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

import jaxnpu as npu


def assert_trains_alike(model, loss, steps=1):
    """`loss` takes the model and a device."""
    models = {"cpu": model, "npu": copy.deepcopy(model).npu()}
    for weight in models["npu"].parameters():
        weight.data = torch_npu.npu_format_cast(weight.data, 29) if weight.dim() == 2 else weight.data
    for device, each in models.items():
        optimizer = torch.optim.SGD(each.parameters(), 0.1, momentum=0.9)
        for _ in range(steps):
            optimizer.zero_grad()
            loss(each, device).backward()
            optimizer.step()
    torch.testing.assert_close(
        models["npu"].state_dict(), model.state_dict(), check_device=False, rtol=1e-4, atol=1e-5
    )
    return models["npu"]


def test_a_model_with_tied_and_tiled_weights():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Linear(5, 5), nn.LayerNorm(5), nn.Linear(5, 5)
    )
    model[4].weight, x = model[2].weight, torch.randn(3, 1, 4, 5)
    trained = assert_trains_alike(model, lambda model, device: model(x.to(device)).sin().sum(), steps=2)
    assert trained[4].weight is trained[2].weight
    assert torch_npu.get_npu_format(trained[2].weight) == 29


@pytest.mark.parametrize("kind", ["packed", "LSTM", "GRU", "LSTMCell", "GRUCell"])
def test_recurrent_layers_and_their_gradients(kind):
    torch.manual_seed(0)
    options = {} if "Cell" in kind else {"bidirectional": True, "batch_first": True}
    model, x = (
        nn.ModuleList([nn.Linear(2, 3), getattr(nn, kind, nn.LSTM)(3, 4, **options)]),
        torch.randn(3, 7, 2),
    )

    def loss(model, device):
        y = model[0](x.to(device))
        if "Cell" in kind:
            return model[1](y[:, 1], model[1](y[:, 0]))[0].sin().sum()
        if kind != "packed":
            return model[1](y)[0].sin().sum()
        y, (h, _) = model[1](pack_padded_sequence(y, [5, 6, 3], batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(y)[0].sin().sum() + h[:, 0].sum()

    assert_trains_alike(model, loss)


def test_a_layers_dropout_is_ignored_with_a_warning_only_in_training():
    torch.manual_seed(0)
    model = nn.GRU(2, 3, num_layers=2, dropout=0.5).requires_grad_(False).eval()
    x = torch.randn(4, 1, 2)
    expected = model(x)
    with warnings.catch_warnings(action="error"):
        evaluated = model.npu()(x.npu())
    with pytest.warns(UserWarning, match="GRU ignores dropout"):
        trained = model.train()(x.npu())
    torch.testing.assert_close([evaluated, trained], [expected, expected], check_device=False)


def test_the_sum_that_a_910b_printed():
    torch.manual_seed(0)
    total = torch.rand(98432, device="npu") + torch.rand(98432, device="npu")
    assert repr(total).startswith("tensor([0.8329, 1.0024, 1.3639,  ..., 1.0796, 1.0406, 1.5811]")


@pytest.mark.chips("910B", "950")
def test_draws_follow_one_stream_and_leave_the_cpus():
    torch.manual_seed(7)
    gen, state, shape = (
        npu.random.Philox(7, device=torch.npu.get_device_name()),
        torch.get_rng_state(),
        (3, 50),
    )
    for got, draw in [
        (torch.randn(shape, dtype=torch.bfloat16, device="npu"), lambda gen: gen.normal(shape, "bfloat16")),
        (
            torch.empty(shape[::-1], device="npu").T.uniform_(-1, 2),
            lambda gen: gen.uniform(shape, "float32", -1, 2),
        ),
        (torch.randint(3, 99, shape, device="npu").int(), lambda gen: gen.randint(shape, 3, 99)),
        (torch.empty(shape, device="npu").bernoulli_(0.3).bool(), lambda gen: gen.bernoulli(0.3, shape)),
    ]:
        expected, gen = draw(gen)
        assert torch.equal(got.cpu(), expected.to_torch())
    y, bits = torch.native_dropout(torch.ones(shape, device="npu"), 0.5, True)
    (expected, mask), _ = gen.dropout(np.ones(shape, np.float32), 0.5)
    assert (y.tolist(), bits[:18].tolist(), len(bits)) == (
        expected.tolist(),
        npu.random.pack_mask(mask)[:18].tolist(),
        32,
    )
    assert torch.equal(torch.get_rng_state(), state)


def test_a_draw_that_no_source_fixes_repeats_and_advances():
    state = torch.get_rng_state()
    generators = [torch.Generator("npu").manual_seed(seed) for seed in (1, 1, 2)]
    with pytest.warns(UserWarning, match="not the device's"):
        a, b, c = (torch.randperm(20, device="npu", generator=g).tolist() for g in generators)
    assert a == b != c
    assert (generators[0].get_offset(), isinstance(generators[0], torch.Generator)) == (12, True)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_generators_offset_wraps_around_at_64_bits():
    generator = torch.Generator("npu").set_offset(2**64 - 4)
    with pytest.warns(UserWarning, match="not the device's"):
        torch.randperm(20, device="npu", generator=generator)  # which advances it by 12
    assert generator.clone_state().get_offset() == 8


@pytest.mark.parametrize("is_default", [True, False])
def test_rrelu_moves_its_generator_even_in_evaluation(is_default):
    """op-plugin's RReluWithNoiseKernelNpuOpApi.cpp reserves its draw without looking at `training`."""
    generator = torch.npu.default_generators[0] if is_default else torch.Generator("npu")
    generator.manual_seed(0)
    x = torch.tensor([-4.0, 4.0]).npu()
    with pytest.warns(UserWarning, match="later draws"):
        y = torch.rrelu(x, 0.25, 0.75, training=False, generator=None if is_default else generator)
    assert y.tolist() == [-2, 4]
    assert generator.get_offset() > 0


def test_a_dropout_that_no_source_fixes_still_drops_its_share():
    torch.manual_seed(0)
    with pytest.warns(UserWarning, match="not the device's"):
        y = nn.functional.dropout(torch.ones(10_000, dtype=torch.float64, device="npu"), 0.2).cpu()
    assert y.unique().tolist() == [0, 1.25]
    assert (y == 0).sum().item() == pytest.approx(2000, abs=200)  # five standard deviations


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointed_dropout_replays_its_mask(reentrant):
    x = torch.ones(99, device="npu", requires_grad=True)
    y = checkpoint(lambda x: nn.functional.dropout(x) * 1, x, use_reentrant=reentrant)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist() != x.tolist()


def test_a_second_derivative_through_dropout():
    x = torch.ones(99, device="npu", requires_grad=True)
    y = nn.functional.dropout(x)
    torch.autograd.grad((y * y).sum(), x, create_graph=True)[0].sum().backward()
    assert x.grad.tolist() == (4 * y).tolist()


@pytest.mark.real_data
def test_distilgpt2_on_tiled_weights():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model, inputs = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name)("A tile holds", return_tensors="pt"),
    )
    tiled = copy.deepcopy(model).npu()
    for weight in tiled.transformer.h.parameters():
        weight.data = torch_npu.npu_format_cast(weight.data, 29) if weight.dim() == 2 else weight.data
    expected = model.generate(**inputs, max_new_tokens=12)
    assert tiled.generate(**inputs.to("npu"), max_new_tokens=12).tolist() == expected.tolist()
    trained = assert_trains_alike(
        model, lambda model, device: model(ids := expected.to(device), labels=ids).loss
    )
    assert torch_npu.get_npu_format(trained.transformer.h[0].mlp.c_fc.weight) == 29
