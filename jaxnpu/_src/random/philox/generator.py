"""`Philox`: a device's generator. Each method has `planning.py` plan its draw, and runs that."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import DTypeLike, is_integer
from jaxnpu._src.base.shapes import ShapeLike, as_int
from jaxnpu._src.core.checkpoints import register_for_checkpoints
from jaxnpu._src.core.inputs import as_array, as_dtype, is_concrete
from jaxnpu._src.core.interface import from_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.random.devices import (
    ASCEND_950,
    WORDS_PER_CALL,
    Device,
    DeviceLike,
    device_as_text,
    device_from_text,
    parse_device,
)
from jaxnpu._src.random.draws import Sharding, as_parameter, check_probability
from jaxnpu._src.random.philox import planning
from jaxnpu._src.random.philox.mappings import State
from jaxnpu._src.random.philox.masks import dropped
from jaxnpu._src.random.philox.permutation import permute
from jaxnpu._src.random.philox.planning import float_dtype
from jaxnpu._src.random.philox.streams import stream_of
from jaxnpu._src.random.philox.target import PlannedDraw, Request
from jaxnpu._src.random.plan import SlicePlan
from jaxnpu._src.random.uint64 import U64
from jaxnpu._src.random.window import WindowLike

Draw = tuple[NpuTensor, "Philox"]


@jax.tree_util.register_pytree_node_class
class Philox:
    """A device's random generator, as an immutable pytree. Each draw returns (tensor, next generator).

    Args:
      seed: as in `torch.manual_seed`, up to 64 bits.
      offset: the generator's place in its stream: a multiple of 4, up to 64 bits.
      device: an Ascend 950, 910B or 910_93 by any of its names; an NVIDIA card such as "A100" or
        "H100-SXM", also as `torch.cuda.get_device_name` calls it; or a `Gpu`.

    Raises:
      ValueError: if the device's stream is not known, or the seed or offset is out of range.

    >>> x, gen = npu.random.Philox(0).uniform((3,))
    >>> [round(value, 4) for value in x.tolist()], gen.offset
    ([0.399, 0.5167, 0.0249], 4)
    """

    __slots__ = ("_device", "_state")

    def __init__(
        self, seed: int | np.integer | jax.Array, offset: int = 0, device: DeviceLike = ASCEND_950
    ) -> None:
        offset = as_int(offset, "offset", at_least=0)
        if offset % WORDS_PER_CALL or offset >= 2**64:
            raise ValueError(f"offset must be a multiple of 4 below 2**64, got {offset}")
        self._state = jax.tree.map(jnp.asarray, State(_seed_words(seed), U64.of(offset)))
        self._device = parse_device(device)

    def tree_flatten(self) -> tuple[State, Device]:
        return self._state, self._device

    @classmethod
    def tree_unflatten(cls, device: Device, state: Any) -> "Philox":
        self = object.__new__(cls)
        self._state = State(*state)
        self._device = device
        return self

    def __repr__(self) -> str:
        try:
            return f"Philox(seed={self.seed}, offset={self.offset}, device={self._device!r})"
        except TypeError:  # the leaves are traced, or are not one number each
            return f"Philox({self._state}, device={self._device!r})"

    @property
    def seed(self) -> int:
        """The seed, outside jit."""
        return _known(self._state.seed, "seed")

    @property
    def offset(self) -> int:
        """The offset of the next draw, outside jit."""
        return _known(self._state.offset, "offset")

    @property
    def device(self) -> Device:
        """The device's name, or its `Gpu`."""
        return self._device

    def uniform(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = jnp.float32,
        minval: ArrayLike = 0.0,
        maxval: ArrayLike = 1.0,
        *,
        format: FormatLike | None = None,
        strides: ShapeLike | None = None,
        window: WindowLike = None,
        plan: SlicePlan | None = None,
        out_sharding: Sharding = None,
    ) -> Draw:
        """Uniform values in [minval, maxval), as `uniform_`. The 910B can round one up to `maxval`.

        Args:
          shape: the shape of the whole tensor.
          dtype: float32, float16 or bfloat16.
          minval: the lower bound.
          maxval: the upper bound, which is left out.
          format: the format of the result.
          strides: those of the tensor to fill. CUDA fills in memory order, and the NPU row-major.
          window: the part to draw: a slice for each leading axis, or one block of the plan. The generator
            advances as for the whole.
          plan: a `slice_plan` to use instead of the device's. It changes the values. The 910B has none.
          out_sharding: how to shard the logical axes. Each device draws only its own part.

        Returns:
          (values, next generator).

        Raises:
          ValueError: if the window or the plan does not fit the shape, or the bounds are out of order or
            range.
          TypeError: for another type.

        >>> part, gen = npu.random.Philox(0).uniform((2**20, 2**20), window=np.s_[-1:, -2:])
        >>> part.shape, gen.offset
        ((1, 2), 13772436)
        """
        request = Request(
            self._device,
            shape,
            float_dtype(dtype),
            format=format,
            strides=strides,
            window=window,
            plan=plan,
            sharding=out_sharding,
        )
        return self._run(planning.plan_uniform(request, minval, maxval))

    def normal(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = jnp.float32,
        mean: ArrayLike = 0.0,
        std: ArrayLike = 1.0,
        *,
        format: FormatLike | None = None,
        strides: ShapeLike | None = None,
        window: WindowLike = None,
        plan: SlicePlan | None = None,
        out_sharding: Sharding = None,
    ) -> Draw:
        """Normal values, as `normal_`, to within 4e-6 std.

        Args:
          shape: the shape of the whole tensor.
          dtype: float32, float16 or bfloat16.
          mean: the mean.
          std: the standard deviation.
          format: the format of the result.
          strides: those of the tensor to fill, as in `uniform`.
          window: the part to draw, as in `uniform`.
          plan: the blocks to draw in, as in `uniform`.
          out_sharding: how to shard the result, as in `uniform`.

        Returns:
          (values, next generator).

        Raises:
          ValueError: if the window or the plan does not fit the shape, or `std` is negative.
          TypeError: for another type.

        >>> round(npu.random.Philox(0, device="A100").normal(())[0].item(), 4)
        -0.9247
        """
        request = Request(
            self._device,
            shape,
            float_dtype(dtype),
            format=format,
            strides=strides,
            window=window,
            plan=plan,
            sharding=out_sharding,
        )
        return self._run(planning.plan_normal(request, mean, std))

    def exponential(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = jnp.float32,
        rate: ArrayLike = 1.0,
        *,
        format: FormatLike | None = None,
        strides: ShapeLike | None = None,
        window: WindowLike = None,
        plan: SlicePlan | None = None,
        out_sharding: Sharding = None,
    ) -> Draw:
        """Exponential values, as `exponential_`.

        Args:
          shape: the shape of the whole tensor.
          dtype: float32, float16 or bfloat16.
          rate: the inverse of the mean.
          format: the format of the result.
          strides: those of the tensor to fill, as in `uniform`.
          window: the part to draw, as in `uniform`.
          plan: the blocks to draw in, as in `uniform`.
          out_sharding: how to shard the result, as in `uniform`.

        Returns:
          (values, next generator).

        Raises:
          ValueError: if the window or the plan does not fit the shape, or `rate` is not positive.
          TypeError: for another type.

        >>> round(npu.random.Philox(0).exponential((), rate=2.0)[0].item(), 4)
        0.4593
        """
        request = Request(
            self._device,
            shape,
            float_dtype(dtype),
            format=format,
            strides=strides,
            window=window,
            plan=plan,
            sharding=out_sharding,
        )
        return self._run(planning.plan_exponential(request, rate))

    def randint(
        self,
        shape: ShapeLike,
        minval: int | None,
        maxval: int | None,
        dtype: DTypeLike = jnp.int32,
        *,
        format: FormatLike | None = None,
        strides: ShapeLike | None = None,
        window: WindowLike = None,
        plan: SlicePlan | None = None,
        out_sharding: Sharding = None,
    ) -> Draw:
        """Integers in [minval, maxval), as `random_`. A bound that is None is left out of that call.

        The bounds pick the kernel, so they cannot be traced. The 910B can round a value up to `maxval`.

        Args:
          shape: the shape of the whole tensor.
          minval: the lower bound.
          maxval: the upper bound, which is left out.
          dtype: an integer type, bool, float32, float16 or bfloat16.
          format: the format of the result.
          strides: those of the tensor to fill, as in `uniform`.
          window: the part to draw, as in `uniform`.
          plan: the blocks to draw in, as in `uniform`.
          out_sharding: how to shard the result, as in `uniform`.

        Returns:
          (values, next generator).

        Raises:
          ValueError: if the window or the plan does not fit the shape, or the bounds do not fit the type.
          TypeError: for another type.

        >>> npu.random.Philox(0).randint((5,), 0, 10)[0].tolist()
        [1, 7, 1, 2, 3]
        """
        request = Request(
            self._device,
            shape,
            as_dtype(dtype),
            format=format,
            strides=strides,
            window=window,
            plan=plan,
            sharding=out_sharding,
        )
        return self._run(planning.plan_randint(request, minval, maxval))

    def bernoulli(
        self,
        p: ArrayLike,
        shape: ShapeLike | None = None,
        *,
        format: FormatLike | None = None,
        window: WindowLike = None,
        out_sharding: Sharding = None,
    ) -> Draw:
        """Booleans that are true with probability `p`, a number or an array, as `bernoulli_`.

        Args:
          p: the probability, a number or an array.
          shape: the shape of the whole tensor. By default that of `p`.
          format: the format of the result.
          window: the part to draw, as in `uniform`.
          out_sharding: how to shard the result, as in `uniform`.

        Returns:
          (values, next generator).

        Raises:
          ValueError: if the window does not fit the shape; `p` is outside [0, 1], or an array on the 910B.

        >>> npu.random.Philox(0).bernoulli(0.3, (7,))[0].tolist()
        [False, False, False, False, False, False, True]
        """
        self._check_strides(p, "p")
        shape = as_parameter(p, "p", np.float32).shape if shape is None else shape
        dtype = np.dtype(np.bool_)
        request = Request(self._device, shape, dtype, format=format, window=window, sharding=out_sharding)
        return self._run(planning.plan_bernoulli(request, p))

    def dropout(self, x: ArrayLike, p: float) -> tuple[tuple[NpuTensor, NpuTensor], "Philox"]:
        """Drops each element with probability `p`, which cannot be traced, and scales the rest.

        As the kernel multiplies, a dropped negative is -0 and a dropped infinity NaN.

        Args:
          x: float32, float16 or bfloat16 values.
          p: the probability of dropping one.

        Returns:
          ((result, mask of kept elements), next generator). `pack_mask` gives the mask as the NPU returns it.

        Raises:
          ValueError: if `p` is outside [0, 1].
          TypeError: if `p` is traced, or `x` has another type.

        >>> (y, mask), gen = npu.random.Philox(0).dropout(np.ones(4, np.float32), 0.5)
        >>> y.tolist()
        [2.0, 0.0, 0.0, 0.0]
        """
        if not is_concrete(p) or np.ndim(p):
            raise TypeError(f"p must be one number that is known outside jit, got {p!r}")
        check_probability(p)
        self._check_strides(x, "x")
        x = as_array(x)
        dtype = float_dtype(x.dtype)
        if p in (0, 1):  # no kernel runs, so the generator stays as it is
            keeps_all = not p
            y = x if keeps_all else jnp.zeros_like(x)
            mask = jnp.full(x.shape, keeps_all)
            return (from_values(y), from_values(mask)), self
        planned = planning.plan_dropout(Request(self._device, x.shape, dtype), float(p))
        mask = planned.mask.values(self._one_state)
        y = dropped(x, mask, planned.factor)
        return (from_values(y), from_values(mask)), self._advanced(planned.mask.advance)

    def permutation(self, n: int, dtype: DTypeLike = jnp.int32) -> Draw:
        """The integers below `n` in random order, as `torch.randperm`.

        Args:
          n: how many integers, below 2^31.
          dtype: an integer type that holds them.

        Returns:
          (values, next generator).

        Raises:
          ValueError: if `n` or `dtype` is not so, or the device is a 910B, whose order is not known.

        >>> npu.random.Philox(1).permutation(5)[0].tolist()
        [2, 4, 0, 1, 3]
        """
        n = as_int(n, "n", at_least=0)
        dtype = as_dtype(dtype)
        planned = planning.plan_permutation(self._device, n, dtype)
        order = permute(self._one_state, planned.mapping, planned.tie_offset) if n else jnp.zeros(0)
        return from_values(order.astype(dtype)), self._advanced(planned.advance)

    def _run(self, planned: PlannedDraw) -> Draw:
        return planned.tensor(self._one_state), self._advanced(planned.advance)

    @property
    def _one_state(self) -> State:
        """The state, checked not to be a batch such as `jax.vmap(Philox)` returns."""
        shape = np.shape(self._state.seed.lo)
        if shape:
            raise ValueError(f"this is a batch of generators, of shape {shape}; draw from it under jax.vmap")
        return self._state

    def _advanced(self, words: int) -> "Philox":
        offset = _plus(self._state.offset, U64.of(words))
        return self.tree_unflatten(self._device, State(self._state.seed, offset))

    def _check_strides(self, x: ArrayLike, name: str) -> None:
        is_view = isinstance(x, NpuTensor) and (x.offset or not x.is_contiguous())
        if is_view and not stream_of(self._device).ignores_strides:
            raise ValueError(
                f"on CUDA this draw depends on the strides and alignment of {name}; only a contiguous one "
                f"at offset 0 is modelled: pass npu.tensor({name})"
            )


