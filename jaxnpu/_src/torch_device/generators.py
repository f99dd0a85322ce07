"""The device's random generators. Each is a seed and an offset into the chip's Philox stream."""

import hashlib
import secrets
import struct
import weakref
from typing import Any, Self

import torch

from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.devices import CURRENT, index_of, npu
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.turns import in_turn

_OF_PYTORCH = torch.Generator
_DEFAULT_SEED = 67280421310721  # PyTorch's, for every device
_UNKNOWN_KERNELS_ADVANCE = 12  # on the 910B
_BY_IDENTITY: "weakref.WeakValueDictionary[int, NpuGenerator]" = weakref.WeakValueDictionary()


class NpuGenerator(torch.Generator):
    """The seed, as `key`, and the offset of the next draw.

    PyTorch's C++ cannot make a generator for an added device, so it takes this one for a CPU's.
    """

    def __new__(cls, index: int = 0) -> Self:
        return super().__new__(cls)

    def __init__(self, index: int = 0) -> None:
        self.index = index
        self.key = _DEFAULT_SEED
        self.offset = 0
        _BY_IDENTITY[internals.identity(self)] = self

    @property
    def device(self) -> torch.device:
        return npu(self.index)

    @in_turn
    def manual_seed(self, seed: int) -> Self:
        # PyTorch's own generator checks the range, and makes a negative seed unsigned.
        self.key = _OF_PYTORCH().manual_seed(int(seed)).initial_seed()
        self.offset = 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).key

    def initial_seed(self) -> int:
        return self.key

    def advance(self, words: int) -> None:
        """Steps past a draw. The caller must have had its turn since it read the offset."""
        self.offset = (self.offset + words) % 2**64

    def get_offset(self) -> int:
        return self.offset

    @in_turn
    def set_offset(self, offset: int) -> Self:
        if offset % 4 or not 0 <= offset < 2**64:
            raise RuntimeError(f"a generator's offset must be a multiple of 4 below 2**64, got {offset}")
        self.offset = offset
        return self

    @in_turn
    def get_state(self) -> torch.Tensor:
        return torch.tensor(list(struct.pack("<QQ", self.key, self.offset)), dtype=torch.uint8, device="cpu")

    @in_turn
    def set_state(self, state: torch.Tensor) -> Self:
        if state.dtype != torch.uint8 or state.numel() != 16:
            raise RuntimeError(f"an npu generator's state is 16 bytes, got {state.numel()} of {state.dtype}")
        self.key, offset = struct.unpack("<QQ", bytes(state.tolist()))
        return self.set_offset(offset)

    def clone_state(self) -> "NpuGenerator":
        return NpuGenerator(self.index).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return NpuGenerator, (self.index,), self.get_state()

    __setstate__ = set_state


class _AnyGenerator(type(_OF_PYTORCH)):  # type: ignore[misc]
    """Keeps `isinstance(g, torch.Generator)` true for generators that were made by PyTorch's own class."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _OF_PYTORCH)


class Generator(torch.Generator, metaclass=_AnyGenerator):
    """Takes the place of `torch.Generator`, so that it can be asked for the npu device."""

    def __new__(cls, device: torch.device | str | int | None = "cpu") -> Any:
        place = torch.device("cpu" if device is None else device)
        if place.type != "npu":
            return _OF_PYTORCH(place) if cls is Generator else super().__new__(cls, place)
        return NpuGenerator(index_of(place))


_DEFAULTS: dict[int, NpuGenerator] = {}


@in_turn
def default_generator(index: int) -> NpuGenerator:
    if index not in _DEFAULTS:
        _DEFAULTS[index] = NpuGenerator(index)
        # As in torch_npu, only a generator that a program makes starts from the constant.
        _DEFAULTS[index].seed()
    return _DEFAULTS[index]


def generator_of(given: torch.Generator | None) -> NpuGenerator:
    """The device's generator that a kernel was given, or the default one."""
    if given is None:
        return default_generator(CURRENT.index)
    generator = _BY_IDENTITY.get(internals.identity(given))
    if generator is None:
        raise RuntimeError(f"Expected a 'npu' device type for generator but found '{given.device.type}'")
    return generator


class UnknownDrawError(Exception):
    """No source fixes this draw, or its arguments are bad. The CPU's kernel tells which."""


def stand_in_for(given: torch.Generator | None) -> torch.Generator:
    """A CPU generator for one draw that is not known. It is seeded from the state of the device's."""
    generator = generator_of(given)
    mixed = hashlib.sha256(struct.pack("<QQ", generator.key, generator.offset)).digest()
    return _OF_PYTORCH().manual_seed(int.from_bytes(mixed[:8]))


def step_past_unknown(name: str, given: torch.Generator | None) -> None:
    """Advances the device's generator after such a draw by the operator `name`."""
    generator_of(given).advance(_UNKNOWN_KERNELS_ADVANCE)
    warn(f"the values of {name} are repeatable but not the device's, and later draws may not be either")
