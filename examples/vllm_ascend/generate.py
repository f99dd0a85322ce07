"""Generates greedily with vLLM on the npu device, and compares the tokens with transformers' on the CPU.

Start it through run.py, which gives it the device and the shims, and turns vLLM's telemetry off.
"""

import argparse
import os
import sys

PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):",
    "Once upon a time, in a small village by the sea,",
]
# It is longer than a page of the cache, and than a batch, so it is served in chunks.
LONG_PROMPT = " ".join(f"{n} squared is {n * n}." for n in range(1, 22))
NEW_TOKENS = 16

Tokens = tuple[int, ...]


def by_vllm(options: argparse.Namespace) -> list[tuple[Tokens, Tokens]]:
    """The tokens of each prompt, and those of its answer."""
    from vllm import LLM, SamplingParams

    # With CPU binding on, vllm-ascend may stop irqbalance and write to /proc/irq.
    config: dict[str, object] = {"enable_cpu_binding": False}
    if options.tiled_weights:
        config["weight_nz_mode"] = 2
    llm = LLM(
        options.model,
        dtype=options.dtype,
        enforce_eager=True,  # the device has no graph capture
        max_model_len=512,
        max_num_seqs=4,
        max_num_batched_tokens=128,  # start-up runs a batch of this size, which is 8,192 by default
        kv_cache_memory_bytes=64 * 2**20,
        additional_config=config,
    )
    greedy = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True)
    requests = llm.generate(PROMPTS, greedy, use_tqdm=False)
    if options.long:
        for _ in range(2):  # the second time, the long prompt's first page is found in the cache
            requests += llm.generate([*PROMPTS, LONG_PROMPT], greedy, use_tqdm=False)
    for request in requests:
        sizes = f"{len(request.prompt_token_ids)} tokens, {request.num_cached_tokens} of them cached"
        print(f"After {sizes}: {request.outputs[0].text!r}")
    return [(tuple(each.prompt_token_ids), tuple(each.outputs[0].token_ids)) for each in requests]


def by_transformers(options: argparse.Namespace, prompts: set[Tokens]) -> dict[Tokens, Tokens]:
    """Each prompt's answer. The type is the server's, since another's roundings soon pick another token."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    answers = {}
    for prompt in prompts:
        (tokens,) = model.generate(
            torch.tensor([prompt]), do_sample=False, max_new_tokens=NEW_TOKENS, eos_token_id=None
        )
        answers[prompt] = tuple(tokens[len(prompt) :].tolist())
    return answers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model's folder")
    parser.add_argument("--dtype", default="float16")
    parser.add_argument("--tiled-weights", action="store_true", help="keep the weights in FRACTAL_NZ")
    parser.add_argument("--long", action="store_true", help="also send a long prompt, twice")
    options = parser.parse_args()
    if os.environ.get("VLLM_NO_USAGE_STATS") != "1":
        parser.error("start this through run.py")

    served = by_vllm(options)
    expected = by_transformers(options, {prompt for prompt, _ in served})
    wrong = [(prompt, answer) for prompt, answer in served if answer != expected[prompt]]
    for prompt, answer in wrong:
        print(f"After {len(prompt)} tokens, vLLM gave {answer}, and transformers {expected[prompt]}")
    print(f"{len(served) - len(wrong)} of {len(served)} answers have transformers' {NEW_TOKENS} tokens")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
