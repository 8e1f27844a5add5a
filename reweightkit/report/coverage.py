"""The parts of a target that no weight can reach, as reports name them."""

import math
from collections.abc import Sequence

from reweightkit.compare.coverage import Cancellation, Gap
from reweightkit.compare.region import as_cut
from reweightkit.expr import bracketed
from reweightkit.report.base import Figures


class Uncovered(Figures):
    """A range of the target without original events. Its ends are null for missing values."""

    feature: str
    low: float
    high: float
    share: float

    @classmethod
    def of(cls, gap: Gap, names: Sequence[str]) -> "Uncovered":
        return cls(feature=names[gap.feature], low=gap.low, high=gap.high, share=gap.share)

    def describe(self) -> str:
        if math.isnan(self.low):
            return f"{self.feature} is missing"
        if self.low == self.high:
            return f"{self.feature} = {self.low:.6g}"
        return f"{self.feature} is from {self.low:.6g} to {self.high:.6g}"


class Cancelled(Figures):
    """A region of the target in which the original's negative weights undo its positive ones."""

    cut: str
    target_share: float
    original_share: float
    original_error: float

    @classmethod
    def of(cls, found: Cancellation | None, names: Sequence[str]) -> "Cancelled | None":
        if found is None:
            return None
        ratio = " / ".join(bracketed(names[feature]) for feature in found.ratio)
        return cls(
            cut=as_cut(found.conditions, [*names, ratio]),
            target_share=found.target_share,
            original_share=found.original_share,
            original_error=found.original_error,
        )

    def describe(self) -> str:
        return (
            f"{self.target_share:.2%} of the target lies where {self.cut}. The original's weights "
            f"cancel there, to {self.original_share:.2%} ± {self.original_error:.2%} of its "
            "total, so no weight can mend it: cut the region away, or drop a feature that marks it."
        )
