"""The fused operators under `jit`, beside the same formulas in eager PyTorch, at the sizes of a small model.

The inputs are bfloat16. As on the card, both sides compute in float32 and round at the end.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from harness import against, keep_freed_memory, medians, print_machine, print_table

import jaxnpu as npu

TOKENS = (1, 32, 2048)
WIDTH = 1024
HEADS = 8
KEY_HEADS = 2
HEAD_SIZE = 128
EXPERTS = 8
CAUSAL = np.triu(np.ones((2048, 2048), np.bool_), 1)


class Work(NamedTuple):
    """An operator and its peer, their inputs, and the speed-up to reach at the most tokens."""

    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    inputs: tuple[torch.Tensor, ...]
    target: float


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape).bfloat16()


def codes(*shape: int) -> torch.Tensor:
    return torch.randint(-127, 128, shape, dtype=torch.int8)


def unit(x: torch.Tensor) -> torch.Tensor:
    x = x.float()
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def add_rms_norm(x1: torch.Tensor, x2: torch.Tensor, gamma: torch.Tensor) -> tuple[torch.Tensor, ...]:
    total = x1 + x2
    return unit(total).bfloat16() * gamma, total


def swiglu(x: torch.Tensor) -> torch.Tensor:
    a, b = x.float().chunk(2, -1)
    return (torch.nn.functional.silu(a) * b).bfloat16()


def fast_gelu(x: torch.Tensor) -> torch.Tensor:
    x = x.float()
    return (x * (1.702 * x).sigmoid()).bfloat16()


def rotary_mul(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    x = x.float()
    a, b = x.chunk(2, -1)
    return (x * cos.float() + torch.cat([-b, a], -1) * sin.float()).bfloat16()


def dynamic_quant(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    x = x.float()
    largest = x.abs().amax(-1, keepdim=True)
    return (x * (127 / largest)).round().clamp(-128, 127).to(torch.int8), largest[:, 0] / 127


def quantize(x: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return (x.float() / scales).round().clamp(-128, 127).to(torch.int8)


def quant_matmul(
    x: torch.Tensor, w: torch.Tensor, scale: torch.Tensor, of_token: torch.Tensor
) -> torch.Tensor:
    """float32 is exact for sums of 1,024 such products."""
    return ((x.float() @ w.float()) * scale * of_token[:, None]).bfloat16()


def grouped_matmul(x: torch.Tensor, w: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    groups = zip(x.tensor_split(ends[:-1].tolist()), w, strict=True)
    return torch.cat([(rows.float() @ weight.float()).bfloat16() for rows, weight in groups if len(rows)])


def our_attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    options = {"atten_mask": CAUSAL, "sparse_mode": 3, "scale": HEAD_SIZE**-0.5}
    return npu.ops.fusion_attention(q, k, v, HEADS, "BNSD", **options)[0]


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    k, v = (x.float().repeat_interleave(HEADS // KEY_HEADS, 1) for x in (k, v))
    hidden = torch.from_numpy(CAUSAL)[: q.shape[2], : k.shape[2]]
    scores = (q.float() @ k.mT * HEAD_SIZE**-0.5).masked_fill(hidden, -torch.inf)
    return (scores.softmax(-1) @ v).bfloat16()


def fused_attention(*qkv: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True)


def works(tokens: int) -> Iterator[Work]:
    torch.manual_seed(0)
    x = normal(tokens, WIDTH)
    gamma = normal(WIDTH)
    wide = normal(tokens, 4 * WIDTH)
    yield Work("rms_norm", npu.ops.rms_norm, lambda x, g: (unit(x) * g.float()).bfloat16(), (x, gamma), 2.5)
    yield Work("add_rms_norm", npu.ops.add_rms_norm, add_rms_norm, (x, normal(tokens, WIDTH), gamma), 2.5)
    yield Work("swiglu", npu.ops.swiglu, swiglu, (wide,), 2.5)
    yield Work("fast_gelu", npu.ops.fast_gelu, fast_gelu, (wide,), 2.5)
    angles = normal(1, tokens, 1, HEAD_SIZE)
    heads = normal(1, tokens, HEADS, HEAD_SIZE)
    yield Work("rotary_mul", npu.ops.rotary_mul, rotary_mul, (heads, angles.cos(), angles.sin()), 2.5)

    scales = (torch.rand(WIDTH) + 1) / 50
    yield Work("dynamic_quant", npu.ops.dynamic_quant, dynamic_quant, (x,), 2)
    yield Work("quantize", lambda x, s: npu.ops.quantize(x, s, None, "int8"), quantize, (x, scales), 2)

    weight = normal(WIDTH, WIDTH)
    yield Work("matmul", npu.ops.matmul, lambda x, w: (x.float() @ w.float()).bfloat16(), (x, weight), 1)
    yield Work(
        "quant_matmul",
        lambda x, w, s, t: npu.ops.quant_matmul(x, w, s, pertoken_scale=t, output_dtype="bfloat16"),
        quant_matmul,
        (codes(tokens, WIDTH), codes(WIDTH, WIDTH), scales, torch.rand(tokens)),
        1,
    )
    ends = torch.randint(EXPERTS, (tokens,)).bincount(minlength=EXPERTS).cumsum(0).int()
    yield Work(
        f"grouped_matmul, {EXPERTS} groups",
        lambda x, w, ends: npu.ops.grouped_matmul([x], [w], group_list=ends, split_item=3, group_type=0),
        grouped_matmul,
        (x, normal(EXPERTS, WIDTH, WIDTH), ends),
        1,
    )

    qkv = tuple(normal(1, heads, tokens, HEAD_SIZE) for heads in (HEADS, KEY_HEADS, KEY_HEADS))
    yield Work("fusion_attention, causal", our_attention, attention, qkv, 2)
    in_float32 = tuple(x.float() for x in qkv)
    yield Work(
        "The same in float32, beside the fused kernel", our_attention, fused_attention, in_float32, 0.6
    )


def repeated(call: Callable[[], object], count: int) -> Callable[[], None]:
    def run() -> None:
        for _ in range(count):
            call()

    return run


def timed(work: Work, tokens: int) -> dict[str, float]:
    """Seconds for one call of each side, whose first results must agree."""
    arrays = [npu.tensor(t).to_array() for t in work.inputs]
    jitted = jax.jit(work.ours)
    ours = np.float32(jax.tree.leaves(jitted(*arrays))[0])
    theirs = jax.tree.leaves(work.theirs(*work.inputs))[0].float().numpy()
    assert abs(ours - theirs).max() <= abs(theirs).max() / 100, work.name

    count = 1 if tokens > 100 else 20  # so that a short call is not timed cold
    calls = {
        "ours": lambda: jax.block_until_ready(jitted(*arrays)),
        "theirs": functools.partial(work.theirs, *work.inputs),
    }
    times = medians({side: repeated(call, count) for side, call in calls.items()}, rounds=15)
    return {side: seconds / count for side, seconds in times.items()}


def speed_rows() -> Iterator[list[str]]:
    for sizes in zip(*map(works, TOKENS), strict=True):
        *fewer, most = (timed(work, tokens) for work, tokens in zip(sizes, TOKENS, strict=True))
        speed_ups = [f"{times['theirs'] / times['ours']:.2f}" for times in fewer]
        largest = against(most["theirs"] / most["ours"], sizes[-1].target)
        yield [sizes[-1].name, *speed_ups, largest, f"{most['ours'] * 1e3:.1f}"]


def scratch_rows() -> Iterator[list[str]]:
    """From XLA's plan of the program, which is not run."""

    def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        return npu.ops.fusion_attention(q, k, v, 32, "BNSD", atten_mask=CAUSAL, sparse_mode=3)[0]

    gradients = jax.grad(lambda *qkv: attend(*qkv).astype(np.float32).sum(), (0, 1, 2))
    for name, function in (("Forward", attend), ("Gradients", gradients)):
        gigabytes = []
        for tokens in (4096, 8192):
            x = jax.ShapeDtypeStruct((1, 32, tokens, HEAD_SIZE), jnp.bfloat16)
            gigabytes.append(
                jax.jit(function).lower(x, x, x).compile().memory_analysis().temp_size_in_bytes / 1e9
            )
        yield [name, f"{gigabytes[0]:.2f}", against(gigabytes[1], 1, at_most=True)]


