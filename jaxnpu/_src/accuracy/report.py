"""The result of a comparison."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

DiagnosisKind = Literal[
    "layout",
    "pitch",
    "type",
    "byte_order",
    "shift",
    "order",
    "repeat",
    "unwritten",
    "scale",
    "offset",
    "saturation",
    "precision",
    "rounding",
    "region",
    "shape",
]


class Diagnosis(NamedTuple):
    """Why two tensors differ. Programs act on `kind`, and people read `text`."""

    kind: DiagnosisKind
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `compare` found. It is true if the comparison passed. The figures are None if the shapes differ.

    Attributes:
      passed: whether the criterion is met.
      criterion: its name.
      shape: the expected side's.
      diagnosis: a cause that makes the data agree, or where the mismatches gather, or None.
      mismatches: how many elements are past the criterion's limit for one element. A pass may have some.
      nonfinite_mismatches: how many of those have a NaN or an infinity that the other side lacks.
      max_abs_error, max_rel_error, mean_rel_error, cosine: over the pairs of finite values. If there is
        none and the sides differ, the errors are NaN and the cosine is None.
      worst_index: the mismatch with the largest absolute error.
      mismatch_mask: true at each mismatch.
      c0: the tile width that the diagnosis and `plot.errors` use.
      diagnosis_kind: the diagnosis in a word, such as "layout", "scale" or "region", or None.
      warning: set on a pass if most values are so small that zeros would match them too.
      left_out: how many pairs have a NaN or an infinity, matched or not, and so count in no figure of error.
    """

    passed: bool
    criterion: str
    shape: tuple[int, ...]
    diagnosis: str | None = None
    mismatches: int | None = None
    nonfinite_mismatches: int | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    mean_rel_error: float | None = None
    cosine: float | None = None
    worst_index: tuple[int, ...] | None = None
    mismatch_mask: np.ndarray | None = field(default=None, repr=False)
    c0: int = field(default=16, repr=False)
    diagnosis_kind: DiagnosisKind | None = None
    warning: str | None = None
    left_out: int | None = None

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        """Gives the text that is printed, so that a notebook or a prompt shows the same."""
        verdict = "PASSED" if self.passed else "FAILED"
        lines = [f"{verdict} by the criterion {self.criterion}"]
        if self.mismatches is not None:
            lines.append(self._mismatches_line())
            lines.append(self._errors_line())
        if self.warning:
            lines.append(f"warning: {self.warning}")
        if not self.passed:
            diagnosis = self.diagnosis or "no tried cause fits, and the mismatches do not gather"
            lines.append(f"diagnosis: {diagnosis}")
        return "\n".join(lines)

    def _mismatches_line(self) -> str:
        line = f"mismatches: {self.mismatches} of {math.prod(self.shape)}"
        if self.mismatches:
            line += f", the worst at {self.worst_index}"
        if self.nonfinite_mismatches:
            line += f"; {self.nonfinite_mismatches} with NaN or infinity"
        return line

    def _errors_line(self) -> str:
        if self.left_out == math.prod(self.shape):
            return "errors: not measured, since there is no pair of finite values"
        cosine = "undefined" if self.cosine is None else f"{self.cosine:.6f}"
        line = (
            f"errors: max absolute {self.max_abs_error:.3g}, max relative {self.max_rel_error:.3g}, "
            f"mean relative {self.mean_rel_error:.3g}; cosine {cosine}"
        )
        if self.left_out:
            line += f"; these leave out {self.left_out} with NaN or infinity"
        return line
