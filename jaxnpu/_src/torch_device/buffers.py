"""What a storage on the device owns: host memory that holds the device's bytes, tiles and padding included.

A device tensor is an ordinary `torch.Tensor`, which keeps the view. A `Buffer` on its storage keeps the rest.
"""

import torch

from jaxnpu._src.placement.descriptor import Descriptor
from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.devices import CURRENT, using
from jaxnpu._src.torch_device.internals import CPU
from jaxnpu._src.torch_device.tiling import Tiles
from jaxnpu._src.torch_device.usage import USAGE, Usage, check_room


class Buffer:
    """The bytes of one storage, and how they lie.

    Attributes:
      host: the CPU storage that holds the bytes.
      alias: a CPU tensor over them that was used last, since making one takes longer than a small kernel.
      descriptor: None until a tensor gives the bytes a shape.
      dtype: the type in which the descriptor counts.
      index: that of the device, which is the current one when the buffer is made.
      is_guess: whether the format is that of an operator's result that was not modelled.
    """

    __slots__ = ("_counted", "_usage", "alias", "descriptor", "dtype", "host", "index", "is_guess")

    def __init__(
        self,
        host: torch.UntypedStorage,
        descriptor: Descriptor | None,
        dtype: torch.dtype,
        *,
        is_borrowed: bool = False,
    ) -> None:
        """Raises the out-of-memory error if the device has no room. Borrowed memory takes none."""
        self.descriptor = descriptor
        self.dtype = dtype
        self.index = CURRENT.index
        self.is_guess = False
        self._counted = 0
        self._usage = Usage() if is_borrowed else USAGE[self.index]
        if not is_borrowed:
            check_room(self.index, host.nbytes())
        self.own(host)

    def own(self, host: torch.UntypedStorage) -> None:
        """Takes `host` in place of the memory that it had. For a moment, a device holds both."""
        nbytes = host.nbytes()
        self._usage.take(nbytes)
        self._usage.give_back(self._counted)
        self.host = host
        self.alias: torch.Tensor | None = None
        self._counted = nbytes

    def __del__(self) -> None:
        self._usage.give_back(self._counted)

    @property
    def is_tiled(self) -> bool:
        return self.descriptor is not None and self.descriptor.is_internal

    @property
    def tiles(self) -> Tiles:
        """The way to the elements of a buffer that is tiled."""
        assert self.descriptor is not None
        return Tiles(self.host, self.descriptor, self.dtype.itemsize)

    def untiled(self) -> torch.UntypedStorage:
        """The whole base, row-major and as long as the storage. Of a plain buffer, that is its own memory."""
        if not self.is_tiled:
            return self.host
        base = torch.UntypedStorage(self.host.nbytes())
        self.tiles.untile(base)
        return base

    def store(self, base: torch.UntypedStorage) -> None:
        """Takes the values of a whole base."""
        if self.is_tiled:
            self.tiles.tile(base)
        else:
            internals.copy_bytes(self.host, base)


def buffer_of(storage: torch.UntypedStorage) -> Buffer:
    try:
        return storage.npu_buffer
    except AttributeError:  # PyTorch made this storage itself, over memory that another owns
        if storage.device.type == "meta":
            raise internals.UntraceableError("this operator") from None
        with using(storage.device):
            storage.npu_buffer = Buffer(internals.over(storage, CPU), None, torch.uint8, is_borrowed=True)
        return storage.npu_buffer
