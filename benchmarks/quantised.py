"""MX quantisation of a 4096x4096 matrix, beside the same formulas in PyTorch."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import torch
from harness import against, keep_freed_memory, medians, print_machine, print_table

import jaxnpu as npu

# Fraction bits, the least and the largest exponent, and the largest value.
ELEMENTS = {"float8_e4m3fn": (3, -6, 8, 448.0), "float4_e2m1fn": (1, 0, 2, 6.0)}


def in_pytorch(x: torch.Tensor, dtype: str, own_cast: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """For finite values, in place where it can be. With `own_cast`, PyTorch's cast does the rounding."""
    bits, least, most, largest = ELEMENTS[dtype]
    blocks = x.float().unflatten(-1, (-1, 32))
    codes = ((blocks.abs().amax(-1, keepdim=True).view(torch.int32) >> 23) - most).clamp_(min=0)
    y = blocks.mul_(torch.exp2(127.0 - codes)).clamp_(-largest, largest).flatten(-2)
    if not own_cast:
        step = (y.view(torch.int32) & 0x7F800000).view(torch.float32).clamp_(min=2.0**least).mul_(2.0**-bits)
        y = y.div_(step).round_().mul_(step)
    return y.to(getattr(torch, dtype, torch.float32)), codes.to(torch.uint8)


def rows() -> Iterator[list[str]]:
    theirs = torch.randn(4096, 4096, generator=torch.Generator().manual_seed(0)).bfloat16()
    ours = jnp.asarray(theirs.float().numpy(), jnp.bfloat16)

    def row(name: str, dtype: str, *, packed: bool = False, own_cast: bool = False) -> list[str]:
        @jax.jit
        def quantize(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            values, scales = npu.quant.quantize_mx(x, dtype)
            return npu.pack_int4(values, dtype="uint8") if packed else values, scales

        peer, values = functools.partial(in_pytorch, theirs, dtype, own_cast), quantize(ours)[0]
        values = npu.unpack_int4(values, dtype=dtype) if packed else values
        assert np.array_equal(values.astype(np.float32), peer()[0].float())
        times = medians({"ours": lambda: jax.block_until_ready(quantize(ours)), "torch": peer})
        ratio = times["torch"] / times["ours"]
        return [name, f"{times['ours'] * 1e3:.0f}", f"{ratio:.2f}" if own_cast else against(ratio, 2)]

    yield row("To float8_e4m3fn", "float8_e4m3fn")
    yield row("The same, where PyTorch rounds with its own cast", "float8_e4m3fn", own_cast=True)
    yield row("To float4_e2m1fn, packed into bytes in the same `jit`", "float4_e2m1fn", packed=True)
    yield row("To an array of float4_e2m1fn", "float4_e2m1fn")


if __name__ == "__main__":
    keep_freed_memory()
    print_machine("jax", "torch")
    print_table(["`quantize_mx`", "ms", "Over PyTorch (target)"], rows())
