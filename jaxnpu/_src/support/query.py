"""`npu.supports`: the look-up, with names and types as people write them."""

import difflib
import functools
import re
from collections import defaultdict
from dataclasses import replace

from jaxnpu._src.base.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.formats.ids import Format, FormatLike, parse_spelling
from jaxnpu._src.formats.table import PLAIN_FORMATS
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, chip_spec
from jaxnpu._src.support import table
from jaxnpu._src.support.lookup import Support, as_it_starts, ask

_NAMESPACE = re.compile(r"^(torch\.ops\.)?(aten|npu|torch_npu|torch\.nn\.functional|torch|F)(::|\.)")
# The overloads that take tensors and plain arguments, best first.
_USUAL_OVERLOADS = ("Tensor", "self", "Tensor_Tensor", "List", "src", "input", "int", "dim", "memory_format")
# Here the overload that those rules would choose is not what the function of that name is known for.
_MEANT = {"repeat_interleave": "repeat_interleave.self_int", "where": "where.self"}


def supports(
    operator: str,
    dtype: DTypeLike,
    *,
    chip: ChipLike = DEFAULT_CHIP,
    format: FormatLike = "ND",
    rank: int | None = None,
) -> Support:
    """Says whether a chip accepts an operator on tensors of one type, with `jit_compile` off.

    The answer comes from upstream's source, and no card was asked. "passes" means that the call gets through
    the checks at the operator's entrance. Its kernel may still refuse a shape or a value.

    Args:
      operator: a name of PyTorch's or torch_npu's, such as "mm", "aten::mm" or "npu_rms_norm", or one
        overload, such as "max.dim". A bare name means the usual overload, which the reason names.
      dtype: the type of the data. Indices, masks and scales have their own.
      chip: a chip's name, which means torch_npu's own default for `allow_internal_format`, or a `Chip`.
        Types are known for the 910B, 910_93, 950 and 310P.
      format: the format of the data; for a matrix product, that of the weight.
      rank: the number of axes of the first tensor, if it is to be checked.

    Returns:
      The verdict, with its reason and its source.

    Raises:
      ValueError: if the operator is unknown. The message has the nearest names.

    >>> npu.supports("mm", "float64")
    Support(verdict='refused', reason='mm does not take float64 on the 910B with CANN 9.1.0', source=...)
    >>> npu.supports("add", "float16", chip="950", format="NZ").verdict
    'refused'
    """
    overload = find_overload(operator)
    chip = as_it_starts(chip)
    type_name = parse_dtype(dtype).name
    format = parse_spelling(format).format
    tiled = format not in PLAIN_FORMATS
    # The only tiles for which the table has types are those of FRACTAL_NZ.
    asked_type = None if tiled and format is not Format.FRACTAL_NZ else type_name
    answer = ask(overload, asked_type, chip, tiled=tiled, rank=_parse_rank(rank), jit_compile=False)
    if chip_spec(chip).jit_compile and answer.verdict == "passes":
        return replace(answer, reason=f"{answer.reason}, once jit_compile is switched off")
    return answer


def _parse_rank(rank: int | None) -> int | None:
    if rank is None:
        return None
    if isinstance(rank, bool) or not hasattr(rank, "__index__"):
        raise TypeError(f"rank must be a number of axes or None, got {rank!r}")
    if rank < 0:
        raise ValueError(f"rank must be 0 or more, got {rank}")
    return int(rank)


@functools.cache
def _overloads_by_name() -> dict[str, list[str]]:
    by_name = defaultdict(list)
    for overload in table.overloads():
        by_name[overload.partition(".")[0]].append(overload)
    return dict(by_name)


def find_overload(operator: str) -> str:
    """Finds the table's overload for an operator's name. Raises if there is none."""
    if not isinstance(operator, str):
        raise TypeError(f"operator must be a name such as 'mm' or 'max.dim', got {operator!r}")
    name = _NAMESPACE.sub("", operator.strip())
    if name in _MEANT:
        return _MEANT[name]
    name = name.removesuffix(".default")
    if name in table.overloads():
        return name
    if name in _overloads_by_name():
        return min(_overloads_by_name()[name], key=_oddness)

    siblings = _overloads_by_name().get(name.partition(".")[0])
    nearest = siblings or difflib.get_close_matches(name.lower(), _overloads_by_name(), n=5)
    advice = f"the nearest are {', '.join(nearest)}" if nearest else "give a name such as mm or max.dim"
    raise ValueError(f"unknown operator {operator!r}; {advice}")


def _oddness(overload: str) -> tuple[bool, bool, int, int]:
    """Orders a name's overloads. The best makes its own result, has an answer, and is a usual one."""
    suffix = overload.partition(".")[2]
    row = table.row_of(overload)
    has_no_answer = row is None or (row.route == "composite" and not row.through)
    place = _USUAL_OVERLOADS.index(suffix) if suffix in _USUAL_OVERLOADS else len(_USUAL_OVERLOADS)
    return suffix.endswith(("out", "grad_input")), has_no_answer, place, len(suffix)
