"""The look-up, and its contract with the PyTorch device.

An `overload` is exact and has no namespace: "add.Tensor", "mm", "npu_transpose". No function here raises
for one that the table lacks. A `chip` is an `npu.Chip`, whose `allow_internal_format` matters to
convolutions, or a name, which means torch_npu's default for that setting. All answers are cached.
"""

import functools
from dataclasses import dataclass
from typing import Literal

from jaxnpu._src.placement.chips import Chip, ChipLike, chip_spec
from jaxnpu._src.support import table
from jaxnpu._src.support.table import Checks, Row

Verdict = Literal["passes", "refused", "cpu", "unknown"]

_ROUTES = "op-plugin/op_plugin/config/op_plugin_functions.yaml"
_FALLBACK = "pytorch/torch_npu/csrc/aten/VariableFallbackKernel.cpp"
_FACTORIES = "pytorch/torch_npu/csrc/aten/common/TensorFactories.cpp"
_CHIP_FACTS = "pytorch/torch_npu/csrc/core/npu/NpuVariables.cpp"
_PLUGIN_ROUTES = ("aclnn", "legacy", "both")


@dataclass(frozen=True)
class Support:
    """What a chip does with a call.

    Attributes:
      verdict: "passes" (the checks at the operator's entrance, which is no promise that it runs),
        "refused", "cpu" (the card itself falls back to the CPU), or "unknown".
      reason: why, as a clause.
      source: the files of upstream that say so, each as `repository/path`, with spaces between. The
        repository `pytorch` is torch_npu's, and `ATen` is PyTorch itself. It may be empty for "unknown".
    """

    verdict: Verdict
    reason: str
    source: str


@functools.lru_cache(maxsize=8192)
def ask(
    overload: str, dtype: str | None, chip: ChipLike, *, tiled: bool, rank: int | None, jit_compile: bool
) -> Support:
    """Says what the card does with one call.

    Args:
      dtype: NumPy's name of the one type of the `data_arguments`. Pass None if their types are mixed, if any
        tensor of the call is empty, if one of them is on the CPU, or if the call has a `dtype=`. Then only
        route, format and CPU fallback decide. Other tensors (indices, optional ones, `out`) and scalars may
        have any type: a refusal holds whatever they are.
      tiled: whether any tensor argument, `out` included, has an internal format.
      rank: the number of axes of the first data argument (of a list, its first tensor), or None.
      jit_compile: torch_npu's setting. A chip with no legacy kernels ignores it.

    An overload that PyTorch allocates for and hands to its `out` form gets that form's answer, as does a
    composite that is certain to reach one kernel. Other composites are "unknown": ask about their parts.
    """
    chip = as_it_starts(chip)
    jit_compile = jit_compile and chip_spec(chip).legacy
    row = table.row_of(overload)
    if row is None:
        return Support("unknown", f"the table has no {overload}", "")
    if row.route == "cpu":
        return Support("cpu", f"torch_npu has no kernel for {overload}", _FALLBACK)
    if row.allocates and jit_compile and dtype in ("complex64", "complex128"):
        return Support("refused", "no complex tensor can be allocated while jit_compile is on", _FACTORIES)
    if _takes_legacy_path(row, chip, tiled=tiled, jit_compile=jit_compile):
        return _on_legacy_path(overload, row, dtype, chip)
    if tiled and row.route == "aclnn" and not row.takes_tiles:
        return Support("refused", f"{overload} has no kernel for tiled tensors", _ROUTES)
    if row.through and dtype not in row.through.except_for:
        reached = row.through.overload
        answer = ask(reached, dtype, chip, tiled=tiled, rank=rank, jit_compile=jit_compile)
        source = f"{answer.source} {row.through.source}".strip()
        verb = "reaches" if row.through.source else "runs as"
        return Support(answer.verdict, f"{overload} {verb} {reached}, and {answer.reason}", source)
    if row.route == "composite":
        return Support("unknown", f"PyTorch splits {overload} into other operators, which decide", "")
    if tiled:
        checks = row.tiled.get(chip.name, Checks())
        return _by_checks(f"{overload} with a tiled argument", row, checks, dtype, chip, rank)
    return _by_checks(overload, row, row.plain.get(chip.name, Checks()), dtype, chip, rank)