def cache_rows() -> Iterator[list[str]]:
    @functools.partial(jax.jit, donate_argnums=0)
    def write(caches: tuple[Any, Any], tokens: jax.Array, slots: jax.Array) -> tuple[Any, Any]:
        return npu.ops.scatter_pa_kv_cache(tokens, tokens, *caches, slots, cache_mode="Norm")

    def writer(pages: int, dtype: str) -> Callable[[], None]:
        caches = [tuple(jnp.zeros((pages, 128, KEY_HEADS, HEAD_SIZE), dtype) for _ in range(2))]
        tokens = jnp.ones((8, KEY_HEADS, HEAD_SIZE), dtype)
        slots = jnp.arange(8) * 129

        def step() -> None:
            caches[0] = jax.block_until_ready(write(caches[0], tokens, slots))

        return repeated(step, 20)

    for dtype in ("float16", "bfloat16"):
        times = medians({"small": writer(64, dtype), "large": writer(640, dtype)})
        yield [
            dtype,
            f"{times['large'] / 20 * 1e3:.2f}",
            against(times["large"] / times["small"], 1.5, at_most=True),
        ]


if __name__ == "__main__":
    keep_freed_memory()
    print_machine("jax", "torch")
    print_table(["Speed over PyTorch's", "1 token", "32", "2,048 (target)", "ms at 2,048"], speed_rows())
    print_table(["Attention's scratch, 32 heads, GB", "4,096 tokens", "8,192 (at most)"], scratch_rows())
    print_table(["8 tokens into two 42 MB caches", "ms", "Over a tenth of the pages (at most)"], cache_rows())
