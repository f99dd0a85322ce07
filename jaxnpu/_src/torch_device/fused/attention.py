"""What only the device knows of attention for training: its generator, and its other spellings."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.ops.arguments import Array
from jaxnpu._src.ops.attention.fusion import fusion_attention, fusion_attention_grad
from jaxnpu._src.ops.checks import FLOATS, check_type
from jaxnpu._src.ops.flash import dropout
from jaxnpu._src.ops.flash.problem import Dropout
from jaxnpu._src.placement.allocation import place_inheriting
from jaxnpu._src.placement.chips import ChipLike, chip_spec
from jaxnpu._src.torch_device import memory
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.fused.rows import Arguments
from jaxnpu._src.torch_device.fused.spellings import with_parameters_of
from jaxnpu._src.torch_device.generators import generator_of
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.turns import in_turn

_ADVANCE = 12  # of the generator: torch_npu asks for 10 words, and gets whole blocks of four
STATE = ("seed", "offset")
_STATE_PLACES = (4, 5)  # among the results
ENDS = ("actual_seq_qlen", "actual_seq_kvlen")


@with_parameters_of(fusion_attention, without=["dropout_mask"], as_tensors=ENDS)
def fusion_attention_v3(*args: Any, **kwargs: Any) -> tuple[Array, Array, Array, Array, Array, Array]:
    """The spelling for graphs, whose lengths, seed and offset are tensors on the CPU."""
    out, largest, total, empty, seed, offset, _ = fusion_attention(*args, **kwargs)
    return out, largest, total, empty, seed, offset


@with_parameters_of(fusion_attention_grad, without=["numels"], as_tensors=ENDS + STATE)
def fusion_attention_grad_v3(*args: Any, **kwargs: Any) -> tuple[Array, Array, Array, Array | None, Array]:
    """It counts the weights itself, so its mask is never too short."""
    seed = kwargs.pop("seed")
    offset = kwargs.pop("offset")
    if not dropout.drops_any(kwargs["keep_prob"]):
        return fusion_attention_grad(*args, **kwargs)
    if seed is None or offset is None or seed.size != 1 or offset.size != 1:
        raise ValueError("dropout needs seed and offset, each as a tensor of one integer")
    return fusion_attention_grad(*args, seed=seed.item(), offset=offset.item(), numels=sys.maxsize, **kwargs)


def dropout_gen_mask(
    like: Array,
    /,
    size: Sequence[int],
    p: float,
    seed: int,
    offset: int,
    *,
    parallel: bool | None = True,
    sync: bool | None = None,
    chip: ChipLike,
) -> Array:
    """A `dropout_mask` for `fusion_attention`, drawn in the type of `like`. The two flags are hints."""
    check_type(like, "self", FLOATS)
    if not 0 <= p <= 1:
        raise ValueError(f"p must be from 0 to 1, got {p}")
    if min(size, default=0) < 0:
        raise ValueError(f"size must not be negative, got {size}")
    dropout.warn_unless_known(chip)
    state = dropout.as_words(seed, "seed"), dropout.as_words(offset, "offset")
    return dropout.packed_mask(
        Dropout(np.float32(p), np.float32(1), None, *state, like.dtype), math.prod(size)
    )


def prepare_training(arguments: Arguments) -> None:
    pse = arguments["pse"]
    if pse is not None and pse.requires_grad and torch.is_grad_enabled():
        warn("a device leaves the gradient of fusion attention's pse unwritten; here it is the true one")
    if not dropout.drops_any(arguments["keep_prob"]):
        return
    if arguments.get("dropout_mask") is None:
        if any(arguments.get(name) for name in STATE):
            warn("without dropout_mask, fusion attention ignores seed and offset, as on the device")
        arguments["seed"], arguments["offset"] = _next_state()
    # As arrays, so that one backward program serves every step.
    for name in STATE:
        arguments[name] = dropout.as_words(arguments[name], name)


@in_turn
def _next_state() -> tuple[int, int]:
    """The default generator's seed and offset, which it then steps past."""
    generator = generator_of(None)
    state = generator.key, generator.offset
    generator.advance(_ADVANCE)
    return state


def _as_int64(state: int | np.ndarray) -> int:
    """A seed or an offset, which may be two words, as the signed number that torch_npu gives."""
    if isinstance(state, int):
        return state
    return int.from_bytes(state.astype(">u4").tobytes(), "big", signed=True)


def give_state_as_ints(results: list[Any], arguments: Arguments) -> None:
    for place, name in zip(_STATE_PLACES, STATE, strict=True):
        results[place] = _as_int64(arguments[name])


def refuse_on_950(arguments: Arguments) -> None:
    if SETTINGS.chip.name == "950":
        raise ValueError("the 950 lacks this operator; call the one without _v3")


def prepare_v3(arguments: Arguments) -> None:
    refuse_on_950(arguments)
    prepare_training(arguments)


def give_state_as_tensors(results: list[Any], arguments: Arguments) -> None:
    """Without dropout, they are left unwritten."""
    for place, name in zip(_STATE_PLACES, STATE, strict=True):
        number = _as_int64(arguments[name]) if name in arguments else uninitialised(np.dtype(np.int64)).item()
        results[place] = torch.tensor([number], dtype=torch.int64, device="cpu")


def inherit_format(results: list[Any], arguments: Arguments) -> None:
    """The legacy operator, which runs on all chips but the 950, asks for the format of its input."""
    if not chip_spec(SETTINGS.chip).legacy:
        return
    x = arguments["x"]
    format = memory.placement_of(x).descriptor.format
    placement = place_inheriting(tuple(x.shape), format, memory.numpy_type(x.dtype), SETTINGS.chip)
    if placement != memory.placement_of(results[0]):
        results[0] = memory.allocate(placement, x.dtype, read(results[0]))
