"""The npu device beside the CPU: distilgpt2, which it downloads, and small work on large tiled tensors."""

import copy
import functools
from collections.abc import Callable
from typing import Literal

import torch
from harness import against, medians, print_machine, print_table

import jaxnpu.torch_device

CALLS = 100  # in one timing of small work
SMALL_WORK: dict[str, Callable[[torch.Tensor], object]] = {
    "`t[5] = 1`": lambda t: t.__setitem__(5, 1),
    "`t[5].add_(1)`": lambda t: t[5].add_(1),
    "`t[5, 5].item()`": lambda t: t[5, 5].item(),
}


def repeatedly(work: Callable[..., object], *arguments: torch.Tensor) -> None:
    for _ in range(CALLS):
        work(*arguments)


def small_work() -> None:
    import torch_npu

    plain = torch.zeros(20480, 1024, dtype=torch.float16, device="npu")
    tensors = {
        "plain": plain,
        "small": torch_npu.npu_format_cast(plain[:2048].clone(), 29),
        "large": torch_npu.npu_format_cast(plain, 29),
    }
    rows = []
    for name, work in SMALL_WORK.items():
        times = medians({kind: functools.partial(repeatedly, work, t) for kind, t in tensors.items()}, 25)
        growth = against(times["large"] / times["small"], 1.1, at_most=True)  # equal, within the noise
        over_plain = times["large"] / times["plain"]
        rows.append([name, f"{times['large'] / CALLS * 1e3:.2f}", f"{over_plain:.1f}", growth])
    header = [
        "On tiled float16 [20480, 1024]",
        "ms",
        "Over a plain tensor",
        "Over a tenth of the rows (at most)",
    ]
    print_table(header, rows)


def one_token() -> None:
    """The fused operators of one decoding step, at the sizes of a small model."""
    import torch_npu

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape).bfloat16().npu()

    x = normal(1, 576)
    gamma = normal(576)
    codes = (x * 30).to(torch.int8)
    weight = (normal(576, 576) * 30).to(torch.int8)
    query = normal(1, 9, 64)
    key = normal(1, 3, 64)
    angles = normal(1, 1, 64)
    caches = [normal(512, 128, 3, 64) for _ in range(2)]
    slot = torch.tensor([99], dtype=torch.int32).npu()
    pages = torch.zeros(1, 1, dtype=torch.int32).npu()
    length = torch.tensor([100], dtype=torch.int32)
    out = torch.empty_like(query)
    calls: dict[str, Callable[[], object]] = {
        "`x + x`, for comparison": lambda: x + x,
        "`npu_rms_norm`": lambda: torch_npu.npu_rms_norm(x, gamma),
        "`npu_add_rms_norm`": lambda: torch_npu.npu_add_rms_norm(x, x, gamma),
        "`npu_swiglu`": lambda: torch_npu.npu_swiglu(x),
        "`npu_rotary_mul`": lambda: torch_npu.npu_rotary_mul(query, angles, angles),
        "`npu_dynamic_quant`": lambda: torch_npu.npu_dynamic_quant(x),
        "`npu_quant_matmul`": lambda: torch_npu.npu_quant_matmul(codes, weight, gamma, output_dtype=x.dtype),
        "`_npu_reshape_and_cache`": lambda: torch_npu._npu_reshape_and_cache(key, key, *caches, slot),
        "`_npu_paged_attention`, 100 keys": lambda: torch_npu._npu_paged_attention(
            query, *caches, 3, 9, 0.125, pages, length, out
        ),
    }
    times = medians({name: functools.partial(repeatedly, call) for name, call in calls.items()})
    rows = [[name, against(seconds / CALLS * 1e3, 1, at_most=True)] for name, seconds in times.items()]
    print_table(["On one token", "ms (at most)"], rows)


def distilgpt2() -> None:
    import torch_npu
    from transformers import AutoModelForCausalLM

    models = {"cpu": AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")}
    models |= {name: copy.deepcopy(models["cpu"]).npu() for name in ("ND", "FRACTAL_NZ")}
    for weight in models["FRACTAL_NZ"].transformer.h.parameters():
        weight.data = torch_npu.npu_format_cast(weight.data, 29) if weight.dim() == 2 else weight.data
    rows = []
    for tokens in (16, 128):
        ids = torch.arange(1000, 1000 + tokens)[None]
        with torch.no_grad():
            times = medians(
                {name: functools.partial(model, ids.to(model.device)) for name, model in models.items()}
            )
        ratios = [
            against(times[name] / times["cpu"], most, at_most=True)
            for name, most in (("ND", 1.5), ("FRACTAL_NZ", 2.5))
        ]
        rows.append([tokens, f"{times['cpu'] * 1e3:.0f}", *ratios])
    print_table(["Tokens", "CPU, ms", "Time over the CPU's (at most)", "With 24 tiled weights"], rows)
    cost_of_asking(models["ND"])


def cost_of_asking(model: torch.nn.Module) -> None:
    """What it adds to look up each call in the table of refusals."""

    def forward(ids: torch.Tensor, refusals: Literal["warn", "ignore"]) -> None:
        jaxnpu.torch_device.install("910B", refusals=refusals)
        with torch.no_grad():
            model(ids)

    rows = []
    for tokens in (16, 128):
        ids = torch.arange(1000, 1000 + tokens)[None].npu()
        times = medians(
            {name: functools.partial(forward, ids, name) for name in ("ignore", "warn")}, rounds=151
        )
        rows.append([tokens, against(times["warn"] / times["ignore"], 1.05, at_most=True)])
    print_table(["Tokens", 'Time over that with refusals="ignore" (at most)'], rows)


if __name__ == "__main__":
    jaxnpu.torch_device.install("910B")
    print_machine("torch", "transformers")
    small_work()
    one_token()
    distilgpt2()
