"""The rules of the operators on caches, what they cost, and what they refuse."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import normal
from tests.support import assert_same_bits, labels, nz_by_formula

KEY = normal(3, 2, 16, dtype="float16")
PLAIN = np.zeros((2, 16, 2, 16), np.float16)
TILED = np.zeros((2, 2, 16, 16), np.float16)
SLOTS = [17, 4, 30]
DEFAULTS = {
    "scatter_pa_kv_cache": {
        "key": KEY,
        "value": KEY,
        "key_cache": TILED,
        "value_cache": TILED,
        "slot_mapping": SLOTS,
    },
    "reshape_and_cache": {
        "key": KEY,
        "value": KEY,
        "key_cache": PLAIN,
        "value_cache": PLAIN,
        "slot_indices": SLOTS,
    },
    "gather_pa_kv_cache": {
        "key_cache": labels((4, 2, 1, 1), np.int8),
        "value_cache": labels((4, 2, 1, 1), np.int8),
        "block_tables": [[3, 1, 0], [2, 0, 1]],
        "seq_lens": [3, 1],
        "key": np.zeros((5, 1, 1), np.int8),
        "value": np.zeros((5, 1, 1), np.int8),
    },
    "kv_rmsnorm_rope_cache": {
        "kv": normal(2, 1, 8, 576),
        "gamma": normal(512),
        "cos": normal(2, 1, 8, 64),
        "sin": normal(2, 1, 8, 64, seed=1),
        "index": np.arange(16),
        "k_cache": normal(2, 16, 1, 64),
        "ckv_cache": normal(2, 16, 1, 512),
        "cache_mode": "PA",
        "is_output_kv": True,
    },
}


def with_defaults(name):
    return functools.partial(getattr(npu.ops, name), **DEFAULTS[name])


scatter = with_defaults("scatter_pa_kv_cache")
reshape_and_cache = with_defaults("reshape_and_cache")
gather = with_defaults("gather_pa_kv_cache")
latent = with_defaults("kv_rmsnorm_rope_cache")
LATENT = DEFAULTS["kv_rmsnorm_rope_cache"]
INT8 = {"ckv_cache": np.zeros((2, 16, 1, 512), np.int8), "c_kv_scale": 60 * normal(512, dtype="float32")}
UNPAGED = {"k_cache": normal(2, 1, 16, 64), "ckv_cache": normal(2, 1, 16, 512), "cache_mode": "Norm"}


def test_the_default_mode_tiles_each_page_as_fractal_nz_would():
    plain, _ = scatter(key_cache=PLAIN, value_cache=PLAIN, cache_mode="Norm")
    assert_same_bits(plain.reshape(32, 2, 16)[SLOTS], KEY)
    tiled, _ = scatter()
    assert_same_bits(tiled.ravel(), nz_by_formula(plain.reshape(2, 16, 32), 16).ravel())


def test_a_tiled_piece_is_32_bytes_of_each_caches_own_type():
    key = labels((3, 2, 16), np.int8)
    keys, values = scatter(key=key, key_cache=np.zeros((2, 1, 16, 32), np.int8))
    assert_same_bits(keys[1, 0, 1], key[0].ravel())
    assert_same_bits(values[1, :, 1], KEY[0])


def test_negative_slots_are_skipped_and_may_repeat():
    keys, _ = scatter(slot_mapping=[-1, 4, -1])
    assert np.count_nonzero(keys) == 32
    assert_same_bits(keys[0, :, 4], KEY[1])
    k_cache, *_ = latent(index=np.full(16, -1))
    assert_same_bits(k_cache, LATENT["k_cache"])


def test_traced_slots_outside_the_cache_are_skipped():
    keys, _ = jax.jit(scatter)(slot_mapping=np.array([-1, 4, 32]))
    assert_same_bits(keys, scatter(slot_mapping=[-1, 4, -1])[0])


def test_a_traced_position_past_one_sequence_does_not_reach_the_next():
    index = np.full((2, 8), -1)
    index[0, 0] = 16
    k_cache, *_ = jax.jit(functools.partial(latent, **UNPAGED))(index=index)
    assert_same_bits(k_cache, UNPAGED["k_cache"])


def test_two_caches_in_fractal_nz_are_tiled_and_stay_so():
    @jax.jit
    def write_and_read(pages, rows):
        cache = npu.tensor(pages, "NZ")
        keys, values = reshape_and_cache(key_cache=cache, value_cache=cache)
        key, _ = npu.ops.gather_pa_kv_cache(keys, values, [[1]], [2], rows, rows)
        return keys, key

    keys, key = write_and_read(TILED, np.zeros((2, 32), np.float16))
    assert keys.format == npu.Format.FRACTAL_NZ
    assert_same_bits(keys, scatter()[0])
    assert_same_bits(key[1], KEY[0].ravel())


def gathered(**changed):
    key, _ = gather(**changed)
    return key.ravel().tolist()


def test_cumulative_lengths_have_a_leading_zero():
    assert gathered(seq_lens=[0, 3, 4], is_seq_lens_cumsum=True) == gathered() == [7, 8, 3, 5, 0]


def test_only_whole_pages_of_an_offset_count():
    assert gathered(seq_offset=[1, 1]) == gathered()
    assert gathered(seq_offset=[3, 4]) == [3, 4, 1, 3, 0]


def test_a_traced_page_that_does_not_exist_reads_as_unwritten():
    key, _ = jax.jit(gather)(block_tables=np.array([[3, -1], [2, 0]]), seq_offset=np.array([0, 4]))
    assert key.ravel().tolist() == [7, 8, 127, 127, 0]


def test_of_two_updates_to_one_place_the_last_is_kept():
    arguments = normal(2, 2), np.array([[1], [1]]), normal(2, 2, seed=1)
    for update in (npu.ops.scatter_nd_update, jax.jit(npu.ops.scatter_nd_update)):
        assert_same_bits(update(*arguments)[1], arguments[2][1])


def test_int64_values_are_never_narrowed():
    x = np.full(2, 2**40)
    assert npu.ops.scatter_nd_update(x, [[1]], x[:1] + 1).tolist() == [2**40, 2**40 + 1]
    with pytest.raises(TypeError, match="x64"):
        jax.jit(lambda indices: npu.ops.scatter_nd_update(x, indices, x[:1]))(np.int32([[1]]))


def test_the_latent_parts_are_the_two_operators_with_an_epsilon_of_1e_5():
    kv = (LATENT["kv"] / 512).astype(LATENT["kv"].dtype)  # so small that epsilon shows
    k_cache, ckv_cache, k, c = latent(kv=kv)
    expected, _ = npu.ops.rms_norm(kv[..., :512], LATENT["gamma"], 1e-5)
    assert np.mean(c != expected) < 0.002
    assert_same_bits(k, npu.ops.interleave_rope(kv[..., 512:], LATENT["cos"], LATENT["sin"]))
    assert_same_bits(k_cache[0].ravel(), k.ravel())
    assert_same_bits(ckv_cache[0].ravel(), c.ravel())


@pytest.mark.parametrize("changed", [{"is_output_kv": False}, UNPAGED])
def test_the_latent_results_are_unwritten_without_the_flag_or_pages(changed):
    _, _, k, c = latent(**changed)
    assert np.isnan(k).all()
    assert np.isnan(c).all()


def test_a_scale_multiplies_the_unrounded_values():
    _, codes, _, c = latent(**INT8)

    def share_that_differs(values):
        return np.mean(codes[0].ravel() != np.clip(np.rint(values * INT8["c_kv_scale"]), -128, 127).ravel())

    exact, _ = npu.ops.rms_norm(np.float32(LATENT["kv"][..., :512]), np.float32(LATENT["gamma"]), 1e-5)
    assert share_that_differs(exact) < 0.001
    assert share_that_differs(np.float32(c)) > 0.01
    assert (codes.min(), codes.max()) == (-128, 127)


def test_no_tokens_change_nothing():
    assert_same_bits(scatter(key=KEY[:0], value=KEY[:0], slot_mapping=[])[0], TILED)
    assert gathered(seq_lens=[0, 0]) == [0] * 5
    assert gathered(block_tables=np.zeros((0, 3), int), seq_lens=np.zeros(0, int)) == [0] * 5
    assert_same_bits(npu.ops.scatter_nd_update(KEY, np.zeros((0, 1), int), KEY[:0]), KEY)
    empty = {name: LATENT[name][:, :, :0] for name in ("kv", "cos", "sin")} | {"index": np.arange(0)}
    assert_same_bits(latent(**empty, cache_mode="PA_BLK_NZ")[0], LATENT["k_cache"])
    assert jax.eval_shape(latent, **empty)[2].shape == (2, 1, 0, 64)


def write_pages(caches, tokens, slots, cache_mode="PA_NZ"):
    key, value = tokens[:, :512].reshape(-1, 2, 256), tokens[:, 64:].reshape(-1, 2, 256)
    return npu.ops.scatter_pa_kv_cache(key, value, *caches, slots, cache_mode=cache_mode)


def write_rows(caches, tokens, slots):
    return (npu.ops.scatter_nd_update_(caches[0], slots[:, None], tokens[:, :512]),)


def write_latent(caches, tokens, slots, cache_mode="PA_NZ"):
    kv = tokens[:, None, None]
    inputs = kv, tokens[0, :512], kv[..., :64], kv[..., 64:128], slots
    return npu.ops.kv_rmsnorm_rope_cache(*inputs, *caches, cache_mode=cache_mode)[:2]


write_plain_pages = functools.partial(write_pages, cache_mode="Norm")
LATENT_PAGES = [(64, 128, 1, 64), (64, 128, 1, 512)]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    ("write", "shapes", "format"),
    [
        (write_plain_pages, [(64, 128, 2, 256)] * 2, None),
        (write_pages, [(64, 32, 128, 16)] * 2, "NZ"),
        slow(write_plain_pages, [(64, 128, 2, 256)] * 2, "ND"),
        slow(write_pages, [(64, 32, 128, 16)] * 2, None),
        slow(write_rows, [(8192, 512)], None),
        slow(write_rows, [(8192, 512)], "ND"),
        slow(write_rows, [(8192, 512)], "NZ"),
        slow(write_latent, LATENT_PAGES, None),
        slow(write_latent, LATENT_PAGES, "ND"),
        slow(functools.partial(write_latent, cache_mode="PA"), LATENT_PAGES, "ND"),
        slow(functools.partial(write_latent, cache_mode="Norm"), [(4, 1, 2048, 64), (4, 1, 2048, 512)], None),
    ],
)
def test_donated_caches_are_written_in_place(write, shapes, format, dtype):
    zeros = functools.partial(npu.zeros, format=format) if format else jnp.zeros
    caches = jax.eval_shape(lambda: tuple(zeros(shape, dtype) for shape in shapes))
    tokens = normal(4, 576, dtype=dtype)
    compiled = jax.jit(write, donate_argnums=0).lower(caches, tokens, np.arange(4)).compile()
    memory = compiled.memory_analysis()
    cache_bytes = 2 * sum(map(math.prod, shapes))
    assert memory.alias_size_in_bytes == cache_bytes
    # What stands in for XLA's scatter of bfloat16 needs a map of the cache.
    assert memory.temp_size_in_bytes < cache_bytes * (0.1 if dtype == "bfloat16" else 0.02)
    assert compiled.out_tree == jax.tree.structure(caches)


X = np.zeros((4, 3), np.float16)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: scatter(slot_mapping=[4, 9, 4]), ValueError, "has 4 more than once"),
        (lambda: scatter(slot_mapping=[4, 9, 32]), ValueError, "below 32"),
        (
            lambda: jax.jit(lambda key: scatter(key=key, slot_mapping=[0] * 3))(KEY),
            ValueError,
            "more than once",
        ),
        (lambda: scatter(slot_mapping=[4]), ValueError, r"slot_mapping must have shape \[3\]"),
        (lambda: scatter(slot_mapping=[1.0, 2.0, 3.0]), TypeError, "int32 or int64"),
        (lambda: scatter(key=KEY[..., :8], key_cache=PLAIN[..., :8]), ValueError, "pass cache_mode='Norm'"),
        (lambda: scatter(key=KEY[..., :4]), ValueError, "multiple of 16"),
        (lambda: scatter(key=KEY[..., :8]), ValueError, r"key_cache must have shape \[2, 1, 16, 16\]"),
        (lambda: scatter(value=KEY[:, :1]), ValueError, r"value must have shape \[3, 2, Dv\]"),
        (lambda: scatter(value_cache=TILED[:1]), ValueError, "tiled value_cache must have shape"),
        (lambda: scatter(value=np.float32(KEY)), TypeError, "value must be float16"),
        (lambda: scatter(cache_mode="NZ"), ValueError, "'PA_NZ', 'Norm' or None"),
        (lambda: scatter(seq_lens=[1]), NotImplementedError, "seq_lens"),
        (lambda: reshape_and_cache(key_cache=TILED), ValueError, "value_cache must have shape"),
        (lambda: gather(is_seq_lens_cumsum=True), ValueError, r"leading 0, must have shape \[3\]"),
        (lambda: gather(seq_lens=[1, 3, 4], is_seq_lens_cumsum=True), ValueError, "must begin with 0"),
        (lambda: gather(seq_lens=[3, -1]), ValueError, "cannot be negative"),
        (lambda: gather(seq_lens=[3, 3]), ValueError, "only 5 rows"),
        (lambda: gather(seq_offset=[4, 0]), ValueError, "3 columns, but .* need 4"),
        (lambda: gather(seq_offset=[-2, 0]), ValueError, "cannot be negative"),
        (lambda: gather(block_tables=[[0, 4], [0, 0]]), ValueError, "from 0 to 3"),
        (
            lambda: gather(value=np.zeros((4, 1, 1), np.int8)),
            ValueError,
            r"value must have shape \[5, 1, 1\]",
        ),
        (lambda: npu.ops.scatter_nd_update(X, [[4]], X[:1]), ValueError, r"\[4\], which is out of range"),
        (lambda: npu.ops.scatter_nd_update(X, [[-1]], X[:1]), ValueError, "only the 950"),
        (lambda: npu.ops.scatter_nd_update(X, [[1, -1]], X[0, :1], chip="950"), ValueError, "out of range"),
        (lambda: npu.ops.scatter_nd_update(X, [1], X[0]), ValueError, "2 to 8 axes"),
        (lambda: npu.ops.scatter_nd_update(X, [[0, 0, 0]], X[0]), ValueError, "from 1 to 2"),
        (lambda: npu.ops.scatter_nd_update(X, [[0]], X[0]), ValueError, r"updates must have shape \[1, 3\]"),
        (lambda: npu.ops.scatter_nd_update(np.uint8(X), [[0]], np.uint8(X[:1])), TypeError, "got uint8"),
        (lambda: latent(kv=LATENT["kv"][..., 32:]), ValueError, r"\[B, 1, S, 576\]"),
        (lambda: latent(index=np.arange(8)), ValueError, r"2 \* 8 numbers"),
        (lambda: latent(index=np.arange(16) % 8), ValueError, "more than once"),
        (lambda: latent(index=[0, 8], cache_mode="PA_BLK_NZ"), ValueError, "index // block has 0 more"),
        (lambda: latent(cache_mode="Norm"), ValueError, r"k_cache must have shape \[2, 1, L, D\]"),
        (lambda: latent(**UNPAGED, c_kv_scale=INT8["c_kv_scale"]), ValueError, "only on the 950"),
        (lambda: latent(**INT8, cos=normal(2, 1, 1, 64), sin=normal(2, 1, 1, 64)), ValueError, "broadcasts"),
        (lambda: latent(ckv_cache=INT8["ckv_cache"]), TypeError, "without c_kv_scale, ckv_cache must be"),
        (lambda: latent(c_kv_scale=INT8["c_kv_scale"]), TypeError, "must be int8"),
        (lambda: latent(c_kv_offset=INT8["c_kv_scale"]), NotImplementedError, "c_kv_offset"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "name", "cache"),
    [
        (
            functools.partial(scatter, value_cache=TILED[:, :, :8], slot_mapping=[9, 4, 15]),
            "key_cache",
            TILED[:, :, :8],
        ),
        (reshape_and_cache, "key_cache", PLAIN),
        (latent, "k_cache", LATENT["k_cache"]),
    ],
)
def test_a_cache_that_the_card_would_misread_gets_its_values_and_a_warning(call, name, cache):
    with pytest.warns(UserWarning, match="as row-major"):
        written, *_ = call(**{name: npu.tensor(cache, "NZ")})
    assert written.format.name == "FRACTAL_NZ"
    assert_same_bits(written, call(**{name: cache})[0])