_plus = jax.jit(U64.plus)  # one dispatch for an eager draw, instead of one for each operation


def _seed_words(seed: Any) -> U64:
    """Splits a seed, which may be a traced integer of any width. A negative one wraps around."""
    if not is_concrete(seed) and seed.shape == () and is_integer(seed.dtype):
        high = seed >> 31 >> 1  # in two steps, since 32 is no valid shift for a 32-bit type
        return U64(high.astype(np.uint32), seed.astype(np.uint32))
    seed = as_int(seed, "seed")
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"seed must fit 64 bits, got {seed}")
    return U64.of(seed)


def _known(words: U64, name: str) -> int:
    if not is_concrete(words):
        raise TypeError(f"the generator's {name} is traced here; read it outside jit")
    return int(words)


def _device_as_bytes(device: Device) -> bytes:
    return device_as_text(device).encode()


def _to_checkpoint(generator: Philox) -> dict[str, Any]:
    return {"device": device_as_text(generator.device), "words": np.stack(jax.tree.leaves(generator))}


def _from_checkpoint(target: Philox, saved: dict[str, Any]) -> Philox:
    device = device_from_text(saved["device"])
    if device != target.device:
        raise ValueError(f"the checkpoint has a generator for {device}, not for {target.device}")
    words = saved["words"]
    return Philox.tree_unflatten(device, State(seed=U64(*words[:2]), offset=U64(*words[2:])))


jax.export.register_namedtuple_serialization(U64, serialized_name="jaxnpu.U64")
register_for_checkpoints(
    Philox, static=(_device_as_bytes, device_from_text), state=(_to_checkpoint, _from_checkpoint)
)
