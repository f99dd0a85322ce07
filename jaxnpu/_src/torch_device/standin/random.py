"""`torch.npu.random`: the default generator of each device."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from jaxnpu._src.torch_device.devices import DeviceLike, device_count, index_of
from jaxnpu._src.torch_device.generators import NpuGenerator, default_generator

__all__ = [
    "default_generators",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


class _DefaultGenerators(Sequence[NpuGenerator]):
    """Not a tuple, since the number of devices is settled only by their first use."""

    def __len__(self) -> int:
        return device_count()

    def __getitem__(self, index: Any) -> Any:
        return tuple(map(default_generator, range(len(self))))[index]


default_generators = _DefaultGenerators()


def _generator(device: DeviceLike = None) -> NpuGenerator:
    return default_generator(index_of(device))


def initial_seed() -> int:
    return _generator().initial_seed()


def manual_seed(seed: int) -> None:
    _generator().manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    for generator in default_generators:
        generator.manual_seed(seed)


def seed() -> int:
    return _generator().seed()


def seed_all() -> int:
    """Gives all devices the same new seed."""
    manual_seed_all(seed())
    return initial_seed()


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [generator.get_state() for generator in default_generators]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
