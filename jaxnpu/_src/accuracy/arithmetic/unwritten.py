"""The explanation that the kernel never wrote its output, which still holds what it was filled with.

>>> npu.compare(np.zeros(8), np.linspace(1, 2, 8)).diagnosis
'this is all 0 where the expected values vary, as if it was never written'
"""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.arithmetic.fault import Fault, is_likely, spell
from jaxnpu._src.accuracy.arithmetic.scope import Scope, distance
from jaxnpu._src.accuracy.errors import blocks, widened
from jaxnpu._src.accuracy.report import Diagnosis


def fills(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the one value that the whole scope holds. Nothing was computed, so no rounding is forgiven."""
    fill = scope.probes.actual[:1]
    if distance(scope.probes.actual, fill).any():
        return
    # Against a constant golden, a fill cannot be told from a wrong sum or factor.
    golden = np.append(scope.probes.expected, scope.witnesses.expected)
    if not distance(golden, golden[:1]).any():
        return
    value = "NaN" if np.isnan(fill[0]) else spell(fill[0])
    text = f"{scope.name} is all {value} where the expected values vary, as if it was never written"
    fault = Fault(
        Diagnosis("unwritten", text),
        change=lambda golden, at: np.broadcast_to(fill, golden.shape),
        fitted=1,
        uses_golden=False,
    )
    parts = (widened(scope.actual[block]) for block in blocks(scope.actual.shape))
    if is_likely(scope, fault) and not any(distance(part, fill).any() for part in parts):
        yield fault.diagnosis
