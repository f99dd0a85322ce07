"""transformers' Trainer, which chooses the device, its autocast and its scaler by itself."""

import copy

import pytest
import torch

pytestmark = pytest.mark.slow
STEPS = 3
RATE = 0.01


@pytest.fixture
def transformers(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # Trainer sets it, and this puts it back
    pytest.importorskip("accelerate")
    return pytest.importorskip("transformers")


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision_training_follows_the_cpus_in_float32(transformers, precision, dtype, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    start = transformers.Qwen2ForCausalLM(
        transformers.Qwen2Config(vocab_size=32, num_hidden_layers=1, **sizes)
    )
    tokens = torch.randint(32, (2, 8))

    model = copy.deepcopy(start)
    seen = set()
    model.lm_head.register_forward_hook(lambda module, x, y: seen.add((y.device.type, y.dtype)))
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=STEPS,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        optim="sgd",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **{precision: True},
    )
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    transformers.Trainer(model, arguments, train_dataset=rows).train()
    assert seen == {("npu", dtype)}

    expected = copy.deepcopy(start)
    optimizer = torch.optim.SGD(expected.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        expected(tokens, labels=tokens).loss.backward()
        optimizer.step()

    def change(trained):
        flatten = torch.nn.utils.parameters_to_vector
        return flatten(trained.cpu().parameters()) - flatten(start.parameters())

    assert (change(model) - change(expected)).norm() < 0.03 * change(expected).norm()
