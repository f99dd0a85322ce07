"""Layers and draws of many shapes share a few compiled programs, and old programs are freed."""

import copy
import gc
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import jaxnpu as npu
from jaxnpu._src.torch_device import programs
from tests.support import compilations

needs_linux = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads /proc")


def mappings():
    gc.collect()
    return len(Path("/proc/self/maps").read_text().splitlines())


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def test_forty_lengths_take_three_programs():
    torch.manual_seed(0)
    model = nn.LSTM(4, 8).requires_grad_(False)
    on_device = copy.deepcopy(model).npu()
    with compilations() as compiled:
        for steps in range(1, 41):
            x = torch.randn(steps, 1 + steps % 4, 4)
            torch.testing.assert_close(on_device(x.npu()), model(x), check_device=False)
    assert len(compiled) == 3


def test_padding_hides_no_wrong_state():
    lstm = nn.LSTM(2, 3).npu()
    state = [torch.zeros(1, 2, 3, device="npu")] * 2
    with pytest.raises(RuntimeError, match="state of 3 sequences"):
        torch.lstm(
            torch.ones(5, 3, 2).npu(), state, list(lstm.parameters()), True, 1, 0.0, False, False, False
        )


@pytest.mark.chips("910B", "950")
def test_draws_of_forty_shapes_take_a_program_for_each_kind():
    def draw(rows):
        x = torch.randn(rows, 8, device="npu")
        torch.randint(9, (rows, 3), device="npu")
        torch.empty(rows, device="npu").bernoulli_(1 / rows)
        nn.functional.dropout(x)

    draw(1)
    with compilations() as compiled:
        for rows in range(2, 41):
            draw(rows)
    assert compiled == []


# On each side of: the shortest vector, the 950's most threads, shared cipher blocks, and padding at all.
COUNTS = [4096, 4097, 159_744, 159_750, 196_608, 196_612, 2**22, 2**22 + 2]


@pytest.mark.chips("910B", "950")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("count", [pytest.param(n, marks=pytest.mark.slow) for n in COUNTS])
def test_a_padded_draw_is_the_draw_of_the_true_shape(count, dtype):
    assert_draws_are_philoxs(count, dtype)


@pytest.mark.chips("910B", "950")
def test_a_padded_draw_past_the_950s_most_threads():
    assert_draws_are_philoxs(159_750, "bfloat16")


def assert_draws_are_philoxs(count, dtype):
    torch.manual_seed(3)
    generator = npu.random.Philox(3, device=torch.npu.get_device_name())
    x = torch.rand(count, dtype=getattr(torch, dtype), device="npu")
    y, bits = torch.native_dropout(x, 0.25, True)
    expected_x, generator = generator.uniform(count, dtype)
    (expected_y, mask), generator = generator.dropout(expected_x, 0.25)
    assert torch.equal(x.cpu(), expected_x.to_torch())
    assert torch.equal(y.cpu(), expected_y.to_torch())
    assert np.array_equal(np.unpackbits(bits.cpu().numpy(), count=count, bitorder="little"), mask)
    assert torch.npu.default_generators[0].get_offset() == generator.offset


@pytest.mark.chips("950")
def test_the_950s_other_draws():
    torch.manual_seed(3)
    p = torch.linspace(0, 1, 7)
    flags = torch.empty(5, 7, device="npu").bernoulli_(p.npu())
    order = torch.randperm(30, device="npu")
    expected_flags, generator = npu.random.Philox(3).bernoulli(p, (5, 7))
    assert flags.bool().tolist() == expected_flags.tolist()
    assert order.tolist() == generator.permutation(30)[0].tolist()


@needs_linux
@pytest.mark.parametrize(("bound", "limit"), [("MOST_PROGRAMS", 2), ("MOST_TEXT", 1)])
def test_the_oldest_programs_are_freed(bound, limit, monkeypatch):
    def draw(high):
        torch.manual_seed(0)
        return torch.randint(high, (9,), device="npu").tolist()  # each bound has its own program

    monkeypatch.setattr(programs, bound, limit)
    first, *_ = [draw(high) for high in (100, 101, 102)]
    before = mappings()
    with compilations() as compiled:
        for high in range(103, 109):
            draw(high)
        assert draw(100) == draw(100) == first
    assert len(compiled) == 7
    assert mappings() - before < 7


@needs_linux
@pytest.mark.slow
def test_a_thousand_ragged_batches_give_pytorchs_losses_in_memory_that_stops_growing():
    torch.manual_seed(0)
    rng = random.Random(0)
    on_cpu = nn.LSTM(4, 8, bidirectional=True)
    models = {"cpu": on_cpu, "npu": copy.deepcopy(on_cpu).npu()}
    optimizers = {device: torch.optim.SGD(model.parameters(), 0.05) for device, model in models.items()}

    def step(device, x, lengths):
        packed = pack_padded_sequence(x.to(device), lengths, enforce_sorted=False)
        y, (h, _) = models[device](packed)
        loss = (pad_packed_sequence(y)[0][..., :4] - x.to(device)).square().mean() + h.square().mean()
        optimizers[device].zero_grad()
        loss.backward()
        optimizers[device].step()
        return loss.item()

    losses, memory = [], []
    with compilations() as compiled:
        for batch in range(1000):
            lengths = [rng.randint(1, rng.randint(1, 60)) for _ in range(rng.randint(1, 16))]
            x = torch.randn(max(lengths), len(lengths), 4)
            losses.append(step("npu", x, lengths))
            assert losses[-1] == pytest.approx(step("cpu", x, lengths), rel=1e-4)
            if batch in (499, 999):
                memory.append((len(compiled), mappings(), resident_megabytes()))
    print("programs, mappings and MB after 500 and 1,000 batches:", memory)
    halfway, at_end = memory
    assert np.mean(losses[-100:]) < 0.9 * np.mean(losses[:100])
    assert at_end[0] == halfway[0] <= 18  # forward and backward, for 3 numbers of steps and 3 of sequences
    assert at_end[1] - halfway[1] < 20
    assert at_end[2] - halfway[2] < 10
