import math
from fractions import Fraction

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxnpu as npu
from jaxnpu._src.random.philox.floats import fused_multiply_add, sine
from jaxnpu.random import Gpu, Philox, slice_plan
from jaxnpu.testing import shapes
from tests.random.philox import reference
from tests.support import assert_same_bits, nz_by_formula

SEED = 0xFEDCBA9876543210
SMALL = Gpu(1, 512)  # its grid is full at 512 elements
DRAWS = {
    "uniform": ("float32", -2.5, 7.25),
    "normal": ("float32", 2.0, 3.0),
    "exponential": ("float32", 1.5),
    "randint": (-5, 2**30),
}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *DRAWS.items(),
        ("uniform", ("bfloat16", 0.1, 0.7)),
        ("uniform", ("float16", -1.0, 0.0)),
        ("normal", ("float32", 0.0, 0.02)),
    ],
)
@pytest.mark.usual_compiler
def test_the_same_values_however_they_are_compiled(name, arguments):
    def draw(gen, *arguments, **options):
        return getattr(gen, name)((70, 301), *arguments, **options)[0]

    gen = Philox(SEED, 2**34, SMALL)
    whole = np.asarray(draw(gen, *arguments))
    assert_same_bits(jax.jit(lambda gen: draw(gen, *arguments))(gen), whole)
    assert_same_bits(jax.jit(lambda: draw(Philox(SEED, 2**34, SMALL), *arguments))(), whole)
    assert_same_bits(draw(gen, *arguments, window=np.s_[3:60:7, 290:]), whole[3:60:7, 290:])
    assert_same_bits(draw(gen, *arguments, format="NZ").data, nz_by_formula(whole, 16))
    if name != "randint":
        assert_same_bits(jax.jit(lambda *traced: draw(gen, arguments[0], *traced))(*arguments[1:]), whole)


def test_the_multiply_add_rounds_once():
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal((3, 3000)) * 2.0 ** rng.integers(-12, 12, (3, 3000))).astype(np.float32)
    c[:1000] = -a[:1000] * b[:1000]
    a[-1], b[-1], c[-1] = 1 + 2**-23, 2**-24 - 2**-47, 1 + 2**-23  # a float64 sum would round twice
    for result, *operands in zip(np.asarray(jax.jit(fused_multiply_add)(a, b, c)), a, b, c, strict=True):
        x, y, z = (Fraction(float(v)) for v in operands)
        distances = [
            abs(Fraction(float(np.nextafter(result, to))) - x * y - z) for to in (result, -np.inf, np.inf)
        ]
        assert distances[0] == min(distances)


def test_the_sine():
    angle = np.linspace(0, 2 * np.pi, 100001).astype(np.float32)
    for turns, function in enumerate((np.sin, np.cos)):
        assert np.abs(jax.jit(sine)(angle, turns) - function(angle.astype(np.float64))).max() < 1e-7


@settings(max_examples=8)
@given(shapes(min_rank=1, max_size=3000, allow_empty=False), st.integers(500, 9000), st.booleans())
def test_blocks_follow_the_rule(shape, max_bytes, wide):
    plan, high = slice_plan(shape, "int32", max_bytes=max_bytes), 2**31 - 5 if wide else 1000
    sizes, gen = [block.numel for block in plan], Philox(SEED, 2**34 - 4, SMALL)
    whole, after = gen.randint(shape, 0, high, plan=plan)
    bits = [
        reference.random_bits(SEED, 2**34 - 4, sizes, i, 2 if wide else 4, cap=2) for i in range(whole.size)
    ]
    assert np.ravel(whole).tolist() == [value % high for value in bits]
    part, after_part = gen.randint(shape, 0, high, plan=plan, window=plan[-1])
    assert_same_bits(part, np.ravel(whole)[plan[-1].offset :])
    assert after_part.offset == after.offset


def test_values_follow_the_element_count_alone():
    flat = np.asarray(Philox(3, device=SMALL).uniform((3000,))[0])
    for shape in ((30, 100), (2, 1, 3, 500)):
        assert_same_bits(Philox(3, device=SMALL).uniform(shape)[0], flat.reshape(shape))


