"""Operators that are not modelled: their CPU kernels run on aliases of the device's tensors.

A call has three steps. Its arguments are lowered to the CPU, the kernel runs, and what it wrote and what it
returned is raised to the device again.
"""

import functools
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from jaxnpu._src.placement.copies import place_transferred
from jaxnpu._src.support import lookup
from jaxnpu._src.torch_device import generators, internals, memory, moves, refusals
from jaxnpu._src.torch_device.aliases import Aliases, write
from jaxnpu._src.torch_device.buffers import buffer_of
from jaxnpu._src.torch_device.devices import CURRENT, check_index, is_npu
from jaxnpu._src.torch_device.internals import CPU, Operator
from jaxnpu._src.torch_device.record import count_unmodelled
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.turns import TURN
from jaxnpu._src.torch_device.usage import out_of_memory

_MAY_STAY_ON_CPU = {"indices", "lengths", "batch_sizes", "input_lengths", "target_lengths"}
# The batch norms update these, though several of their schemas do not say so.
_ALWAYS_WRITTEN = {"running_mean", "running_var"}
_SCRATCH_BYTES = 1 << 26  # only the pages that are used take memory


class Signature(NamedTuple):
    """What an operator's schema says.

    Attributes:
      name: the operator's, without its overload.
      overload: its whole name, as the support table has it.
      arguments: the names of its arguments, in order.
      written: those that it writes to.
      needs_tensor: those for which its CPU kernel takes no Python number.
      returned: for each result, the argument that it is, or None for a new one.
      is_random: whether it draws from its argument `generator`.
      keeps_strides: whether the card's new results have the CPU's strides. They do where it has no kernel of
        its own, since PyTorch then allocates them.
    """

    name: str
    overload: str
    arguments: tuple[str, ...]
    written: frozenset[str]
    needs_tensor: frozenset[str]
    returned: tuple[str | None, ...]
    is_random: bool
    keeps_strides: bool


@functools.cache
def signature_of(operator: Operator) -> Signature:
    schema = internals.schema(operator)
    arguments = tuple(argument.name for argument in schema.arguments)
    # A schema ties a result to an argument by a letter, as in `Tensor(a!) self -> Tensor(a!)`.
    written_by_letters = {
        argument.name: argument.alias_info.before_set
        for argument in schema.arguments
        if argument.alias_info and argument.alias_info.is_write
    }

    def argument_behind(result: Any) -> str | None:
        letters = result.alias_info.before_set if result.alias_info else None
        return next((name for name, own in written_by_letters.items() if own == letters), None)

    tensors = {each.name for each in schema.arguments if str(each.type) in ("Tensor", "Optional[Tensor]")}
    name = schema.name.removeprefix("aten::")
    overload = f"{name}.{schema.overload_name}" if schema.overload_name else name
    return Signature(
        name=name,
        overload=overload,
        arguments=arguments,
        written=frozenset(written_by_letters.keys() | _ALWAYS_WRITTEN.intersection(arguments)),
        needs_tensor=frozenset(() if internals.takes_numbers_as_tensors(operator) else tensors),
        returned=tuple(map(argument_behind, schema.returns)),
        is_random=torch.Tag.nondeterministic_seeded in operator.tags and "generator" in arguments,
        keeps_strides=not lookup.is_registered(overload),
    )


def check_on_device(operation: str, tensors: Iterable[torch.Tensor | None]) -> None:
    for t in tensors:
        if t is not None and not is_npu(t):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {operation} got "
                f"npu:{CURRENT.index} and {t.device}"
            )


