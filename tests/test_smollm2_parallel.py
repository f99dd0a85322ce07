"""The tensor-parallel example, beside the same model on one device."""

import pytest

from examples import smollm2, smollm2_parallel
from tests.support import collectives
from tests.tiny_model import check_parallel_step


def test_a_layer_needs_two_sums_and_no_other_communication():
    step = check_parallel_step(smollm2_parallel.make_mesh(3))
    assert collectives(step) == ["all-reduce"] * 2  # the layers are a loop


@pytest.mark.real_data
def test_three_devices_give_the_same_tokens():
    folder = smollm2.download()
    config = smollm2.read_config(folder)
    weights = smollm2.read_weights(folder, config, quantised=False)
    tokenizer = smollm2.Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompts = [smollm2.as_prompt(question, tokenizer.encode) for question in smollm2.QUESTIONS]

    mesh = smollm2_parallel.make_mesh(3)
    split = smollm2_parallel.split_weights(config, weights, mesh)
    tokens = smollm2_parallel.generate(mesh, config, split, prompts, steps=8)
    assert tokens == smollm2.generate(config, weights, prompts, steps=8)
