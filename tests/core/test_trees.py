"""Whole programs: trees of parameters, optimisers, checkpoints and exported functions."""

import equinox as eqx
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnpu as npu
from jaxnpu.testing import assert_tensors_close, assert_tensors_equal
from tests.support import assert_same_bits, labels, nz_by_formula

W, KEY = labels((5, 20)) / 100, jax.random.key(0)


def params():
    return {"layers": [{"w": npu.tensor(W, "NZ"), "b": jnp.ones(20)}], "view": npu.tensor(W, "NZ").T[2:]}


def test_jaxs_tree_map_does_not_nest_tensors_silently():
    def tile(tree):
        return jax.tree.map(lambda w: npu.format_cast(w, "NZ"), tree)["w"]

    assert_same_bits(tile({"w": npu.tensor(W)}).data, nz_by_formula(W, 16))
    with pytest.raises(TypeError, match=r"npu\.tree"):
        tile({"w": npu.tensor(W, "NZ")}).to_array()


def test_format_cast_by_format_and_by_rule():
    packed = npu.rnn.pack_sequence([W])
    tree = {"w": npu.tensor(W), "x": W, "b": jnp.ones(20), "key": KEY, "f": abs, "n": 3, "packed": packed}
    tiled = npu.tree.format_cast(tree, "NZ")
    assert [name for name in tree if tiled[name] is not tree[name]] == ["w", "x"]
    assert_same_bits(tiled["x"].data, nz_by_formula(W, 16))
    chosen = npu.tree.format_cast(tree, lambda path, leaf: "NZ" if path[0].key == "packed" else None)
    assert (chosen["packed"].data.format.name, chosen["w"].format.name) == ("FRACTAL_NZ", "ND")
    with pytest.raises(ValueError, match=r"cannot cast 'a\.0'.*950"):
        npu.tree.format_cast({"a": [W > 0]}, "NZ", chip="950")


def test_to_arrays_and_like():
    tree = params() | {"packed": npu.rnn.pack_sequence([npu.tensor(W)])}
    arrays = npu.tree.to_arrays(tree)
    assert_same_bits(arrays["view"], W.T[2:])
    assert isinstance(arrays["packed"].data, jax.Array)
    assert_tensors_equal(npu.tree.like(arrays, jax.eval_shape(lambda: tree)), tree, check_layout=True)
    with pytest.raises(ValueError, match=r"'view' has shape \(5, 20\)"):
        npu.tree.like(arrays | {"view": W}, tree)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_frozen_integer_tensor_has_a_gradient_without_values(wrap):
    optimizer = npu.tree.logical(optax.masked(optax.sgd(0.5), {"w": True, "codes": False}))
    codes = labels((5, 20), np.int8)
    tree = {"w": npu.tensor(W, "NZ"), "codes": npu.tensor(codes, "NZ")}

    def loss(tree):
        return (tree["w"].to_array() * tree["codes"].to_array()).sum()

    def step(tree):
        return optimizer.update(jax.grad(loss, allow_int=True)(tree), optimizer.init(tree), tree)[0]

    updates = wrap(step)(tree)
    np.testing.assert_array_equal(updates["w"], -0.5 * codes)
    frozen = npu.tree.to_arrays(updates)["codes"]
    assert (frozen.shape, frozen.dtype, updates["codes"].nbytes) == ((5, 20), jax.dtypes.float0, 0)
    assert [row.path for row in npu.tree.summary(npu.tree.format_cast(updates, "ND")).rows] == ["w"]


def test_an_expanded_leaf_takes_only_values_that_it_can_hold(tmp_path):
    like = {"v": npu.zeros(3, "int32").expand(2, 3)}
    npu.save(path := tmp_path / "v.safetensors", {"v": np.arange(6, dtype=np.int32).reshape(2, 3)})
    with pytest.raises(ValueError, match="overlaps itself"):
        npu.load(path, like=like)
    with pytest.raises(ValueError, match="overlaps itself"):
        flax.serialization.from_state_dict(like, {"v": np.arange(6, dtype=np.int32).reshape(2, 3)})
    npu.save(path, {"v": np.array([[3, 4, 5]] * 2, np.int32)})
    assert npu.load(path, like=like)["v"].tolist() == [[3, 4, 5]] * 2


