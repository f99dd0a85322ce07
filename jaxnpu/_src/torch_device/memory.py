"""The device's memory: host memory that holds the device's bytes, tiles and padding included.

A device tensor is an ordinary `torch.Tensor`, which keeps the view. A `Cell` on its storage keeps the rest.
"""

import functools
import math

import numpy as np
import torch

from jaxnpu._src.base.dtypes import parse_dtype, uninitialised
from jaxnpu._src.formats.executor import run, run_into
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.copies import place_bitcast
from jaxnpu._src.placement.descriptor import Descriptor, Placement, default_descriptor
from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.internals import CPU
from jaxnpu._src.torch_device.state import STATE, State
from jaxnpu._src.views.view import View

# Types in which elements of each width move with every bit kept.
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


class Cell:
    """What a storage on the device owns.

    Attributes:
      host: the CPU storage that holds the bytes.
      descriptor: None until a tensor gives the bytes a shape.
      dtype: the type in which the descriptor counts.
      is_guess: whether the format is that of an operator's result that was not modelled.
    """

    __slots__ = ("_counted", "descriptor", "dtype", "host", "is_guess")

    def __init__(self, host: torch.UntypedStorage, descriptor: Descriptor | None, dtype: torch.dtype) -> None:
        self.descriptor, self.dtype, self.is_guess, self._counted = descriptor, dtype, False, 0
        self.own(host)

    def own(self, host: torch.UntypedStorage) -> None:
        STATE.allocated += host.nbytes() - self._counted
        STATE.peak = max(STATE.peak, STATE.allocated)
        self.host, self._counted = host, host.nbytes()

    def __del__(self, state: State = STATE) -> None:  # the module's names are gone at exit
        state.allocated -= self._counted

    @property
    def is_tiled(self) -> bool:
        return self.descriptor is not None and self.descriptor.is_internal

    def untiled(self) -> torch.UntypedStorage:
        """The base, row-major and as long as the storage. A cache of it would miss writes by pointer."""
        if not (self.descriptor and self.is_tiled):
            return self.host
        base = run(self.descriptor.recipe().inverse(), self._words(self.host, self.descriptor.storage_sizes))
        spare = self.host.nbytes() // base.element_size() - base.numel()
        return (torch.cat([base.view(-1), base.new_zeros(spare)]) if spare else base).untyped_storage()

    def untiled_in(self, scratch: torch.UntypedStorage) -> torch.UntypedStorage | None:
        """`untiled`, at the front of `scratch`; or None unless it fits, and has tiles without padding."""
        descriptor, nbytes = self.descriptor, self.host.nbytes()
        if not (descriptor and self.is_tiled and 0 < nbytes <= scratch.nbytes()) or descriptor.recipe().pads:
            return None
        base, tiles = scratch[:nbytes], self._words(self.host, descriptor.storage_sizes)
        run_into(descriptor.recipe().inverse(), tiles, self._words(base, descriptor.base_sizes))
        return base

    def tile(self, base: torch.UntypedStorage) -> None:
        """Stores what `untiled` gave, after it was written to."""
        if self.descriptor and base is not self.host:
            tiles = run(self.descriptor.recipe(), self._words(base, self.descriptor.base_sizes))
            self._words(self.host, self.descriptor.storage_sizes).copy_(tiles)

    def _words(self, memory: torch.UntypedStorage, shape: tuple[int, ...]) -> torch.Tensor:
        return on_cpu(memory, _WORDS[self.dtype.itemsize], View.whole(shape))


@functools.cache
def npu() -> torch.device:
    return torch.device("npu", 0)


def is_npu(x: object) -> bool:
    return isinstance(x, torch.Tensor) and not x.is_cpu and x.device.type == "npu"


def check_index(device: torch.device | None) -> None:
    if device is not None and device.type == "npu" and device.index:
        raise RuntimeError(f"there is one npu device, npu:0; got {device}")


@functools.cache
def numpy_type(dtype: torch.dtype) -> np.dtype:
    """For the rules. A type that they do not know is placed by its width."""
    try:
        return parse_dtype(dtype)
    except TypeError:
        return parse_dtype(_WORDS[dtype.itemsize])


def cell_of(storage: torch.UntypedStorage) -> Cell:
    try:
        return storage.npu_cell
    except AttributeError:  # PyTorch made this storage itself, over memory that another owns
        storage.npu_cell = cell = Cell(internals.over(storage, CPU), None, torch.uint8)
        return cell


def view_of(t: torch.Tensor) -> View:
    return View(tuple(t.shape), t.stride(), t.storage_offset())


