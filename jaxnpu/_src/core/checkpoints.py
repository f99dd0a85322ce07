"""Makes a pytree class known to the serialisers of `jax.export` and of Flax."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import wrapt

# A function that encodes a value, and one that decodes it.
Codec = tuple[Callable[..., Any], Callable[..., Any]]


def register_for_checkpoints(cls: type, *, static: Codec, state: Codec) -> None:
    """Registers a class with both. Its name and encodings go into users' files, so they must stay readable.

    Args:
      cls: the class.
      static: for `jax.export`: from the pytree's static part to bytes, and back.
      state: for Flax: from an instance to its state, and from a target and that state to an instance.
    """
    to_bytes, from_bytes = static
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"jaxnpu.{cls.__name__}",
        serialize_auxdata=to_bytes,
        deserialize_auxdata=from_bytes,
    )

    def tell_flax(serialization: ModuleType) -> None:
        serialization.register_serialization_state(cls, *state)

    wrapt.register_post_import_hook(tell_flax, "flax.serialization")  # Flax is optional, and slow to import