def fallback(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    """Checks a call, counts its operator as not modelled, and runs it on the CPU."""
    signature = signature_of(operator)
    arguments = dict(zip(signature.arguments, args, strict=False), **kwargs)
    is_listed_as_slow = refusals.check(signature.overload, arguments)
    if SETTINGS.strict or not is_listed_as_slow:
        count_unmodelled(signature.name)
    with TURN, internals.unobserved():
        return _run(operator, signature, arguments, positional=len(args))


@functools.cache
def _scratch() -> torch.UntypedStorage:
    """Memory that one call after another untiles an input in, since fresh pages cost more than untiling."""
    return torch.UntypedStorage(_SCRATCH_BYTES)


def run_on_cpu(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    """Runs an operator's CPU kernel on tensors of the device. The caller must have its turn."""
    signature = signature_of(operator)
    given = dict(zip(signature.arguments, args, strict=False), **kwargs)
    return _run(operator, signature, given, positional=len(args))


def _run(operator: Operator, signature: Signature, given: dict[str, Any], *, positional: int) -> Any:
    """`given` has the arguments by name. So many of them as `positional` says came without one."""
    call = _Call(signature, given)
    lowered = {name: call.lowered(name, value) for name, value in given.items()}
    if signature.is_random:
        lowered["generator"] = generators.stand_in_for(given.get("generator"))
    args = list(map(lowered.pop, signature.arguments[:positional]))
    try:
        results = operator(*args, **lowered)
    except RuntimeError as error:
        if "DefaultCPUAllocator" in str(error):  # the size of a result is known only to its kernel
            raise out_of_memory(CURRENT.index, f"the result of {signature.name}") from error
        raise
    finally:  # a kernel may have resized an output before it failed
        call.store_writes()
    if signature.is_random:  # even with training=False, as a card's rrelu does
        generators.step_past_unknown(signature.name, given.get("generator"))

    call.follow_resizes()
    if len(signature.returned) > 1:
        return tuple(map(call.raised, signature.returned, results))
    return call.raised(signature.returned[0], results) if signature.returned else None


def _on_device(values: Iterable[Any]) -> list[torch.Tensor]:
    """The device's tensors among some arguments, and in their lists."""
    tensors = []
    for value in values:
        if isinstance(value, list):
            tensors += _on_device(value)
        elif is_npu(value):
            tensors.append(value)
    return tensors


class _Call:
    """What one call has lowered to the CPU, so that it can be raised again."""

    def __init__(self, signature: Signature, given: dict[str, Any]) -> None:
        self.signature = signature
        self.given = given
        # A kernel that writes may resize its output, which scratch memory cannot follow.
        self.aliases = Aliases(_on_device(given.values()), None if signature.written else _scratch())
        self.written: list[tuple[torch.Tensor, torch.Tensor]] = []  # tensors, with their aliases
        # CPU memory that no result may take for its own.
        self.in_use = self.aliases.hosts

    def lowered(self, name: str, value: Any) -> Any:
        """An argument as the CPU's kernel takes it."""
        if isinstance(value, torch.Tensor):
            return self._lowered_tensor(name, value)
        if isinstance(value, list):
            return [self.lowered(name, each) for each in value]
        if isinstance(value, torch.device):
            check_index(value)
            return CPU
        if name in self.signature.needs_tensor and isinstance(value, numbers.Number):
            # PyTorch had wrapped this number in a tensor, and unwrapped it on the way to Python.
            beside = next(filter(is_npu, self.given.values()))
            return torch.tensor(value, dtype=torch.result_type(beside, value), device=CPU)
        return value

    def _lowered_tensor(self, name: str, t: torch.Tensor) -> torch.Tensor:
        is_written = name in self.signature.written
        if is_npu(t):
            if not is_written:
                return self.aliases.for_reading(t)
            alias = self.aliases.of(t)
            self.written.append((t, alias))
            return alias
        if is_written or (t.dim() and name not in _MAY_STAY_ON_CPU):
            check_on_device(self.signature.name, [t])
        self.in_use.append(t.untyped_storage())
        return t

    def store_writes(self) -> None:
        for t, _ in self.written:
            self.aliases.store(t)

    def follow_resizes(self) -> None:
        """Resizes, by the device's own rule, each output whose alias the kernel resized."""
        for t, alias in self.written:
            if alias.shape != t.shape or alias.stride() != t.stride():
                values = alias.clone()
                write(moves.resize(t, values.shape), values)

    def raised(self, argument: str | None, result: Any) -> Any:
        """A result on the device. If it is an argument, that has its new values already."""
        if argument:
            return self.given[argument]
        if isinstance(result, list):
            return [self.raised(None, each) for each in result]
        if not isinstance(result, torch.Tensor):
            return result
        if result.layout != torch.strided or result.is_quantized:
            raise NotImplementedError(
                f"{self.signature.name} gives a sparse or quantized tensor, which the npu device lacks"
            )
        if internals.is_lazy_zeros(result):
            result = torch.zeros(result.shape, dtype=result.dtype, device=CPU)

        host = result.untyped_storage()
        is_shared = host in self.in_use  # storages are equal only to themselves
        self.in_use.append(host)
        if self.signature.keeps_strides and not result.is_contiguous():
            t = memory.allocate(place_transferred(internals.view_of(result)), result.dtype, result)
        else:
            t = memory.adopt(result.clone() if is_shared else result)
        if self.aliases.is_tiled_or_guess:
            buffer_of(t.untyped_storage()).is_guess = True
        return t
