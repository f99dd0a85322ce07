"""Makes a pytree class known to the serialisers of `jax.export` and of Flax."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import wrapt

Pair = tuple[Callable[..., Any], Callable[..., Any]]


def register_for_checkpoints(cls: type, *, static: Pair, state: Pair) -> None:
    """The class's name and both encodings go into users' files, so they must keep being read.

    Args:
      cls: the class.
      static: from the pytree's static part to bytes, and back.
      state: from an instance to Flax's state, and from a target and that state to an instance.
    """
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"jaxnpu.{cls.__name__}",
        serialize_auxdata=static[0],
        deserialize_auxdata=static[1],
    )

    def tell_flax(serialization: ModuleType) -> None:
        serialization.register_serialization_state(cls, *state)

    wrapt.register_post_import_hook(tell_flax, "flax.serialization")  # Flax is optional, and slow to import
