"""A forward pass of distilgpt2 on the npu device, beside the CPU. It downloads the model."""

import copy
import functools

import torch
from harness import against, medians, print_machine, print_table

import jaxnpu.torch_device

if __name__ == "__main__":
    jaxnpu.torch_device.install("910B")
    import torch_npu
    from transformers import AutoModelForCausalLM

    print_machine("torch", "transformers")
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
