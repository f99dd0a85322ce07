"""JAX's `device_put` and `shard_map`, with specs that name a tensor's logical axes.

JAX sees only a tensor's storage. So each spec is translated into one of the storage's axes, and the part that
a device gets is given the placement of a shard. `placement/splits.py` plans both.
"""

import functools
from collections.abc import Callable, Hashable, Set
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec, Sharding
from jax.tree_util import KeyPath

from jaxnpu._src.base.caller import warn
from jaxnpu._src.core.shards import Planner, SplitStorage, mesh_axes
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.placement.splits import plan_join, plan_split

Tree = TypeVar("Tree")


def device_put(tree: Tree, shardings: Any, *, donate: bool = False, may_alias: bool | None = None) -> Tree:
    """`jax.device_put`, with specs that name the logical axes of tensors. Each device holds whole tiles.

    Args:
      tree: any pytree of tensors and arrays.
      shardings: a `NamedSharding`, a `PartitionSpec` under `jax.set_mesh`, a device or None. Or a tree of
        those, which is a prefix of `tree`.
      donate: as in JAX, whether the inputs may be overwritten.
      may_alias: as in JAX, whether the results may share the inputs' memory.

    Returns:
      The tree on those devices. A view that does not span an axis that is split has become a copy.

    Raises:
      ValueError: if shards would differ in size or end inside a tile, or a spec does not fit its tensor.
      TypeError: if a tensor is to be split by another kind of sharding.

    >>> from jax.sharding import NamedSharding, PartitionSpec as P
    >>> rows = NamedSharding(jax.make_mesh((2,), ("x",)), P("x", None))
    >>> w = npu.device_put(npu.ones((64, 128), format="NZ"), rows)
    >>> w.storage_sizes, w.data.addressable_shards[0].data.shape
    ((8, 4, 16, 16), (8, 2, 16, 16))
    """
    leaves, targets, structure = _flatten(tree, shardings, names=("tree", "shardings"))
    inputs = []
    storage_targets = []
    for (name, leaf), target in zip(leaves, targets, strict=True):
        if isinstance(leaf, NpuTensor):
            leaf, target = _for_storage(leaf, target, name)
        inputs.append(leaf)
        storage_targets.append(target)
    return structure.unflatten(jax.device_put(inputs, storage_targets, donate=donate, may_alias=may_alias))


def _for_storage(t: NpuTensor, target: Any, name: str) -> tuple[NpuTensor, Any]:
    """Gives the tensor to move, and the target that JAX must have for its storage."""
    if isinstance(target, NamedSharding):
        stored = SplitStorage.of(t, target.spec, target.mesh, plan=plan_split, name=name)
        storage_target: Any = target.update(spec=stored.storage_spec)
    elif isinstance(target, PartitionSpec):
        stored = SplitStorage.of(t, target, _mesh_in_context(), plan=plan_split, name=name)
        storage_target = stored.storage_spec
    else:
        sharding = getattr(target, "sharding", target)  # JAX also takes a sharding with a layout
        if isinstance(sharding, Sharding) and not sharding.is_fully_replicated:
            raise TypeError(f"{name} is split by a NamedSharding or a PartitionSpec, got {target}")
        return t, target

    for cut in stored.scattered_cuts:
        warn(
            f"each device keeps all of axis {cut.axis} of {name}, since {t.format.name} merges it with axes "
            "in front of it. npu.shard_map still gives each device its own shard"
        )
    return stored.to_whole(), storage_target