@pytest.mark.parametrize(
    "optimizer", [optax.adafactor(0.1, min_dim_size_to_factor=2), optax.lbfgs()], ids=["adafactor", "lbfgs"]
)
def test_a_logical_optimiser_takes_the_plain_step(optimizer):
    def loss(tree):
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(npu.tree.to_arrays(tree)))

    def step(optimizer, tree):
        value, grad = jax.value_and_grad(loss)(tree)
        updates, _ = optimizer.update(grad, optimizer.init(tree), tree, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(tree, updates)

    tiled = jax.jit(step, static_argnums=0)(npu.tree.logical(optimizer), params())
    assert_tensors_close(tiled, jax.jit(step, static_argnums=0)(optimizer, npu.tree.to_arrays(params())))
    assert_same_bits(tiled["view"].base[:, :2], W[:, :2])


def test_summary():
    table = npu.tree.summary(
        jax.eval_shape(lambda: params() | {"<b>\n": npu.zeros((1, 3, 8, 8), format="5HD"), "k": KEY})
    )
    assert [(row.nbytes, row.padding_bytes) for row in table.rows] == [
        (4096, 3328),
        (80, 0),
        (2048, 1648),
        (2048, 1648),
    ]
    lines = str(table).splitlines()
    assert (len(lines), lines[3].split()[0], "(16, 32)" in lines[3]) == (6, "layers.0.w", True)
    assert "<b>" not in table._repr_html_()


def test_a_summary_calls_a_leaf_mostly_padding_only_past_half():
    leaves = jax.eval_shape(lambda: [npu.zeros((1, channels, 2, 2), format="5HD") for channels in (7, 8)])
    advice = [row.advice for row in npu.tree.summary(leaves).rows]
    assert advice == ["mostly padding: the same storage holds (1, 16, 2, 2)", ""]


def everything(seed):
    tree = jax.tree.map(lambda x: x + seed, params())
    return {
        "params": tree,
        "state": jax.tree.map(lambda x: x + seed, optax.adam(0.1).init(tree)),
        "gen": npu.random.Philox(2**40 + seed, 4 * seed, npu.random.Gpu(3, 512)),
        "packed": npu.rnn.pack_sequence(
            [npu.tensor(W[: 1 + seed]), W[:3]], steps=3, capacity=6, layout="npu"
        ),
    }


def test_save_and_load_a_training_state(tmp_path):
    def whole(seed):
        return everything(seed) | {
            "key": jax.random.key(seed),
            "epoch": seed,
            "none": None,
            "sizes": [seed, 2],
        }

    npu.save(path := tmp_path / "state.safetensors", whole(1))
    assert npu.load(path)["state.0.mu.layers.0.w"].format == npu.Format.FRACTAL_NZ
    loaded = npu.load(path, like=whole(0))
    assert_tensors_equal(loaded, whole(1), check_layout=True)
    assert (type(loaded["epoch"]), isinstance(loaded["params"]["view"].data, jax.Array)) == (int, True)
    with pytest.warns(UserWarning, match="no place for .*'epoch"):
        assert_tensors_equal(
            npu.load(path, like=jax.eval_shape(lambda: {"key": KEY})), {"key": jax.random.key(1)}
        )


def test_load_puts_values_into_the_layout_of_like(tmp_path):
    npu.save(path := tmp_path / "w.safetensors", {"a": {"w": W}})
    assert_same_bits(
        npu.load(path, like={"a": {"w": npu.zeros(W.shape, format="NZ")}})["a"]["w"].data,
        nz_by_formula(W, 16),
    )
    for like, message in [
        ({"a": {"w": npu.zeros((5, 21), format="NZ")}}, r"'a.w' has shape \(5, 20\), but like has \(5, 21\)"),
        ({"a": {"w": W.astype(np.float16)}}, "float32, but like has float16"),
        ({"a": {"w": W, "v": W}}, "no 'a.v'"),
    ]:
        with pytest.raises(ValueError, match=message):
            npu.load(path, like=like)
    with pytest.raises(ValueError, match=r"both be named 'a\.w'"):
        npu.save(path, {"a": {"w": W}, "a.w": W})


def test_flax_checkpoints():
    restored = flax.serialization.from_bytes(everything(0), flax.serialization.to_bytes(everything(1)))
    assert_tensors_equal(restored, everything(1), check_layout=True)
    assert jax.tree.structure(restored) == jax.tree.structure(everything(1))


def test_an_exported_function_is_serialised():
    gru = npu.rnn.init_gru(KEY, 20, 2)

    def run(params, gen, packed):
        return params["view"].T, gen.uniform(3), npu.rnn.gru(gru, packed)

    inputs = [everything(1)[name] for name in ("params", "gen", "packed")]
    loaded = jax.export.deserialize(jax.export.export(jax.jit(run))(*inputs).serialize())
    assert_tensors_equal(loaded.call(*inputs), jax.jit(run)(*inputs), check_layout=True)


@pytest.mark.parametrize("name", ["attention", "convolution"])
def test_equinox_layers_on_tiled_weights(name, tmp_path):
    if name == "attention":
        model, format, inputs = eqx.nn.MultiheadAttention(2, 20, key=KEY), "FRACTAL_NZ", (W, W, W)
    else:
        model, format, inputs = eqx.nn.Conv2d(5, 18, 3, key=KEY), "FRACTAL_Z", (W.reshape(5, 4, 5),)
    tiled = npu.tree.format_cast(model, lambda path, leaf: format if path[-1].name == "weight" else None)

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def loss(model):
        return jnp.sin(npu.tree.to_arrays(model)(*inputs)).sum()

    assert_tensors_close(loss(tiled), loss(model))
    assert {row.format.name for row in npu.tree.summary(loss(tiled)[1]).rows if "weight" in row.path} == {
        format
    }
    npu.save(tmp_path / "model.safetensors", tiled)
    assert eqx.tree_equal(npu.load(tmp_path / "model.safetensors", like=model), model)
