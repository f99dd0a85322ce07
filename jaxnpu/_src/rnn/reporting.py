"""Lets `checkify` report bad traced lengths.

The public way is `checkify.debug_check`, but its effect keeps `jax.export` from serialising the program. So
the check is a primitive of our own, which returns its operand and has no effect, and `checkify` gets a rule
for it.

JAX keeps its table of such rules private, so the rule is optional. It is added only once the program imports
`checkify`, and kept only if it works. Without it, bad lengths still give NaN, but `checkify` does not report
them as such.
"""

import contextlib
from types import ModuleType
from typing import Any

import jax
import numpy as np
import wrapt
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

_MESSAGE = "lengths must lie from 0 to the steps of x, and sum to at most the capacity"

_lengths_are_sound = Primitive("npu_lengths_are_sound")
_lengths_are_sound.def_impl(lambda sound: sound)
_lengths_are_sound.def_abstract_eval(lambda sound: sound)
mlir.register_lowering(_lengths_are_sound, lambda context, sound: [sound])
batching.defvectorized(_lengths_are_sound)


def reported(sound: jax.Array) -> jax.Array:
    """Returns the boolean `sound` as it is. Under `checkify`, it is an error for it to be false."""
    return _lengths_are_sound.bind(sound)


def _add_rule(checkify: ModuleType) -> None:
    """Teaches `checkify` the primitive. If JAX has changed, this raises and leaves no rule behind."""
    from jax._src.checkify import error_checks as rules

    def check(sound: jax.Array) -> None:
        checkify.check(sound.all(), _MESSAGE)

    def rule(*arguments: Any) -> tuple[Any, jax.Array]:
        # The state that precedes the operand differs between versions of JAX. So the check is wrapped in a
        # `jit`, and that state goes unread to JAX's own rule for `jit`.
        sound = arguments[-1]
        (call,) = jax.make_jaxpr(jax.jit(check))(sound).eqns
        error, _ = rules[call.primitive](*arguments, **call.params)
        return error, sound

    rules[_lengths_are_sound] = rule
    try:
        # This trial only traces, so it starts no back end while the program is still importing.
        jax.eval_shape(checkify.checkify(reported), jax.ShapeDtypeStruct((), np.bool_))
    except Exception:
        del rules[_lengths_are_sound]
        raise


def _add_rule_if_possible(checkify: ModuleType) -> None:
    with contextlib.suppress(Exception):  # a private interface can change in any way
        _add_rule(checkify)


# Adding the rule in `reported` would not do: `checkify` may come later, and find the layer's trace cached.
wrapt.register_post_import_hook(_add_rule_if_possible, "jax.experimental.checkify")
