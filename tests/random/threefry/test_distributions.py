import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.extend.random import threefry2x32_p

import jaxnpu as npu
from jaxnpu._src.random.philox import cipher as philox_cipher
from jaxnpu._src.random.threefry import cipher as threefry_cipher
from jaxnpu._src.random.uint64 import U64
from jaxnpu.testing import shapes
from tests.support import assert_same_bits, figures, jitted_and_not, labels, nz_by_formula

KEY, SHAPE = jax.random.key(7), (5, 19)
CALLS = [
    *(("bits", (SHAPE, dtype)) for dtype in (jnp.uint8, jnp.uint16, jnp.uint32)),
    *(
        (name, (SHAPE, dtype))
        for name in ("uniform", "normal", "exponential")
        for dtype in (jnp.float32, jnp.bfloat16)
    ),
    ("normal", (SHAPE, jnp.complex64)),
    ("uniform", (SHAPE, jnp.float32, -2.5, 7.25)),
    ("uniform", (SHAPE, jnp.float16, 0.1, labels((19,), np.float16))),
    ("bernoulli", (0.3, SHAPE)),
    ("bernoulli", (labels(SHAPE) / 100,)),
    ("randint", (SHAPE, -5, 1000)),
    ("randint", (SHAPE, 0, 256, jnp.uint8)),
    ("randint", (SHAPE, -labels((5, 1), np.int32), 2**31 - 1)),
]


@pytest.mark.parametrize("case", figures("philox_cuda", "known_answers"), ids=lambda case: case["generator"])
def test_known_answers(case):
    x, k = ([jnp.uint32(int(word, 16)) for word in case[name]] for name in ("counter", "key"))
    if len(x) == 2:
        output = threefry_cipher.threefry(*k, *x)
    else:
        output = philox_cipher.philox(U64(k[1], k[0]), U64(x[1], x[0]), U64(x[3], x[2]))
    assert [f"{int(word):08x}" for word in output] == case["output"]


@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=[name for name, _ in CALLS])
def test_values_are_jax_randoms(name, arguments):
    draw, expected = getattr(npu.random, name), np.asarray(getattr(jax.random, name)(KEY, *arguments))
    assert_same_bits(draw(KEY, *arguments), expected)
    tiled = draw(jax.random.key_data(KEY), *arguments, format="NZ")
    assert_same_bits(tiled.data, nz_by_formula(expected, tiled.c0))
    assert_same_bits(draw(KEY, *arguments, window=np.s_[3, 2::5]), expected[3, 2::5])
    block = npu.random.slice_plan(SHAPE, "int8", max_bytes=50)[1]
    assert_same_bits(draw(KEY, *arguments, window=block), expected.ravel()[47:])


def test_64_bit_values():
    with jax.enable_x64():
        for name, arguments in [("bits", ()), ("normal", ()), ("randint", (-(2**40), 2**50))]:
            expected = getattr(jax.random, name)(KEY, SHAPE, *arguments)
            assert_same_bits(getattr(npu.random, name)(KEY, SHAPE, *arguments), expected)


class Blocks(chex.TestCase):
    @jitted_and_not
    def test_blocks_drawn_alone_join_to_the_whole(self):
        for name, coalesce in (("bits", True), ("uniform", False), ("normal", True)):
            plan = npu.random.slice_plan(SHAPE, "float32", coalesce=coalesce, max_bytes=120)

            def blocks(key, name=name, plan=plan):
                return [getattr(npu.random, name)(key, SHAPE, plan=plan, window=block) for block in plan]

            joined = np.concatenate([np.ravel(block) for block in self.variant(blocks)(KEY)])
            assert len(plan) > 3
            assert_same_bits(joined, getattr(jax.random, name)(KEY, SHAPE).ravel())

    @jitted_and_not
    def test_dropout(self):
        x = labels(SHAPE)
        y, mask = self.variant(npu.random.dropout)(KEY, npu.tensor(x, "NZ"), 0.25)
        assert_same_bits(mask, jax.random.bernoulli(KEY, 0.75, SHAPE))
        np.testing.assert_allclose(y, x * np.asarray(mask) / 0.75, rtol=1e-6)
        slope = jax.grad(lambda x: npu.random.dropout(KEY, x, 1.0)[0].sum())
        assert not self.variant(slope)(x).any()