def shard_map(
    f: Callable[..., Any] | None = None,
    *,
    mesh: Mesh | AbstractMesh | None = None,
    in_specs: Any = ...,
    out_specs: Any,
    axis_names: Set[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Callable[..., Any]:
    """`jax.shard_map`, with specs that name the logical axes of tensors.

    Inside, a tensor has its shard's shape and keeps its format, as on one card of several. The tensors that
    `f` returns are put together again, in their formats.

    Args:
      f: the function that each device runs. Without it, the result is a decorator.
      mesh: the devices, by default those of `jax.set_mesh`.
      in_specs: a `PartitionSpec`, or a tree of them that is a prefix of the tuple of arguments. None marks a
        static argument. On an explicit mesh it can be left out, and the arguments' own are used.
      out_specs: likewise, for the result.
      axis_names: as in JAX, the axes of the mesh to map over, by default all.
      check_vma: as in JAX, whether to check that a result is equal along the axes that its spec leaves out.

    Returns:
      The mapped function. It raises ValueError if the shards of an argument or a result would differ in size
      or end inside a tile, or if a spec does not fit its tensor.

    >>> from jax.sharding import AxisType, PartitionSpec as P
    >>> mesh = jax.make_mesh((2,), ("x",), (AxisType.Auto,))
    >>> def transpose(w):
    ...     print(w.shape, w.format.name)
    ...     return w.T
    >>> mapped = npu.shard_map(transpose, mesh=mesh, in_specs=P("x"), out_specs=P(None, "x"))
    >>> mapped(npu.ones((64, 128), format="NZ")).shape
    (32, 128) FRACTAL_NZ
    (128, 64)
    """
    options: dict[str, Any] = {"mesh": mesh, "axis_names": axis_names, "check_vma": check_vma}
    if f is None:
        return functools.partial(shard_map, in_specs=in_specs, out_specs=out_specs, **options)
    if not callable(f):
        raise TypeError(f"f must be a function, got {f!r}")
    out_specs = _without_tensors(out_specs)

    @functools.wraps(f)
    def mapped(*args: Any) -> Any:
        devices = _mesh_in_context() if mesh is None else mesh
        specs = _specs_in_types(args, devices, axis_names) if in_specs is ... else in_specs
        stored, storage_specs = _planned(args, specs, devices, plan=plan_split, names=("args", "in_specs"))
        splits = [leaf.split for leaf in jax.tree.leaves(stored, is_leaf=_is_stored) if _is_stored(leaf)]
        join = functools.partial(plan_join, known=splits)

        @functools.wraps(f)
        def on_each_device(*parts: Any) -> Any:
            result = f(*_map_stored(SplitStorage.to_shard, parts))
            shards, _ = _planned(result, out_specs, devices, plan=join, names=("result", "out_specs"))
            return _map_stored(_with_device_axes, shards)

        on_all_devices = jax.shard_map(on_each_device, in_specs=storage_specs, out_specs=out_specs, **options)
        try:
            stacked = on_all_devices(*stored)
        except ValueError as error:
            if "in_specs passed to shard_map" in str(
                error
            ):  # on an explicit mesh, an argument lies otherwise
                error.add_note("Of a tensor, JAX shows the axes of its data. Move it with npu.device_put.")
            raise
        return _map_stored(functools.partial(_joined, **options), stacked)

    return mapped


# JAX wants `out_specs` before `f` has run, and so before the results' formats are known. A result's storage
# therefore leaves the map with an axis in front for each entry of the caller's spec, which stacks the shards
# along those. A second map drops them, under the spec of the storage. Neither step moves data, and `f` is
# traced only once.


def _with_device_axes(shard: SplitStorage) -> SplitStorage:
    return shard.with_data(jnp.expand_dims(shard.data, range(len(shard.spec))))


def _joined(stacked: SplitStorage, *, check_vma: bool, **options: Any) -> NpuTensor:
    def without_device_axes(shard: SplitStorage) -> SplitStorage:
        data = jnp.squeeze(shard.data, range(len(shard.spec)))
        return shard.with_data(data).gathered(check_vma=check_vma)

    join = jax.shard_map(
        without_device_axes,
        in_specs=stacked.spec,
        out_specs=stacked.storage_spec,
        check_vma=check_vma,
        **options,
    )
    return join(stacked).to_whole()


def _planned(
    tree: Any, specs: Any, mesh: Mesh | AbstractMesh, *, plan: Planner, names: tuple[str, str]
) -> tuple[Any, Any]:
    """Gives the tree with a `SplitStorage` for each tensor that has a spec, and the specs for that tree."""
    leaves, leaf_specs, structure = _flatten(tree, specs, names=names)
    planned = []
    storage_specs = []
    for (name, leaf), spec in zip(leaves, leaf_specs, strict=True):
        if isinstance(leaf, NpuTensor) and isinstance(spec, PartitionSpec):
            stored = SplitStorage.of(leaf, spec, mesh, plan=plan, name=name)
            spec = stored.storage_spec
            leaf = stored if len(stored.spec) else leaf  # under `P()`, the tensor is its own shard
        planned.append(leaf)
        storage_specs.append(spec)
    return structure.unflatten(planned), structure.unflatten(storage_specs)


def _map_stored(f: Callable[[SplitStorage], Any], tree: Any) -> Any:
    """Applies `f` to each `SplitStorage` of a tree."""

    def apply(leaf: Any) -> Any:
        return f(leaf) if _is_stored(leaf) else leaf

    return jax.tree.map(apply, tree, is_leaf=lambda x: _is_stored(x) or _is_tensor(x))


def _flatten(
    tree: Any, prefix: Any, *, names: tuple[str, str]
) -> tuple[list[tuple[str, Any]], list[Any], Any]:
    """Lists a tree's tensors and other leaves by name, the entry of `prefix` for each, and its structure."""
    tree_name, prefix_name = names
    prefix_structure: Any  # JAX's annotations leave out its methods
    entries, prefix_structure = jax.tree.flatten(_without_tensors(prefix), is_leaf=lambda x: x is None)
    try:
        subtrees = prefix_structure.flatten_up_to(tree)
    except ValueError:
        raise ValueError(
            f"{prefix_name} must be a prefix of {tree_name}, but it is {prefix_structure}, "
            f"and {tree_name} is {jax.tree.structure(tree, is_leaf=_is_tensor)}"
        ) from None
    entry_of_leaf = [
        entry
        for entry, subtree in zip(entries, subtrees, strict=True)
        for _ in jax.tree.leaves(subtree, is_leaf=_is_tensor)
    ]

    def name(path: KeyPath) -> str:
        return tree_name + jax.tree_util.keystr(path)

    leaves, structure = jax.tree.flatten_with_path(tree, is_leaf=_is_tensor)
    return [(name(path), leaf) for path, leaf in leaves], entry_of_leaf, structure


def _is_stored(x: object) -> bool:
    return isinstance(x, SplitStorage)


def _is_tensor(x: object) -> bool:
    return isinstance(x, NpuTensor)


def _without_tensors(specs: Any) -> Any:
    """Takes each spec out of the tensor in which `jax.tree.map` has left it."""
    return jax.tree.map(lambda spec: spec.data if _is_tensor(spec) else spec, specs, is_leaf=_is_tensor)


def _mesh_in_context() -> AbstractMesh:
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        raise ValueError("there is no mesh: call jax.set_mesh, or pass a mesh or a NamedSharding")
    return mesh


def _specs_in_types(args: Any, mesh: Mesh | AbstractMesh, axis_names: Set[Hashable]) -> Any:
    """Reads from each argument's type how its logical axes are split over the mesh axes that are mapped."""
    axis_types = dict(zip(mesh.axis_names, mesh.axis_types, strict=True))
    mapped_axes = axis_names or set(axis_types)
    if any(axis_types.get(axis) != AxisType.Explicit for axis in mapped_axes):
        raise TypeError(f"in_specs can be left out only if the mapped axes are explicit, got {mesh}")

    def spec_of(x: Any) -> PartitionSpec:
        values = jax.eval_shape(NpuTensor.to_array, x) if _is_tensor(x) else jax.typeof(x)
        spec = values.sharding.spec if values.sharding else PartitionSpec()
        entries = [tuple(axis for axis in names if axis in mapped_axes) for names in mesh_axes(spec)]
        return spec.update(partitions=tuple(entry or None for entry in entries))

    return jax.tree.map(spec_of, args, is_leaf=_is_tensor)
