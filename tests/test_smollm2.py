"""The example that serves a real language model on `npu.ops`, beside transformers."""

import pytest

from tests.support import compilations, needs_torch

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def example():
    from examples import smollm2

    return smollm2


def test_greedy_tokens_and_perplexities(example):
    torch = needs_torch()
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = example.download()
    config = example.read_config(folder)
    weights = example.read_weights(folder, config, quantised=False)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    assert weights.layers.qkv.weight.format.name == "FRACTAL_NZ"

    prompts = [example.as_prompt(question, tokenizer.encode) for question in example.QUESTIONS]
    assert len(set(map(len, prompts))) == 3
    with compilations() as compiled:
        answers = example.generate(config, weights, prompts, steps=20)
    assert compiled.count("jit(forward)") == 2  # the prompts, and every later step
    assert example.generate(config, weights, prompts, steps=20, tiled_cache=True) == answers
    for prompt, answer in zip(prompts, answers, strict=True):
        ids = torch.tensor([prompt])
        # Without a mask, it would take the token that ends the user's turn for padding.
        expected = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=20, do_sample=False, eos_token_id=None
        )
        assert answer == expected[0, len(prompt) :].tolist()

    tokens = tokenizer.encode(example.TEXT).ids
    ids = torch.tensor([tokens])
    expected = model(ids, labels=ids).loss.exp().item()
    assert example.perplexity(config, weights, tokens) == pytest.approx(expected, rel=1e-4)
    quantised = example.read_weights(folder, config, quantised=True)
    assert quantised.layers.down.weight.dtype == "int8"
    assert example.perplexity(config, quantised, tokens) == pytest.approx(expected, rel=0.15)
