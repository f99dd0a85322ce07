"""Operators that are not modelled: their CPU kernels run on aliases of the device's tensors."""

import functools
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from jaxnpu._src.torch_device import internals, memory
from jaxnpu._src.torch_device.generators import borrowed_stream
from jaxnpu._src.torch_device.internals import CPU, Operator
from jaxnpu._src.torch_device.memory import Aliases, cell_of, is_npu
from jaxnpu._src.torch_device.moves import resize
from jaxnpu._src.torch_device.state import count_unmodelled

_MAY_STAY_ON_CPU = {"indices", "lengths", "batch_sizes", "input_lengths", "target_lengths"}
_HIDDEN_WRITES = {"native_batch_norm": {"running_mean", "running_var"}}  # that its schema does not declare
_SCRATCH: list[torch.UntypedStorage] = []
_SCRATCH_BYTES = 1 << 26  # only the pages that are used take memory


class Signature(NamedTuple):
    """`returned` has, for each result, the argument that it is, or None for a new one."""

    name: str
    arguments: tuple[str, ...]
    written: frozenset[str]
    needs_tensor: frozenset[str]
    returned: tuple[str | None, ...]
    is_random: bool


@functools.cache
def signature_of(operator: Operator) -> Signature:
    schema = internals.schema(operator)
    name = schema.name.removeprefix("aten::")
    written = {
        a.name: a.alias_info.before_set for a in schema.arguments if a.alias_info and a.alias_info.is_write
    }
    tensors = {a.name for a in schema.arguments if str(a.type) in ("Tensor", "Optional[Tensor]")}
    return Signature(
        name,
        tuple(a.name for a in schema.arguments),
        frozenset(written.keys() | _HIDDEN_WRITES.get(name, set())),
        frozenset(() if internals.takes_numbers_as_tensors(operator) else tensors),
        tuple(
            next(
                (name for name, sets in written.items() if r.alias_info and sets == r.alias_info.before_set),
                None,
            )
            for r in schema.returns
        ),
        torch.Tag.nondeterministic_seeded in operator.tags,
    )


def check_on_device(operation: str, tensors: Iterable[torch.Tensor | None]) -> None:
    for t in tensors:
        if t is not None and not is_npu(t):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {operation} got npu:0 and {t.device}"
            )


def fallback(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    count_unmodelled(signature_of(operator).name)
    return run_on_cpu(operator, args, kwargs)


def run_on_cpu(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """An operator that writes to no argument borrows scratch memory: fresh pages cost more than untiling."""
    if signature_of(operator).written:
        return _run_on(Aliases(), operator, args, kwargs)
    try:
        scratch = _SCRATCH.pop()
    except IndexError:  # this is the first call, or another thread has it
        scratch = torch.UntypedStorage(_SCRATCH_BYTES)
    try:
        return _run_on(Aliases(scratch), operator, args, kwargs)
    finally:
        _SCRATCH.append(scratch)


def _run_on(aliases: Aliases, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    signature = signature_of(operator)
    given = dict(zip(signature.arguments, args, strict=False)) | kwargs
    written: list[tuple[torch.Tensor, torch.Tensor]] = []
    taken: list[torch.UntypedStorage] = []

    def lowered(name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if is_npu(value):
                alias = aliases(value)
                if name in signature.written:
                    written.append((value, alias))
                return alias
            if name in signature.written or (value.dim() and name not in _MAY_STAY_ON_CPU):
                check_on_device(signature.name, [value])
            taken.append(value.untyped_storage())
        elif isinstance(value, list):
            return [lowered(name, each) for each in value]
        elif isinstance(value, torch.device):
            memory.check_index(value)
            return CPU
        elif name in signature.needs_tensor and isinstance(value, numbers.Number):  # PyTorch had wrapped it
            beside = next(filter(is_npu, given.values()))
            return torch.tensor(value, dtype=torch.result_type(beside, value), device=CPU)
        return None if name == "generator" else value

    values = [lowered(name, value) for name, value in given.items()]
    call = functools.partial(
        operator, *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
    )
    try:
        results = _drawn(call, signature.name, given) if signature.is_random else call()
    finally:
        for t, _ in written:
            aliases.store(t)
    for t, alias in written:
        if alias.shape != t.shape or alias.stride() != t.stride():
            kept = alias.clone()
            memory.write(resize(t, kept.shape), kept)
    taken += aliases.bases.values()
    is_guess = any(cell.is_guess or cell.is_tiled for cell in aliases.bases)
    raised = [
        given[name] if name else _raised(result, signature.name, taken, is_guess)
        for name, result in zip(
            signature.returned, results if len(signature.returned) > 1 else [results], strict=False
        )
    ]
    return tuple(raised) if len(raised) > 1 else raised[0] if raised else None


def _drawn(call: Callable[[], Any], name: str, given: dict[str, Any]) -> Any:
    if given.get("training") is False or ("attention" in name and not given.get("dropout_p")):
        return call()
    with borrowed_stream(name, given.get("generator")):
        return call()


def _raised(result: Any, name: str, taken: list[torch.UntypedStorage], is_guess: bool) -> Any:
    """A CPU kernel's result on the device. `taken` has the memory that other tensors use."""
    if isinstance(result, list):
        return [_raised(each, name, taken, is_guess) for each in result]
    if not isinstance(result, torch.Tensor):
        return result
    if result.layout != torch.strided or result.is_quantized:
        raise NotImplementedError(f"{name} gives a sparse or quantized tensor, which the npu device lacks")
    if internals.is_lazy_zeros(result):
        result = torch.zeros(result.shape, dtype=result.dtype, device=CPU)
    host = result.untyped_storage()
    t = memory.adopt(result.clone() if any(host is other for other in taken) else result)
    taken.append(host)
    cell_of(t.untyped_storage()).is_guess = is_guess
    return t
