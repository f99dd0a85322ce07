"""A tree as arrays by name, and those arrays back in a tree: what `save` and `load` need of JAX."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxnpu._src.base.arrays import is_tensor, is_torch, to_torch
from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.core.inputs import as_array, is_typed_key
from jaxnpu._src.core.interface import from_storage, refilled
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.core.trees import path_name
from jaxnpu._src.placement.buffers import placement_of


def _is_one_array(x: object) -> bool:
    """A tensor, or nested lists that spell an array."""
    if type(x) not in (list, tuple) or x == ():
        return is_tensor(x)
    leaves = jax.tree.leaves(x, lambda part: type(part) not in (list, tuple))
    if not all(isinstance(leaf, numbers.Number) for leaf in leaves) or not (leaves or x == []):
        return False
    return np.array(x, object).size == len(leaves)


def named_leaves(tree: Any, root: str) -> Iterator[tuple[str, Any]]:
    """A tree that is one leaf is named `root`. Functions, such as an Equinox module's, are no data."""
    for path, leaf in jax.tree.leaves_with_path(tree, _is_one_array):
        if not callable(leaf):
            yield path_name(path) if path else root, jax.random.key_data(leaf) if is_typed_key(leaf) else leaf


def into_tree(tensors: Mapping[str, NpuTensor], like: Any, root: str) -> tuple[Any, list[str]]:
    """`like` with each leaf replaced by the tensor of its name; and the names that it has no place for."""
    unused = dict.fromkeys(tensors)

    def restored(path: jax.tree_util.KeyPath, model: Any) -> Any:
        if callable(model):
            return model
        name = path_name(path) if path else next(iter(tensors)) if len(tensors) == 1 else root
        if name not in tensors:
            raise ValueError(f"it has no {name!r}; its names begin {list(tensors)[:5]}")
        unused.pop(name, None)
        return _in_kind(tensors[name], model, repr(name))

    return jax.tree.map_with_path(restored, like, is_leaf=_is_one_array), list(unused)


def _in_kind(stored: NpuTensor, model: Any, name: str) -> Any:
    if hasattr(model, "dtype") and jax.dtypes.issubdtype(_numpy_or_jax(model.dtype), jax.dtypes.prng_key):
        words = _in_kind(stored, jax.eval_shape(jax.random.key_data, model), name)
        return jax.random.wrap_key_data(words, impl=_implementation(model))
    if stored.shape != tuple(np.shape(model)):
        raise ValueError(f"{name} has shape {stored.shape}, but like has {tuple(np.shape(model))}")
    if not hasattr(model, "dtype"):  # Python's numbers
        return jax.tree.unflatten(jax.tree.structure(model), np.ravel(stored).tolist())
    if stored.dtype != parse_dtype(model.dtype):
        raise ValueError(f"{name} is {stored.dtype}, but like has {model.dtype}; nothing is converted")
    if not isinstance(model, NpuTensor):
        return _beside(np.array(stored), model, name)
    if placement_of(stored) != placement_of(model):
        stored = refilled(model, np.asarray(stored), name)
    return from_storage(_beside(stored.data, model.data, name), placement_of(model))


def _numpy_or_jax(dtype: Any) -> Any:
    return parse_dtype(dtype) if type(dtype).__module__ == "torch" else dtype


def _implementation(key: Any) -> Any:
    """Of a key, or of the shape and type of one."""
    found = []
    jax.eval_shape(lambda key: found.append(jax.random.key_impl(key)), key)
    return found[0]


def _beside(values: Any, model: Any, name: str) -> Any:
    """Host values in the library of `model`, and on its devices."""
    if isinstance(model, np.ndarray | np.generic):
        return values if isinstance(model, np.ndarray) else values[()]
    if is_torch(model):
        return to_torch(values)
    is_placed = getattr(model, "committed", True) and getattr(model, "sharding", None)
    return jax.device_put(as_array(values, name), model.sharding) if is_placed else as_array(values, name)
