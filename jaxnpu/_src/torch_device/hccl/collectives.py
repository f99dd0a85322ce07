"""The collectives. Each is one exchange of bytes, and is over when it returns.

Every rank reduces for itself, in the order of the ranks and in the tensor's type. A card's order is unknown.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from jaxnpu._src.torch_device import memory
from jaxnpu._src.torch_device.hccl import elements, rules
from jaxnpu._src.torch_device.hccl.links import Link
from jaxnpu._src.torch_device.record import warn

Sizes = Sequence[int] | None  # how many rows belong to each rank


def barrier(link: Link) -> None:
    link.exchange("barrier", [np.empty(0, np.uint8)] * link.size, [0] * link.size)


# In place, on the memory as it lies


def all_reduce(link: Link, t: Tensor, reduction: str, call: str = "all_reduce") -> None:
    rules.check_tensors(call, [t])
    rules.check_reduction(call, reduction, t.dtype)
    own = _in_place(call, t)
    parts = link.exchange(
        f"{call} ({reduction}) of {_described(t)}", [own] * link.size, [own.size] * link.size
    )
    own[:] = _reduced(parts, reduction, link.size)


def reduce(link: Link, t: Tensor, reduction: str, root: int) -> None:
    rules.check_tensors("reduce", [t])
    rules.check_reduction("reduce", reduction, t.dtype)
    rules.check_rank("reduce", root, link.size)
    own = _in_place("reduce", t)
    is_root = link.rank == root
    call = f"reduce ({reduction}) to root {root} of {_described(t)}"
    parts = link.exchange(call, _to_root(link, own, root), [own.size if is_root else 0] * link.size)
    if is_root:
        own[:] = _reduced(parts, reduction, link.size)
    elif reduction == "AVG":
        warn("in a reduce with AVG, torch_npu also divides the tensors of the ranks that are not the root")
        own[:] = _reduced([own], reduction, link.size)


def broadcast(link: Link, t: Tensor, root: int) -> None:
    rules.check_tensors("broadcast", [t])
    rules.check_rank("broadcast", root, link.size)
    own = _in_place("broadcast", t)
    sent = own if link.rank == root else own[:0]
    call = f"broadcast from root {root} of {_described(t)}"
    own[:] = link.exchange(call, [sent] * link.size, _from_root(link, own.size, root))[root]


# From every rank


def all_gather(link: Link, outputs: Sequence[Tensor], t: Tensor) -> None:
    rules.check_tensors("all_gather", [t], outputs)
    rules.check_one_for_each("all_gather", outputs, link.size)
    parts = link.exchange(f"all_gather of {t.dtype}", [elements.by_rows(t)] * link.size, _counts(outputs))
    _store_each(outputs, parts)


def gather(link: Link, outputs: Sequence[Tensor], t: Tensor, root: int) -> None:
    """torch_npu builds this on `all_gather`, so the ranks' tensors may differ in size."""
    rules.check_tensors("gather", [t], outputs)
    rules.check_rank("gather", root, link.size)
    is_root = link.rank == root
    if is_root:
        rules.check_one_for_each("gather", outputs, link.size)
    counts = _counts(outputs) if is_root else [0] * link.size
    parts = link.exchange(
        f"gather to root {root} of {t.dtype}", _to_root(link, elements.by_rows(t), root), counts
    )
    if is_root:
        _store_each(outputs, parts)


def all_gather_into_tensor(
    link: Link, output: Tensor, t: Tensor, call: str = "all_gather_into_tensor"
) -> None:
    rules.check_tensors(call, [t], [output])
    rules.check_whole(call, output, t, link.size)
    _gather_into(link, call, output, t, [t.numel()] * link.size)


def all_gather_into_tensor_uneven(link: Link, output: Tensor, t: Tensor, sizes: Sizes) -> None:
    call = "all_gather_into_tensor_uneven"
    rules.check_tensors(call, [t], [output])
    _gather_into(link, call, output, t, rules.split_counts(call, output, sizes, link.size))


def _gather_into(link: Link, call: str, output: Tensor, t: Tensor, counts: list[int]) -> None:
    parts = link.exchange(f"{call} of {t.dtype}", [elements.untiled(t)] * link.size, counts)
    elements.store_untiled(output, np.concatenate(parts))


# To every rank


