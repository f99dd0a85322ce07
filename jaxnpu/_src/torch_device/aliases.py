"""CPU tensors that stand in for the device's, so that PyTorch's CPU kernels can read and write them."""

from collections.abc import Iterable

import torch

from jaxnpu._src.torch_device import internals, memory
from jaxnpu._src.torch_device.buffers import Buffer, buffer_of
from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.internals import CPU
from jaxnpu._src.torch_device.tiling import Stretch
from jaxnpu._src.torch_device.turns import in_turn


class Aliases:
    """The aliases of one call. Each has its tensor's shape and strides, and they overlap as the tensors do.

    The alias of a plain tensor shares its memory. That of a tiled one lies in an untiled copy, so a write to
    it must be brought back by `store`.

    Args:
      tensors: all the device's tensors that the call uses.
      scratch: memory to untile one storage in, for a call that writes to no alias and keeps none.

    Attributes:
      hosts: the CPU memory under the aliases.
      is_tiled_or_guess: whether any tensor is tiled, or has a format that is a guess.
    """

    def __init__(self, tensors: Iterable[torch.Tensor], scratch: torch.UntypedStorage | None = None) -> None:
        self._scratch = scratch
        self._stretches: dict[Buffer, Stretch] = {}  # of the tiled buffers
        self.hosts: list[torch.UntypedStorage] = []
        self.is_tiled_or_guess = False
        tiled: dict[Buffer, list[torch.Tensor]] = {}
        for t in tensors:
            if internals.is_lazy_zeros(t):
                continue
            buffer = buffer_of(t.untyped_storage())
            self.is_tiled_or_guess |= buffer.is_guess
            if buffer.is_tiled:
                tiled.setdefault(buffer, []).append(t)
            else:
                self.hosts.append(buffer.host)
        for buffer, views in tiled.items():
            self._stretches[buffer] = self._stretch(buffer, views)
            self.hosts.append(self._stretches[buffer].memory)
            self.is_tiled_or_guess = True

    def of(self, t: torch.Tensor) -> torch.Tensor:
        """The alias of one of the call's tensors."""
        if internals.is_lazy_zeros(t):
            return torch.zeros(t.shape, dtype=t.dtype, device=CPU)
        buffer = buffer_of(t.untyped_storage())
        host = buffer.host
        offset = t.storage_offset()
        if buffer in self._stretches:
            host, start = self._stretches[buffer]
            offset -= start // t.element_size()
        if not host.nbytes() and t.numel():
            raise RuntimeError(
                f"this tensor has shape {tuple(t.shape)}, but its storage was resized to nothing"
            )
        alias = internals.empty(0, dtype=t.dtype, device=CPU).set_(host, offset, t.size(), t.stride())
        return internals.with_lazy_signs(alias, t)

    def for_reading(self, t: torch.Tensor) -> torch.Tensor:
        """An alias that nothing may change. It is the last one of its buffer, if that has the same view."""
        if internals.is_lazy_zeros(t) or t.is_conj() or t.is_neg():
            return self.of(t)
        buffer = buffer_of(t.untyped_storage())
        if buffer in self._stretches:
            return self.of(t)
        if buffer.alias is None or not _same_view(buffer.alias, t):
            buffer.alias = self.of(t)
        return buffer.alias

    def store(self, t: torch.Tensor) -> None:
        """Brings a write to the alias of `t` into the device's memory."""
        storage = t.untyped_storage()
        buffer = buffer_of(storage)
        if buffer.is_tiled and t.numel():
            tiles = buffer.tiles
            tiles.store_part(tiles.part_of(t), self._stretches[buffer])
        elif buffer.host.data_ptr() != storage.data_ptr():  # a CPU kernel has resized the shared memory
            memory.follow_host(storage)

    def _stretch(self, buffer: Buffer, views: list[torch.Tensor]) -> Stretch:
        tiles = buffer.tiles
        parts = [tiles.part_of(t) for t in views]
        if all(map(tiles.is_small, parts)):
            return tiles.untiled_parts(parts)
        nbytes = buffer.host.nbytes()
        if self._scratch is None or not 0 < nbytes <= self._scratch.nbytes():
            return Stretch(buffer.untiled())
        base = self._scratch[:nbytes]
        self._scratch = None
        tiles.untile(base)
        return Stretch(base)


def _same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (
        a.dtype is b.dtype
        and a.size() == b.size()
        and a.stride() == b.stride()
        and a.storage_offset() == b.storage_offset()
    )


@in_turn
def read(t: torch.Tensor) -> torch.Tensor:
    """The values of a tensor, on the CPU. They may share the device's memory."""
    return Aliases([t]).of(t) if is_npu(t) else t


@in_turn
def write(t: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Copies `values` into `t`, wherever each of them is, and returns `t`."""
    aliases = Aliases(filter(is_npu, (t, values)))
    target = aliases.of(t) if is_npu(t) else t
    source = aliases.of(values) if is_npu(values) else values
    target.copy_(source)
    if is_npu(t):
        aliases.store(t)
    return t
