"""A tree as arrays by name, and those arrays back in a tree: what `save` and `load` need of JAX."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_tensor, is_torch, to_torch
from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.core.inputs import as_array, is_typed_key
from jaxnpu._src.core.interface import from_storage, refilled
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.core.trees import path_name
from jaxnpu._src.placement.buffers import placement_of

_NAMES_SHOWN = 5  # in the error for a name that is missing


def named_leaves(tree: Any, root: str) -> Iterator[tuple[str, Any]]:
    """Yields each array of a tree with its dotted name. A tree that is one leaf is named `root`."""
    for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=_is_one_array):
        if callable(leaf):  # a function, such as an Equinox module's activation, is no data
            continue
        name = path_name(path) if path else root
        array = jax.random.key_data(leaf) if is_typed_key(leaf) else leaf
        yield name, array


def into_tree(tensors: Mapping[str, NpuTensor], like: Any, root: str) -> tuple[Any, list[str]]:
    """Replaces each leaf of `like` by the tensor of its name.

    If `like` is one leaf, it takes the only tensor, or else the one named `root`.

    Returns:
      The new tree, and the names of the tensors that it has no place for.
    """
    root_name = next(iter(tensors)) if len(tensors) == 1 else root
    used = set()

    def restore(path: jax.tree_util.KeyPath, model: Any) -> Any:
        if callable(model):
            return model
        name = path_name(path) if path else root_name
        if name not in tensors:
            raise ValueError(f"it has no {name!r}; its names begin {list(tensors)[:_NAMES_SHOWN]}")
        used.add(name)
        return _restored(tensors[name], model, repr(name))

    tree = jax.tree.map_with_path(restore, like, is_leaf=_is_one_array)
    return tree, [name for name in tensors if name not in used]


def _is_one_array(x: object) -> bool:
    """Whether it is a tensor, or nested lists of numbers that spell an array. JAX would take both apart."""
    if not _is_plain_sequence(x):
        return is_tensor(x)
    leaves = jax.tree.leaves(x, is_leaf=lambda part: not _is_plain_sequence(part))
    if not leaves:
        return x == []  # an empty vector. An empty tuple, as in an optimiser's state, is only structure
    if not all(isinstance(leaf, numbers.Number) for leaf in leaves):
        return False
    return np.array(x, object).size == len(leaves)  # fewer if the lists are ragged


def _is_plain_sequence(x: object) -> bool:
    """Whether it is a list or a tuple, and no subclass such as a named tuple."""
    return type(x) in (list, tuple)


def _restored(stored: NpuTensor, model: Any, name: str) -> Any:
    """Makes the stored values into what `model` is: a random key, Python's numbers, an array or a tensor."""
    if _has_key_dtype(model):
        model_of_words = jax.eval_shape(jax.random.key_data, model)
        words = _restored(stored, model_of_words, name)
        return jax.random.wrap_key_data(words, impl=_key_implementation(model))

    shape = tuple(np.shape(model))
    if stored.shape != shape:
        raise ValueError(f"{name} has shape {stored.shape}, but like has {shape}")
    if not hasattr(model, "dtype"):  # a Python number, or nested lists of them
        return jax.tree.unflatten(jax.tree.structure(model), np.ravel(stored).tolist())

    if stored.dtype != parse_dtype(model.dtype):
        raise ValueError(f"{name} is {stored.dtype}, but like has {model.dtype}; nothing is converted")
    if not isinstance(model, NpuTensor):
        return _as_array_like(np.array(stored), model, name)
    if placement_of(stored) != placement_of(model):
        stored = refilled(model, np.asarray(stored), name)
    data = _as_array_like(stored.data, model.data, name)
    return from_storage(data, placement_of(model))


def _has_key_dtype(model: Any) -> bool:
    """Whether it is an array of JAX's typed keys, or the shape and type of one."""
    if not hasattr(model, "dtype"):
        return False
    is_torch_dtype = type(model.dtype).__module__ == "torch"  # which JAX cannot read
    dtype = parse_dtype(model.dtype) if is_torch_dtype else model.dtype
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def _key_implementation(key: Any) -> Any:
    """Returns the generator, such as Threefry, of a key or of the shape and type of one."""
    # `key_impl` takes only arrays. Under `eval_shape`, a shape and a type become one.
    found = []
    jax.eval_shape(lambda traced: found.append(jax.random.key_impl(traced)), key)
    return found[0]


def _as_array_like(values: AnyArray, model: AnyArray, name: str) -> AnyArray:
    """Moves values from the host into the library of `model`, and onto its devices."""
    if isinstance(model, np.ndarray):
        return values
    if isinstance(model, np.generic):
        return values[()]
    if is_torch(model):
        return to_torch(values)

    array = as_array(values, name)
    # An array that JAX is free to move stays free. A `ShapeDtypeStruct` is placed if it has a sharding.
    is_placed = getattr(model, "committed", True) and getattr(model, "sharding", None)
    return jax.device_put(array, model.sharding) if is_placed else array