def placement_of(t: torch.Tensor) -> Placement:
    """Counted in the type of `t`, which may be a view of the storage in another width."""
    cell, width = cell_of(t.untyped_storage()), t.element_size()
    if cell.descriptor and cell.dtype.itemsize == width:
        return Placement(cell.descriptor, view_of(t))
    if cell.descriptor and cell.is_tiled:
        whole = place_bitcast(Placement.whole(cell.descriptor), numpy_type(cell.dtype), numpy_type(t.dtype))
        return Placement(whole.descriptor, view_of(t))
    flat = (cell.host.nbytes() // width,)
    formats = cell.descriptor[:2] if cell.descriptor else (Format.ND, Format.ND)
    return Placement(Descriptor(*formats, flat, flat), view_of(t))


def on_cpu(memory: torch.UntypedStorage, dtype: torch.dtype, view: View) -> torch.Tensor:
    return internals.empty(0, dtype=dtype, device=CPU).set_(memory, view.offset, view.shape, view.strides)


def on_device(cell: Cell) -> torch.UntypedStorage:
    storage = internals.over(cell.host, npu())
    storage.npu_cell = cell
    return storage


def tensor_over(cell: Cell, view: View) -> torch.Tensor:
    return internals.point(internals.blank(cell.dtype), on_device(cell), *view)


def new_cell(descriptor: Descriptor, dtype: torch.dtype) -> Cell:
    return Cell(torch.UntypedStorage(math.prod(descriptor.storage_sizes) * dtype.itemsize), descriptor, dtype)


def mark_unwritten(memory: torch.UntypedStorage, dtype: torch.dtype, start: int = 0) -> None:
    """Fills from element `start` on with NaN, or the largest value, so that a read shows."""
    known = numpy_type(dtype)
    flat = on_cpu(
        memory,
        _WORDS[dtype.itemsize],
        View((max(0, memory.nbytes() // dtype.itemsize - start),), (1,), start),
    )
    if flat.numel():
        flat.fill_(uninitialised(known).astype(known).view(numpy_type(flat.dtype)).item())


def allocate(placement: Placement, dtype: torch.dtype, values: torch.Tensor | None = None) -> torch.Tensor:
    """A new tensor. `values` are on the CPU, and are broadcast and converted."""
    descriptor, view = placement
    cell = new_cell(descriptor, dtype)
    base = torch.UntypedStorage(descriptor.elements * dtype.itemsize) if descriptor.is_internal else cell.host
    if values is None or view.size < descriptor.elements:
        mark_unwritten(base, dtype)
    if values is not None:
        on_cpu(base, dtype, view).copy_(values)
    cell.tile(base)
    return tensor_over(cell, view)


def adopt(values: torch.Tensor) -> torch.Tensor:
    """A tensor in the format of its rank, over the memory of a CPU tensor that nothing else uses."""
    shape, host = tuple(values.shape), values.untyped_storage()
    fills = values.is_contiguous() and host.nbytes() == values.nbytes and host.resizable()
    if not fills or values.is_conj() or values.is_neg():
        return allocate(Placement.whole(default_descriptor(shape)), values.dtype, values)
    return tensor_over(Cell(host, default_descriptor(shape), values.dtype), View.whole(shape))


def replace_memory(storage: torch.UntypedStorage, host: torch.UntypedStorage) -> None:
    internals.repoint(storage, host)
    cell_of(storage).own(host)


def resize_storage(storage: torch.UntypedStorage, nbytes: int, dtype: torch.dtype) -> None:
    """Of a plain storage. Its views follow, and new elements are uninitialised."""
    old, host = cell_of(storage).host, torch.UntypedStorage(nbytes)
    kept = View.whole((min(nbytes, old.nbytes()),))
    mark_unwritten(host, dtype, kept.size // dtype.itemsize)
    on_cpu(host, torch.uint8, kept).copy_(on_cpu(old, torch.uint8, kept))
    replace_memory(storage, host)


class Aliases:
    """CPU tensors with the geometry of device tensors, for one call. Each storage is untiled at most once.

    The first tiled storage that suits `scratch` is untiled there.
    """

    def __init__(self, scratch: torch.UntypedStorage | None = None) -> None:
        self.bases: dict[Cell, torch.UntypedStorage] = {}
        self._scratch = scratch

    def _untiled(self, cell: Cell) -> torch.UntypedStorage:
        if self._scratch is None or (base := cell.untiled_in(self._scratch)) is None:
            return cell.untiled()
        self._scratch = None
        return base

    def __call__(self, t: torch.Tensor) -> torch.Tensor:
        if internals.is_lazy_zeros(t):
            return torch.zeros(t.shape, dtype=t.dtype, device=CPU)
        cell = cell_of(t.untyped_storage())
        if (base := self.bases.get(cell)) is None:
            base = self.bases[cell] = self._untiled(cell)
        if not base.nbytes() and t.numel():
            raise RuntimeError(
                f"this tensor has shape {tuple(t.shape)}, but its storage was resized to nothing"
            )
        alias = internals.empty(0, dtype=t.dtype, device=CPU).set_(
            base, t.storage_offset(), t.shape, t.stride()
        )
        return internals.with_lazy_signs(alias, t)

    def store(self, t: torch.Tensor) -> None:
        """Brings a write to the alias of `t` into the device's memory. A CPU kernel may have moved that."""
        storage = t.untyped_storage()
        cell = cell_of(storage)
        cell.tile(self.bases[cell])
        if cell.host.data_ptr() != storage.data_ptr():
            replace_memory(storage, cell.host)


def read(t: torch.Tensor) -> torch.Tensor:
    """The values on the CPU. They may share the device's memory."""
    return Aliases()(t) if is_npu(t) else t


def write(t: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    aliases = Aliases()
    target = aliases(t) if is_npu(t) else t
    target.copy_(aliases(values) if is_npu(values) else values)
    if is_npu(t):
        aliases.store(t)
    return t