@settings(max_examples=15)
@given(shapes(max_size=500), st.integers(16, 400))
def test_values_follow_the_element_count_whatever_the_plan(shape, max_bytes):
    plan = npu.random.slice_plan(shape, "uint32", max_bytes=max_bytes)
    drawn = npu.random.bits(KEY, shape, plan=plan)
    assert_same_bits(np.ravel(drawn), np.asarray(jax.random.bits(KEY, (500,)))[: drawn.size])


@pytest.mark.parametrize("window", [np.s_[4095:4097, -3:], np.s_[5 :: 2**17, 2:4], np.s_[-1:, -2:]], ids=str)
def test_windows_of_two_to_the_40_elements(window):
    n = 2**20
    number = np.arange(n)[window[0], None] * n + np.arange(n)[window[1]]
    words = threefry2x32_p.bind(*jax.random.key_data(KEY), (number >> 32).astype("u4"), number.astype("u4"))
    assert_same_bits(npu.random.bits(KEY, (n, n), window=window), words[0] ^ words[1])


def test_a_window_across_a_carry():
    number = np.arange(2**32 - 2, 2**32 + 2)
    words = threefry2x32_p.bind(*jax.random.key_data(KEY), (number >> 32).astype("u4"), number.astype("u4"))
    assert_same_bits(npu.random.bits(KEY, (2**33,), window=np.s_[2**32 - 2 : 2**32 + 2]), words[0] ^ words[1])


def test_vmap_over_keys():
    keys = jax.random.split(KEY, 3)
    expected = jax.vmap(lambda key: jax.random.normal(key, SHAPE))(keys)
    assert_same_bits(jax.vmap(lambda key: npu.random.normal(key, SHAPE, format="NZ"))(keys), expected)


def test_a_draw_needs_no_scratch_memory():
    memory = jax.jit(lambda key: npu.random.normal(key, (2**20,))).lower(KEY).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4096


def test_plans_that_do_not_fit():
    plan = npu.random.slice_plan(SHAPE, "float32", max_bytes=120)
    shifted = dataclasses.replace(plan[1], offset=plan[1].offset - 1)
    for bad, message in [
        (npu.random.slice_plan(SHAPE[::-1], "float32"), "belongs to shape"),
        (plan[:-1], "gap"),
        (dataclasses.replace(plan, blocks=plan[1:]), "gap"),
        ((*plan, plan[0]), "overlaps"),
        ((plan[0], shifted, *plan[2:]), "overlaps"),
    ]:
        for draw in (
            lambda **o: npu.random.uniform(KEY, SHAPE, **o),
            lambda **o: npu.random.Philox(0).uniform(SHAPE, **o),
        ):
            with pytest.raises(ValueError, match=message):
                draw(plan=bad)
    with pytest.raises(ValueError, match="no block"):
        npu.random.uniform(KEY, SHAPE, plan=plan, window=shifted)
    with pytest.raises(ValueError, match="no block"):
        npu.random.uniform(KEY, (5,), window=plan[1])


def test_a_block_with_the_right_ends_may_not_repeat_elements():
    block = npu.random.SliceState(shape=(2, 2), strides=(0, 3), offset=0)  # the elements 0, 3, 0 and 3
    with pytest.raises(ValueError, match="overlaps"):
        npu.random.bits(KEY, (4,), plan=[block])


def test_refusals():
    for key in (jax.random.key(0, impl="rbg"), jax.random.split(KEY), 0, jax.random.PRNGKey(0, impl="rbg")):
        with pytest.raises(TypeError, match="threefry"):
            npu.random.bits(key)
    for window in (np.s_[:6], np.s_[4:2], np.s_[-6:], np.s_[5], np.s_[:, :, :]):
        with pytest.raises(IndexError, match="window"):
            npu.random.bits(KEY, SHAPE, window=window)
    for attempt, message in [
        (lambda: npu.random.uniform(KEY, minval=2.0), "exceed"),
        (lambda: npu.random.randint(KEY, (), 5, 1), "exceed"),
        (lambda: npu.random.bernoulli(KEY, [0.5, 1.5]), r"\[0, 1\]"),
        (lambda: npu.random.dropout(KEY, [1.0], np.nan), r"\[0, 1\]"),
        (lambda: npu.random.bernoulli(KEY, [0.5, 0.5], (3,)), "broadcast"),
        (lambda: npu.random.bits(KEY, (2**40,)), "window="),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
