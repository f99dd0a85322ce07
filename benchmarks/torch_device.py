"""The npu device beside the CPU: distilgpt2, which it downloads, and small work on large tiled tensors."""

import copy
import functools
from collections.abc import Callable

import torch
from harness import against, medians, print_machine, print_table

import jaxnpu.torch_device

CALLS = 100  # in one timing of small work
SMALL_WORK: dict[str, Callable[[torch.Tensor], object]] = {
    "`t[5] = 1`": lambda t: t.__setitem__(5, 1),
    "`t[5].add_(1)`": lambda t: t[5].add_(1),
    "`t[5, 5].item()`": lambda t: t[5, 5].item(),
}


def repeatedly(work: Callable[[torch.Tensor], object], t: torch.Tensor) -> None:
    for _ in range(CALLS):
        work(t)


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


if __name__ == "__main__":
    jaxnpu.torch_device.install("910B")
    print_machine("torch", "transformers")
    small_work()
    distilgpt2()