def as_it_starts(chip: ChipLike) -> Chip:
    """Gives a chip that is only named the setting with which torch_npu starts on it."""
    if isinstance(chip, Chip):
        return chip
    return Chip(chip, allow_internal_format=chip_spec(Chip(chip)).internal_by_default)


def _takes_legacy_path(row: Row, chip: Chip, *, tiled: bool, jit_compile: bool) -> bool:
    if row.prefers_legacy and chip.allow_internal_format:
        return True
    if row.route == "both":
        return jit_compile or (tiled and not row.takes_tiles)
    return row.route == "legacy"


def _on_legacy_path(overload: str, row: Row, dtype: str | None, chip: Chip) -> Support:
    spec = chip_spec(chip)
    if not spec.legacy and row.route == "legacy":
        reason = f"{overload} has only a legacy kernel, and the {chip.name} has none of those"
        return Support("refused", reason, _ROUTES)
    if not spec.legacy:
        return Support("refused", f"{overload} has no kernel for tiled tensors on the {chip.name}", _ROUTES)
    # The legacy kernels' lists are not public. An operator that only moves data may get by without the chip's
    # arithmetic, so bfloat16 is refused only if the aclnn kernel, where there is one, refuses it too.
    reached = table.row_of(row.through.overload) if row.through else None
    aclnn_refuses = (reached or row).plain.get(chip.name, Checks()).outcome(dtype) == table.REFUSED
    if dtype == "bfloat16" and not spec.bfloat16 and (aclnn_refuses or row.route == "legacy"):
        return Support("refused", f"the {chip.name} has no bfloat16", _CHIP_FACTS)
    return Support("unknown", f"{overload} takes its legacy kernel, whose types are not known", _ROUTES)


def _by_checks(
    call: str, row: Row, checks: Checks, dtype: str | None, chip: Chip, rank: int | None
) -> Support:
    outcome = checks.outcome(dtype)
    where = f"on the {chip.name} with CANN {table.cann_version()}"
    if outcome == table.REFUSED and set(checks.letters) == {table.REFUSED}:
        reason = f"{call} takes neither {dtype} nor any other common type {where}"
        return Support("refused", reason, checks.source)
    if outcome == table.REFUSED:
        return Support("refused", f"{call} does not take {dtype} {where}", checks.source)
    if outcome == table.ON_CPU:
        return Support("cpu", f"torch_npu computes {call} of {dtype} on the CPU", checks.source)
    if outcome == table.GOES_LEGACY:
        reason = f"{call} hands {dtype} to its legacy kernel, whose types are not known"
        return Support("unknown", reason, checks.source)
    if outcome == table.UNKNOWN:
        reason = f"the table cannot tell whether {call} takes {dtype or 'these types'} {where}"
        return Support("unknown", reason, checks.source)
    if rank is not None and rank > (checks.most_axes or table.MOST_AXES):
        if checks.most_axes is None:
            return Support("unknown", f"{call} may not take {rank} axes", checks.source)
        reason = f"{call} takes at most {checks.most_axes} axes {where}, and this has {rank}"
        return Support("refused", reason, checks.source)
    if dtype == "bfloat16" and not chip_spec(chip).bfloat16 and row.route != "own":
        reason = f"{call} lets bfloat16 in, but the {chip.name} has no arithmetic for it"
        return Support("unknown", reason, checks.source)
    return Support("passes", f"{dtype} passes the entrance checks of {call} {where}", checks.source)


@functools.cache
def passing_types(overload: str, chip: ChipLike) -> tuple[str, ...]:
    """Lists the types that pass in a plain format, with `jit_compile` off."""
    return tuple(
        dtype
        for dtype in table.TYPES
        if ask(overload, dtype, chip, tiled=False, rank=None, jit_compile=False).verdict == "passes"
    )


def is_registered(overload: str) -> bool:
    """Whether the card has a kernel of its own for this overload, so that it sees even a composite whole."""
    row = table.row_of(overload)
    return row is not None and row.route in (*_PLUGIN_ROUTES, "own")


def data_arguments(overload: str) -> tuple[str, ...]:
    """Names the arguments whose type `ask` wants, in the schema's order: tensors, or lists of them.

    Indices, masks, targets and optional tensors are not among them. With none, as for a factory, the type
    is the result's.
    """
    row = table.row_of(overload)
    if row is None:
        return ()
    if row.through and overload not in table.facts():  # an `out` form has the same names
        return data_arguments(row.through.overload)
    return row.data