def test_a_box_across_the_blocks_of_two_to_the_40_elements():
    n, window = 2**20, np.s_[5 :: 2**17 + 1, -2:]
    part, _ = Philox(SEED).randint((n, n), 0, 2**27, window=window)
    numbers = (np.arange(n)[window[0], None] * n + np.arange(n)[window[1]]).ravel().tolist()
    assert np.ravel(part).tolist() == [
        reference.random_bits(SEED, 0, [2**29] * 2048, i) % 2**27 for i in numbers
    ]
    tail, _ = Philox(SEED).bernoulli(0.5, (n, n), window=np.s_[-1, -4:])
    assert tail.tolist() == [word < 2**31 for word in reference.block(SEED, 0, 2**38 - 1)]


@pytest.mark.parametrize(
    ("low", "high"), [(-(2**31), 2**31), (3, 2**28 + 3), (-(2**62), 2**62 + 12345), (0, 2**33 + 1)]
)
def test_wide_ranges(low, high):
    with jax.enable_x64(high > 2**31):
        values, _ = Philox(SEED).randint((200,), low, high, int)
    assert values.tolist() == [
        low + reference.random_bits(SEED, 0, [200], i, 2) % (high - low) for i in range(200)
    ]


def test_floating_bounds_move_inward():
    values = np.asarray(Philox(0).randint((1000,), 2040, 2060, "float16")[0])
    expected = [2040 + reference.random_bits(0, 0, [1000], i) % 18 for i in range(1000)]
    assert_same_bits(values, np.array(expected, np.float16))


def test_equal_keys_are_shuffled():
    seeds, longest = np.arange(3000), set()
    drawn = jax.vmap(lambda seed: Philox(seed).permutation(4)[0])(seeds)
    for seed, order in zip(seeds.tolist(), drawn.tolist(), strict=True):
        expected, run = reference.randperm(seed, 4)
        assert order == expected
        longest.add(run)
    assert longest >= {1, 2, 3}
    assert [Philox(0).permutation(n)[0].tolist() for n in (0, 1)] == [[], [0]]


def test_cuda_fills_in_memory_order_and_the_npu_row_major():
    """pytorch 71090 prints the first of these."""
    on_cuda, on_npu = (Philox(0, device=d).normal((2, 2), strides=(1, 2))[0] for d in ("A100", "Ascend950"))
    np.testing.assert_allclose(np.ravel(on_cuda), [-0.9247, -2.6438, -0.4253, 0.1452], atol=6e-5)
    np.testing.assert_allclose(np.ravel(on_npu), [-0.9247, -0.4253, -2.6438, 0.1452], atol=6e-5)
    assert on_cuda.strides == on_npu.strides == (1, 2)
    gaps = Philox(0, device="A100").uniform((4, 4), strides=(8, 2))[0]
    assert_same_bits(gaps, Philox(0).uniform((4, 4))[0])
    assert np.isnan(gaps.base[1::2]).all()


def test_pytorch_196613_devices_agree_until_the_smaller_grid_is_full():
    ascend, h20, a100 = (
        np.asarray(Philox(0, device=d).uniform((2**20,))[0]) for d in ("950", "H20", "nvidia a100")
    )
    assert_same_bits(ascend, h20)
    assert np.flatnonzero(ascend != a100)[0] == 159_744


def test_each_side_advances_by_its_own_rule():
    x = np.ones(2_000_000, np.float32)
    for draw, on_npu, on_cuda in [
        (lambda gen: gen.dropout(x[:1000], 0.1), 4, 4),  # op-plugin merge request 4176
        (lambda gen: gen.dropout(x, 0.1), 16, 16),
        (lambda gen: gen.dropout(x[:4], 0), 0, 0),
        (lambda gen: gen.dropout(x[:4], 1), 0, 0),
        (lambda gen: gen.bernoulli(0.5, (10,)), 12, 4),
        (lambda gen: gen.bernoulli(x[:10]), 12, 12),
        (lambda gen: gen.permutation(10), 12, 16),
        (lambda gen: gen.exponential((4,), rate=math.inf), 0, 4),
        (lambda gen: gen.normal((0, 3)), 0, 0),
    ]:
        assert [draw(Philox(0, device=device))[1].offset for device in ("950", "H20")] == [on_npu, on_cuda]


