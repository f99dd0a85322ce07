"""Functions of trees in which a tensor or a packed sequence is one leaf.

JAX's own functions look inside both, and so see a tensor's storage, with its tiles and padding.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np
from jax.tree_util import KeyPath

from jaxnpu._src.base.arrays import PackedBase, TensorBase, is_torch, require
from jaxnpu._src.core import copies
from jaxnpu._src.core.inputs import as_array, is_float0, is_typed_key
from jaxnpu._src.core.interface import refilled
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import Format, FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.placement.allocation import can_hold, check_tensor_layout
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip

if TYPE_CHECKING:
    import optax

Tree = TypeVar("Tree")


def is_one_leaf(x: object) -> bool:
    """Whether it is a tensor or a packed sequence, which are not to be taken apart."""
    return isinstance(x, TensorBase | PackedBase)


def is_array(x: object) -> bool:
    """Whether it is a tensor, or an array of numbers of any library."""
    return (isinstance(x, NpuTensor | jax.Array | np.ndarray) or is_torch(x)) and not is_typed_key(x)


def path_name(path: KeyPath) -> str:
    """Joins the keys of a path by dots, as checkpoints name their tensors."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """`jax.tree.map`, but `f` gets whole tensors and packed sequences, and not their storage.

    Args:
      f: takes one leaf of each tree.
      tree: any pytree.
      *rest: trees of the same structure. They may have arrays where `tree` has tensors.

    Returns:
      A tree of the results.

    >>> npu.tree.map(lambda t: t.shape, {"w": npu.ones((5, 20), format="NZ")})
    {'w': (5, 20)}
    """
    return jax.tree.map(f, tree, *rest, is_leaf=is_one_leaf)


def format_cast(
    tree: Tree,
    rule: FormatLike | Callable[[KeyPath, Any], FormatLike | None],
    *,
    chip: ChipLike = DEFAULT_CHIP,
) -> Tree:
    """Casts the arrays and tensors of a tree, as `npu.format_cast` casts one.

    Args:
      tree: any pytree.
      rule: a format, for each array or tensor whose shape it can hold. Or `rule(path, leaf)`, which gets
        JAX's key path and each array, tensor or packed sequence, and gives a format, or None to leave it.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      The tree, with tensors in place of what was cast.

    Raises:
      ValueError, TypeError: as `npu.format_cast`, naming the leaf.

    >>> tree = npu.tree.format_cast({"w": jnp.ones((5, 20)), "b": jnp.ones(20)}, "NZ")
    >>> tree["w"].format.name, isinstance(tree["b"], jax.Array)
    ('FRACTAL_NZ', True)
    """
    choose_format = rule if callable(rule) else _wherever_it_fits(rule)
    chip = parse_chip(chip)

    def cast(path: KeyPath, leaf: Any) -> Any:
        if is_float0(leaf) or not (is_array(leaf) or is_one_leaf(leaf)):
            return leaf
        format = choose_format(path, leaf)
        if format is None:
            return leaf
        try:
            return _on_data(lambda x: copies.format_cast(x, format, chip=chip), leaf)
        except (ValueError, TypeError) as error:
            raise type(error)(f"cannot cast {path_name(path)!r}: {error}") from None

    return jax.tree.map_with_path(cast, tree, is_leaf=is_one_leaf)


def _wherever_it_fits(format: FormatLike) -> Callable[[KeyPath, Any], FormatLike | None]:
    """Makes the rule that picks `format` for each array or tensor whose shape it can hold, except scalars."""
    layout = Layout.parse(format)
    check_tensor_layout(layout)

    def rule(path: KeyPath, leaf: Any) -> FormatLike | None:
        if not is_array(leaf) or not leaf.shape:
            return None
        fits = layout.format == Format.ND or can_hold(layout.format, tuple(leaf.shape))
        return format if fits else None

    return rule


def _on_data(f: Callable[..., Any], leaf: Any, *others: Any) -> Any:
    """Returns `f(leaf, *others)`. Of packed sequences `f` gets the data, and its result is packed again."""
    if isinstance(leaf, PackedBase):
        packed: Any = leaf  # `PackedBase` declares none of its members
        data = f(packed.data, *(other.data for other in others))
        return packed.replace(data=data)
    return f(leaf, *others)


def to_arrays(tree: Tree) -> Tree:
    """The tree with each tensor's logical values in its place. Packed sequences stay packed.

    Args:
      tree: any pytree.

    Returns:
      A tree without tensors.

    >>> npu.tree.to_arrays([npu.ones((1, 2), format="NZ")])
    [Array([[1., 1.]], dtype=float32)]
    """
    return map(lambda leaf: _on_data(_values, leaf), tree)


def _values(x: Any) -> Any:
    """Returns a tensor's logical values, on the host if its data is there, and anything else as it is."""
    if not isinstance(x, NpuTensor):
        return x
    return np.asarray(x) if isinstance(x.data, np.ndarray) else x.to_array()


