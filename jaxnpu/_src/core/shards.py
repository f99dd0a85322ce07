"""A tensor's storage on its way into or out of `jax.shard_map`, with the plan of its split.

JAX gives each device one stretch of an axis. That carries out every cut of a plan, except one that leaves a
shard with several runs of a merged axis. For such a cut JAX hands over the whole axis: `to_shard` picks the
device's runs, and `gathered` collects those of all devices.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Self

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, Mesh, PartitionSpec

from jaxnpu._src.base.arrays import AnyArray, plain_array
from jaxnpu._src.core.inputs import as_dtype, is_float0
from jaxnpu._src.core.interface import from_storage, from_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.placement.splits import Cut, Split, place_alone

MeshAxes = tuple[Hashable, ...]
Planner = Callable[[Placement, Mapping[int, int], str], Split | None]  # `plan_split` or `plan_join`


def mesh_axes(spec: PartitionSpec) -> list[MeshAxes]:
    """Lists the mesh axes that each entry of a spec names."""
    entries = getattr(spec, "partitions", spec)  # after 0.10.0, JAX does not iterate over an unreduced spec
    listed: list[MeshAxes] = []
    for entry in entries:
        if entry is None:
            listed.append(())
        else:
            listed.append(entry if isinstance(entry, tuple) else (entry,))
    return listed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SplitStorage:
    """A storage, which is the whole tensor's outside `jax.shard_map`, and a device's part inside.

    Attributes:
      data: the storage, and the one leaf.
      split: the plan.
      spec: the caller's, which names logical axes.
    """

    data: AnyArray
    split: Split = dataclasses.field(metadata={"static": True})
    spec: PartitionSpec = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls, t: NpuTensor, spec: PartitionSpec, mesh: Mesh | AbstractMesh, *, plan: Planner, name: str
    ) -> Self:
        """Plans a tensor's split or its join. A view that cannot be cut where it lies is copied."""
        if not is_float0(t):
            as_dtype(t.dtype)  # refuses loaded 64-bit data that JAX would narrow
        counts = _shard_counts(t, spec, mesh, name)
        split = plan(placement_of(t), counts, name)
        if split is not None:
            return cls(t.data, split, spec)
        copy = from_values(plain_array(t), place_alone(placement_of(t), t.dtype))
        return cls.of(copy, spec, mesh, plan=plan, name=name)

    @property
    def storage_spec(self) -> PartitionSpec:
        """The spec of the storage's axes, for the cuts that JAX carries out."""
        named = mesh_axes(self.spec)
        entries: list[MeshAxes] = [()] * len(self.split.whole.descriptor.storage_sizes)
        for cut in self.split.cuts:
            if cut not in self.scattered_cuts:
                entries[cut.storage_axis] += named[cut.axis]
        while entries and not entries[-1]:
            entries.pop()
        return self.spec.update(partitions=tuple(entry or None for entry in entries))

    @property
    def scattered_cuts(self) -> list[Cut]:
        """The cuts that JAX cannot carry out, outermost first."""
        return [cut for cut in self.split.cuts if cut.parts > 1 and cut.runs > 1]

    def with_data(self, data: AnyArray) -> Self:
        return dataclasses.replace(self, data=data)

    def to_whole(self) -> NpuTensor:
        """Makes the whole tensor, outside the map."""
        return from_storage(self.data, self.split.whole)

    def to_shard(self) -> NpuTensor:
        """Makes this device's tensor, inside the map."""
        data = self.data
        for cut in self.scattered_cuts:
            axis = cut.storage_axis
            run_length = data.shape[axis] // (cut.runs * cut.parts)
            runs = _reshaped_axes(data, axis, (cut.runs, cut.parts, run_length))
            device = jax.lax.axis_index(mesh_axes(self.spec)[cut.axis])
            own = jax.lax.dynamic_index_in_dim(runs, device, axis + 1)
            data = _reshaped_axes(own, axis, (cut.runs * run_length,), count=3)
        return from_storage(data, self.split.shard)

    def gathered(self, *, check_vma: bool) -> Self:
        """Undoes the picking of `to_shard`, inside the map."""
        # Without JAX's check, only the gather to a varying value has the right derivative.
        variance = "invarying" if check_vma else "varying"
        data = self.data
        for cut in reversed(self.scattered_cuts):
            axis = cut.storage_axis
            length = data.shape[axis]
            own = _reshaped_axes(data, axis, (cut.runs, length // cut.runs))
            runs = jax.lax.all_gather(own, mesh_axes(self.spec)[cut.axis], axis=axis + 1, to=variance)
            data = _reshaped_axes(runs, axis, (length * cut.parts,), count=3)
        return self.with_data(data)


def _reshaped_axes(x: jax.Array, axis: int, sizes: tuple[int, ...], *, count: int = 1) -> jax.Array:
    """Replaces `count` axes, from `axis` on, by `sizes`."""
    return jnp.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + count :]))


def _shard_counts(t: NpuTensor, spec: PartitionSpec, mesh: Mesh | AbstractMesh, name: str) -> dict[int, int]:
    """Checks a spec, and counts the devices along each logical axis that it splits."""
    named = mesh_axes(spec)
    if len(named) > t.ndim:
        raise ValueError(
            f"{spec} has {len(named)} entries, but {name} has shape {t.shape}; "
            "a spec names a tensor's logical axes, and not those of its data"
        )
    counts = {}
    for axis, names in enumerate(named):
        if not set(names) <= set(mesh.axis_names):
            raise ValueError(f"{name} has the spec {spec}, but the mesh has the axes {mesh.axis_names}")
        if names:
            counts[axis] = math.prod(mesh.shape[mesh_axis] for mesh_axis in names)
    return counts