def test_scalar_bernoulli_on_cuda_thresholds_the_uniform():
    gen = Philox(5, device=SMALL)
    assert_same_bits(gen.bernoulli(0.3, (3000,))[0], np.asarray(gen.uniform((3000,))[0]) < np.float32(0.3))


def test_a_dropped_infinity_is_nan():
    (y, mask), _ = Philox(0).dropout(np.array([np.inf, -1] * 16, np.float32), 0.5)
    assert np.isnan(np.asarray(y)[::2]).tolist() == (~mask)[::2].tolist()
    assert np.signbit(np.asarray(y)[1::2]).all()


def test_a_generator_is_carried_without_recompiling():
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def three(gen):
        return jax.lax.scan(lambda gen, _: gen.uniform((5,))[::-1], gen, length=3)

    gen, first = three(Philox(SEED, 2**32 - 8))
    assert (gen.seed, gen.offset) == (SEED, 2**32 + 4)
    assert_same_bits(first[2], Philox(SEED, 2**32).uniform((5,))[0])
    assert three(three(Philox(1))[0])[0].offset == 24
    assert Philox(-1).seed == jax.jit(Philox)(-1).seed == 2**64 - 1


def test_a_draw_needs_no_scratch_memory():
    for name, arguments in DRAWS.items():
        draw = jax.jit(lambda gen, name=name, arguments=arguments: getattr(gen, name)((2**20,), *arguments))
        assert draw.lower(Philox(0)).compile().memory_analysis().temp_size_in_bytes < 4096


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda gen: Philox(0, 6), "multiple of 4"),
        (lambda gen: jax.vmap(Philox)(jnp.arange(4)).uniform((4,)), "batch of generators"),
        (lambda gen: Philox(2**64), "64 bits"),
        (lambda gen: Philox(0, device="H100"), "H100-SXM and H100-PCIe"),
        (lambda gen: Philox(0, device="Ascend910A"), "not known"),
        (lambda gen: Philox(0, device="TPU"), "unknown device.*A100"),
        (lambda gen: gen.uniform((2,), minval=2), "exceed"),
        (lambda gen: gen.uniform((2,), "float16", -6e4, 6e4), "fit float16"),
        (lambda gen: gen.uniform((2,), "float64"), "modelled for float32"),
        (lambda gen: gen.normal((2,), std=-1), "std"),
        (lambda gen: gen.normal((2,), mean=[1, 2]), "one number"),
        (lambda gen: gen.exponential((2,), rate=0), "positive"),
        (lambda gen: gen.randint((2,), 3, 3), "below"),
        (lambda gen: gen.randint((2,), 0, 300, "uint8"), "does not fit"),
        (lambda gen: gen.randint((2,), 0, 3, "int64"), "x64"),
        (lambda gen: gen.bernoulli(1.5), r"\[0, 1\]"),
        (lambda gen: gen.permutation(300, "int8"), "holds it"),
        (lambda gen: gen.uniform((2,), window=np.s_[:3]), "inside"),
        (lambda gen: gen.uniform((9,), window=slice_plan((9,), "int8", max_bytes=5)[0]), "plan="),
        (lambda gen: gen.uniform((2, 2), strides=(0, 1)), "overlap"),
        (lambda gen: gen.uniform((2, 2), strides=(1, 2), format="NZ"), "not both"),
        (
            lambda gen: gen.uniform((2, 2), plan=slice_plan((2, 2), "int8", strides=(1, 2))),
            "plan is for strides",
        ),
        (lambda gen: Philox(0, device="T4").dropout(npu.ones((2, 2)).T, 0.5), "contiguous"),
        (lambda gen: jax.jit(gen.dropout)(jnp.ones(2), 0.5), "outside jit"),
        (lambda gen: jax.jit(lambda gen: gen.offset)(gen), "outside jit"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt(Philox(0))
