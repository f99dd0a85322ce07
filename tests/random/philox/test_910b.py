"""The 910B's stream: what a card printed, what upstream's goldens give, and the options of a draw."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jaxnpu as npu
from jaxnpu.random import Philox
from tests.support import assert_same_bits, digest, figures, nz_by_formula, run

CASES = figures("philox_910b")
GEN = Philox(2**40 + 5, 2**33 + 8, "Ascend910B")
DRAWS = {
    "uniform": lambda gen, shape, **options: gen.uniform(shape, "bfloat16", -0.3, 1.1, **options),
    "float32": lambda gen, shape, **options: gen.uniform(shape, "float32", -0.3, 1.1, **options),
    "normal": lambda gen, shape, **options: gen.normal(shape, mean=2.0, **options),
    "exponential": lambda gen, shape, **options: gen.exponential(shape, "float16", 0.3, **options),
    "randint": lambda gen, shape, **options: gen.randint(shape, 100000, 1000003, **options),
    "bernoulli": lambda gen, shape, **options: gen.bernoulli(0.3, shape, **options),
}


def draw(gen, op, shape, dtype, **parameters):
    if op.startswith("dropout"):
        x = ((np.arange(math.prod(shape)) % 97 - 48).astype(np.float32) / 7).reshape(shape)
        (y, mask), gen = gen.dropout(jnp.asarray(x).astype(dtype), parameters["p"])
        return y if op == "dropout" else mask, gen
    if op == "bernoulli":
        return gen.bernoulli(parameters["p"], shape)
    if op == "randint":
        return gen.randint(shape, *parameters.values(), dtype)
    return getattr(gen, op)(shape, dtype, *parameters.values())


@pytest.mark.parametrize("case", [case for case in CASES if case["calls"]], ids=lambda case: case["id"])
def test_figures(case):
    gen, drawn = Philox(case["seed"], case["offset"], "910B"), []
    with jax.enable_x64(any(call["dtype"] == "int64" for call in case["calls"])):
        for call in case["calls"]:
            values, gen = draw(gen, **call)
            drawn.append(np.asarray(values).astype(np.float64))
    seen = sum(drawn) if case["observe"] == "sum" else drawn[-1]
    if case["observe"] == "row_softmax":
        seen = np.exp(seen) / np.exp(seen).sum(-1, keepdims=True)
    np.testing.assert_allclose(seen.ravel()[case["indices"]], case["values"], case["rtol"], case["atol"])
    assert digest(seen + 0.0).startswith(case.get("sha256", ""))
    assert gen.offset == case.get("offset_after", case["offset"] + 12 * len(drawn))


def test_the_rounding_error_that_a_card_printed_for_its_own_bfloat16_draws():
    """From RL-Align/RL-Kernel, whose test of RMS norm prints how far bfloat16 is from float32."""
    x = np.float32(Philox(123, device="910B").normal((2, 512, 128), "bfloat16")[0])
    w = np.float32(Philox(124, device="910B").normal(128, "bfloat16")[0])
    y = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + np.float32(1e-6)) * w
    error = abs(y.astype(jnp.bfloat16).astype(np.float32) - y)
    assert error.max() == pytest.approx(2.87456512e-02, abs=1e-6)  # one last place of y
    assert error.mean() == pytest.approx(8.52998e-04, rel=1e-5)


def test_randint_can_round_up_to_its_upper_bound():
    values = np.asarray(Philox(0, device="910B").randint(2**20, 1000, 1010)[0])
    assert (values.min(), values.max()) == (1000, 1010)


def test_the_printed_mask_has_our_order_of_bits():
    (case,) = [case for case in CASES if not case["calls"]]
    packed = npu.random.pack_mask(np.array(case["values"]) != 0)
    assert (packed.size, packed[0].item()) == (len(case["mask"]), case["mask"][0] & 15)


@pytest.mark.parametrize("call", DRAWS.values(), ids=DRAWS)
@pytest.mark.usual_compiler
def test_jit_windows_formats_and_sharding_keep_the_values(call):
    whole, after = call(GEN, (8, 37))
    assert_same_bits(jax.jit(lambda gen: call(gen, (8, 37))[0])(GEN), whole)
    part, gen = call(GEN, (8, 37), window=np.s_[1:7:2, 3:])
    assert_same_bits(part, whole[1:7:2, 3:])
    assert gen.offset == after.offset == GEN.offset + 12
    tiled = call(GEN, (8, 37), format="NZ")[0]
    assert_same_bits(tiled.data, nz_by_formula(np.asarray(whole), tiled.c0))
    rows = NamedSharding(jax.make_mesh((4,), "x"), PartitionSpec("x"))
    sharded = call(GEN, (8, 37), out_sharding=rows)[0]
    assert_same_bits(sharded, whole)
    assert sharded.data.addressable_shards[0].data.shape == (2, 37)


@pytest.mark.parametrize("name", ["float32", "normal", "randint"])
def test_a_large_draw_shares_cipher_blocks_and_keeps_the_values(name):
    shared = DRAWS[name](GEN, (3, 2**18), window=np.s_[1:, 8:])[0]
    assert_same_bits(shared[:, 1:99], DRAWS[name](GEN, (3, 2**18), window=np.s_[1:, 9:107])[0])


def test_a_strided_tensor_is_filled_row_major_and_the_a3_is_the_same():
    values, _ = Philox(GEN.seed, GEN.offset, "Atlas A3").uniform((3, 5), strides=(1, 3))
    assert values.strides == (1, 3)
    assert_same_bits(values, GEN.uniform((3, 5))[0])


def test_a_window_past_32_bits_depends_only_on_the_elements_number():
    rows = GEN.uniform((2**20, 2**20), window=np.s_[-1, -6:])[0]
    assert_same_bits(rows, GEN.uniform((2**30, 2**10), window=np.s_[-1, -6:])[0])
    assert rows.tolist() != GEN.uniform((2**12, 2**20), window=np.s_[-1, -6:])[0].tolist()


@pytest.mark.parametrize(("dtype", "bound"), [("int8", 127), ("int32", 2**31 - 1), ("float16", 2**11 + 1)])
def test_an_open_bound(dtype, bound):
    for gen in (GEN, Philox(3)):
        assert_same_bits(gen.randint(999, 5, None, dtype)[0], gen.randint(999, 5, bound, dtype)[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GEN.permutation(5), "randperm.*not known.*adds 12"),
        (lambda: GEN.bernoulli(np.full(3, 0.5, np.float32)), "array of probabilities is not known"),
        (lambda: GEN.uniform(4, "float64"), "float64"),
        (lambda: GEN.uniform(4, plan=npu.random.slice_plan(4, "float32")), "no slice plan"),
        (lambda: Philox(0, device="Ascend310P3"), "310P is not known"),
    ],
)
def test_what_no_source_fixes_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_command():
    printed = run("random uniform 3 --seed 0 --device Ascend910B4")
    assert "next offset: 12" in printed
    assert str(np.float32(Philox(0, device="910B").uniform(3)[0][0].item())) in printed