def like(arrays: Any, reference: Tree) -> Tree:
    """Puts values into the formats and views of another tree's tensors. It undoes `to_arrays`.

    Args:
      arrays: a tree of arrays or tensors. Their types are kept.
      reference: a tree of the same structure and shapes. Its values are not read.

    Returns:
      A tree with tensors where `reference` has them, whose storages are zero outside their views.

    Raises:
      ValueError: if the structures or the shapes differ.

    >>> npu.tree.like({"w": jnp.ones((5, 20))}, {"w": npu.zeros((5, 20), format="NZ")})["w"].storage_sizes
    (2, 1, 16, 16)
    """

    def put(path: KeyPath, model: Any, leaf: Any) -> Any:
        place = functools.partial(_placed_like, name=repr(path_name(path)))
        return _on_data(place, leaf, model)

    return jax.tree.map_with_path(put, reference, arrays, is_leaf=is_one_leaf)


def _placed_like(x: Any, model: Any, *, name: str) -> Any:
    """Puts the values of `x` into the placement of `model` if that is a tensor, or leaves them plain."""
    if isinstance(model, NpuTensor):
        return refilled(model, as_array(x, name), name)
    if is_array(model) and np.shape(x) != tuple(model.shape):
        raise ValueError(f"{name} has shape {np.shape(x)}, but its reference has {tuple(model.shape)}")
    return _values(x)


def logical(optimizer: "optax.GradientTransformation") -> "optax.GradientTransformationExtraArgs":
    """An optax transformation that sees values, and never storage. Needs optax.

    Those that use a weight's shape, such as Adafactor and Muon, would otherwise get tiles and their padding.

    Args:
      optimizer: any optax transformation.

    Returns:
      One whose state holds plain arrays, and whose updates lie as the gradients do.

    >>> import optax
    >>> w = npu.ones((5, 20), format="NZ")
    >>> npu.tree.logical(optax.adam(0.1)).init(w)[0].mu.shape
    (5, 20)
    """
    library = require("optax", "optax")
    inner = library.with_extra_args_support(optimizer)

    def init(params: Any) -> Any:
        return inner.init(to_arrays(params))

    def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        extra = to_arrays(extra)
        if extra.get("value_fn"):  # a line search calls the loss with plain arrays of its own
            extra["value_fn"] = _taking_arrays(extra["value_fn"], params)
        updates, state = inner.update(to_arrays(gradients), state, to_arrays(params), **extra)
        return like(updates, gradients), state

    return library.GradientTransformationExtraArgs(init, update)


def _taking_arrays(loss: Callable[..., Any], params: Any) -> Callable[..., Any]:
    """Wraps a function of a tree such as `params`, so that it takes plain arrays in place of the tensors."""

    @functools.wraps(loss)  # optax reads the signature, to tell which keywords to pass
    def wrapped(arrays: Any, /, **keywords: Any) -> Any:
        return loss(like(arrays, params), **keywords)

    return wrapped
