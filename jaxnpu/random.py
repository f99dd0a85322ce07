"""Random numbers: threefry with the values of `jax.random`, and the Philox stream of a device."""

from jaxnpu._src.random.devices import Gpu
from jaxnpu._src.random.philox.generator import Philox
from jaxnpu._src.random.philox.masks import pack_mask
from jaxnpu._src.random.plan import SlicePlan, SliceState, slice_plan
from jaxnpu._src.random.threefry.distributions import (
    bernoulli,
    bits,
    dropout,
    exponential,
    normal,
    randint,
    uniform,
)

__all__ = [
    "Gpu",
    "Philox",
    "SlicePlan",
    "SliceState",
    "bernoulli",
    "bits",
    "dropout",
    "exponential",
    "normal",
    "pack_mask",
    "randint",
    "slice_plan",
    "uniform",
]