def scatter(link: Link, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
    # torch_npu copies the inputs into one tensor, so their strides do not matter.
    inputs = [t.contiguous() for t in inputs]
    rules.check_tensors("scatter", inputs, [output])
    rules.check_rank("scatter", root, link.size)
    if link.rank == root:
        rules.check_one_for_each("scatter", inputs, link.size)
        shapes = [tuple(t.shape) for t in inputs]
        if set(shapes) != {tuple(output.shape)}:
            raise ValueError(
                f"HCCL's scatter needs inputs of the output's size {tuple(output.shape)}, got {shapes}"
            )
        sent = [elements.by_rows(t) for t in inputs]
    else:
        sent = [elements.untiled(output)[:0]] * link.size
    call = f"scatter from root {root} of {output.dtype}"
    parts = link.exchange(call, sent, _from_root(link, output.numel(), root))
    elements.store_untiled(output, parts[root])


def reduce_scatter(link: Link, output: Tensor, inputs: Sequence[Tensor], reduction: str) -> None:
    call = "reduce_scatter"
    rules.check_tensors(call, inputs, [output])
    sent = [elements.by_rows(t) for t in inputs]
    if len({t.shape for t in inputs}) != 1:
        rules.check_one_for_each(call, inputs, link.size)
        elements.store_by_rows(output, _reduced_share(link, call, output, sent, reduction))
        return
    # torch_npu joins inputs of one shape, and looks neither at their number nor at their size.
    joined = np.concatenate(sent)
    needed = output.numel() * link.size
    if joined.size < needed:
        raise RuntimeError(
            f"{call} needs {link.size} times the output's {output.numel()} elements, but its inputs have "
            f"{joined.size}; a card would read past their end"
        )
    if joined.size > needed:
        warn(f"the inputs of {call} hold more than world_size times its output, and torch_npu drops the rest")
    sent = _split(joined, [output.numel()] * link.size)
    elements.store_untiled(output, _reduced_share(link, call, output, sent, reduction))


def reduce_scatter_tensor(
    link: Link, output: Tensor, t: Tensor, reduction: str, call: str = "reduce_scatter_tensor"
) -> None:
    rules.check_tensors(call, [t], [output])
    rules.check_whole(call, t, output, link.size)
    sent = _split(elements.untiled(t), [output.numel()] * link.size)
    elements.store_untiled(output, _reduced_share(link, call, output, sent, reduction))


def reduce_scatter_tensor_uneven(link: Link, output: Tensor, t: Tensor, sizes: Sizes, reduction: str) -> None:
    call = "reduce_scatter_tensor_uneven"
    rules.check_tensors(call, [t], [output])
    sent = _split(elements.untiled(t), rules.split_counts(call, t, sizes, link.size))
    elements.store_untiled(output, _reduced_share(link, call, output, sent, reduction))


def _reduced_share(
    link: Link, call: str, output: Tensor, sent: list[np.ndarray], reduction: str
) -> np.ndarray:
    rules.check_reduction(call, reduction, output.dtype)
    parts = link.exchange(f"{call} ({reduction}) of {output.dtype}", sent, [output.numel()] * link.size)
    return _reduced(parts, reduction, link.size)


# From every rank to every rank


def all_to_all(link: Link, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    rules.check_tensors("all_to_all", inputs, outputs)
    rules.check_one_for_each("all_to_all", inputs, link.size)
    rules.check_one_for_each("all_to_all", outputs, link.size)
    sent = [elements.by_rows(t) for t in inputs]
    _store_each(outputs, link.exchange(f"all_to_all of {inputs[0].dtype}", sent, _counts(outputs)))


def all_to_all_single(link: Link, output: Tensor, t: Tensor, output_sizes: Sizes, input_sizes: Sizes) -> None:
    call = "all_to_all_single"
    rules.check_tensors(call, [t], [output])
    expected = rules.split_counts(call, output, output_sizes, link.size)
    if output_sizes or input_sizes or t.dim() == 0:
        counts = rules.split_counts(call, t, input_sizes, link.size)
    elif t.numel() == output.numel():  # torch_npu then does not look at the input's rows
        counts = expected
    else:
        raise RuntimeError(
            f"without split sizes, {call} needs tensors of equal size, got {t.numel()} and {output.numel()}"
        )
    parts = link.exchange(f"{call} of {t.dtype}", _split(elements.untiled(t), counts), expected)
    elements.store_untiled(output, np.concatenate(parts))


# The steps that they share


def _in_place(call: str, t: Tensor) -> np.ndarray:
    if elements.is_tiled(t) and t.numel() < memory.placement_of(t).descriptor.elements:
        warn(f"{call} on a part of a tensor in an internal format changes the whole of it, as on a card")
    return elements.in_memory(t)


def _described(t: Tensor) -> str:
    """What the ranks must agree on, where HCCL takes a tensor's memory as it lies."""
    if not elements.is_tiled(t):
        return f"{t.numel()} elements of {t.dtype}"
    descriptor = memory.placement_of(t).descriptor
    return f"{t.dtype} in {descriptor.format.name}, stored as {descriptor.storage_sizes}"


def _reduced(parts: Sequence[np.ndarray], reduction: str, ranks: int) -> np.ndarray:
    dtype = parts[0].dtype
    if dtype in (np.bool_, np.uint8):
        parts = [part.astype(np.int32) for part in parts]
    with np.errstate(all="ignore"):
        total = functools.reduce(rules.REDUCTIONS[reduction], parts)
        if reduction == "AVG":
            total = _divided(total, ranks)
        return total.astype(dtype, copy=False)


def _divided(total: np.ndarray, ranks: int) -> np.ndarray:
    if total.dtype.kind not in "iu":
        return total.astype(np.float64) / ranks
    wide = total if total.dtype == np.uint64 else total.astype(np.int64)
    return (wide - np.fmod(wide, ranks)) // ranks  # towards zero


def _to_root(link: Link, values: np.ndarray, root: int) -> list[np.ndarray]:
    return [values if rank == root else values[:0] for rank in range(link.size)]


def _from_root(link: Link, count: int, root: int) -> list[int]:
    return [count if rank == root else 0 for rank in range(link.size)]


def _counts(tensors: Sequence[Tensor]) -> list[int]:
    return [t.numel() for t in tensors]


def _split(values: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
    bounds = itertools.accumulate(counts, initial=0)
    return [values[start:stop] for start, stop in itertools.pairwise(bounds)]


def _store_each(outputs: Sequence[Tensor], parts: Sequence[np.ndarray]) -> None:
    for output, part in zip(outputs, parts, strict=True):
        elements.store_by_rows(output, part)
