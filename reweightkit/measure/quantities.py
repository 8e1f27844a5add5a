"""What can be measured. Each quantity is a function of a few sums of weights over a sample."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, model_validator

from reweightkit.arrays import Floats, Ints, Mask
from reweightkit.errors import InputError, JobError
from reweightkit.expr import Formula
from reweightkit.record import Record

MAX_BINS = 500
NOWHERE = -1

Values = Callable[[str], Floats]
"""An expression's value in each row, NaN where it is missing."""


class Addend(NamedTuple):
    """Each row adds its weight times `factor` to the sum `place`, unless that is NOWHERE."""

    place: Ints
    factor: Floats | float = 1.0


def is_true(values: Floats) -> Mask:
    """As in a cut, a missing value fails."""
    return np.asarray(np.abs(values) > 0)


class Measured(Record):
    """A quantity that is summed over the rows of one sample."""

    of: str | None = Field(None, description="The sample; optional where the job has only one.")
    cut: Formula | None = Field(None, description="Which of the sample's rows count here.")

    counts_events: ClassVar[bool] = False
    """Whether a sum without events is uncertain by about one event, as a count of zero is."""

    @property
    @abstractmethod
    def expression(self) -> str:
        """The condition that it counts, or the variable that it averages or bins."""

    @property
    @abstractmethod
    def n_sums(self) -> int:
        """How many sums of weights its value follows from."""

    @abstractmethod
    def _terms(self, x: Floats) -> list[Addend]: ...

    @abstractmethod
    def value(self, sums: Floats) -> Floats:
        """From (n_sums, ...) sums to (bins, ...) values; a number is one bin."""

    def expressions(self) -> list[str]:
        """All that must be evaluated on the rows: its own expression, and any cut."""
        return [self.expression, *filter(None, [self.cut])]

    def check(self, values: Values, rows: Mask) -> None:
        """Refuse values in these `rows` that would make the result mean something else."""
        for text in filter(None, [self.cut, self.expression if self.counts_events else None]):
            x = values(text)
            if (fraction := (np.abs(x - np.rint(x)) > 0) & rows).any():
                raise JobError(
                    f"'{text}' is to be a condition, but it has the value {x[fraction][0]:g}; "
                    "compare it with a number, or make it a factor of the sample's `weight`",
                    text=text,
                )

    def lacks_value(self, values: Values) -> Mask | bool:
        """Which rows are left out for want of a value. A condition without one just fails."""
        if self.counts_events:
            return False
        missing = np.isnan(values(self.expression))
        return missing & is_true(values(self.cut)) if self.cut else missing

    def terms(self, values: Values) -> list[Addend]:
        """What each row adds to the quantity's sums, which are numbered from 0."""
        terms = self._terms(values(self.expression))
        if self.cut is None:
            return terms
        passed = is_true(values(self.cut))
        return [Addend(np.where(passed, place, NOWHERE), factor) for place, factor in terms]


class Yield(Measured):
    """The sum of the weights of the rows that pass."""

    condition: Formula = Field(alias="yield", description="Which rows to count; `1` for all.")
    counts_events: ClassVar[bool] = True

    @property
    def expression(self) -> str:
        return self.condition

    @property
    def n_sums(self) -> int:
        return 1

    def _terms(self, x: Floats) -> list[Addend]:
        return [Addend(np.where(is_true(x), 0, NOWHERE))]

    def value(self, sums: Floats) -> Floats:
        return sums


class Efficiency(Measured):
    """The share of the weight that passes."""

    efficiency: Formula = Field(description="The condition to pass.")
    counts_events: ClassVar[bool] = True

    @property
    def expression(self) -> str:
        return self.efficiency

    @property
    def n_sums(self) -> int:
        return 2

    def _terms(self, x: Floats) -> list[Addend]:
        return [Addend(is_true(x).astype(np.int64))]

    def value(self, sums: Floats) -> Floats:
        failed, passed = sums
        return np.asarray(passed / (passed + failed))[None]


class Mean(Measured):
    """The weighted mean over the rows that have a value."""

    mean: Formula = Field(description="What to average.")

    @property
    def expression(self) -> str:
        return self.mean

    @property
    def n_sums(self) -> int:
        return 2

    def check(self, values: Values, rows: Mask) -> None:
        super().check(values, rows)
        rows = rows & is_true(values(self.cut)) if self.cut else rows
        if (np.isinf(values(self.mean)) & rows).any():
            raise InputError(f"'{self.mean}' is infinite in some rows; cut them away for a mean")

    def _terms(self, x: Floats) -> list[Addend]:
        known = ~np.isnan(x)
        return [Addend(np.where(known, 0, NOWHERE)), Addend(np.where(known, 1, NOWHERE), x)]

    def value(self, sums: Floats) -> Floats:
        weight, weighted = sums
        return np.asarray(weighted / weight)[None]


class Histogram(Measured):
    """The sum of the weights in each bin. A bin holds its lower edge, as in ROOT."""

    histogram: Formula = Field(description="What stands on the axis.")
    edges: list[float] = Field(min_length=2, max_length=MAX_BINS + 1, description="The bin edges.")
    overflow: bool = Field(
        False, description="Count the rows beyond the edges in the first and the last bin."
    )

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if (np.diff(self.edges) <= 0).any():
            raise JobError("the edges must rise", key="edges")
        return self

    @property
    def expression(self) -> str:
        return self.histogram

    @property
    def n_sums(self) -> int:
        return len(self.edges) - 1

    def _terms(self, x: Floats) -> list[Addend]:
        index = np.searchsorted(self.edges[1:-1], x, side="right")
        inside = ~np.isnan(x) if self.overflow else (x >= self.edges[0]) & (x < self.edges[-1])
        return [Addend(np.where(inside, index, NOWHERE))]

    def value(self, sums: Floats) -> Floats:
        return sums


_KINDS = ("yield", "efficiency", "mean", "histogram")


def _kind_of(data: Any) -> str | None:
    if isinstance(data, Measured):
        return type(data).__name__
    if not isinstance(data, dict):
        return "Formula"
    return next((kind.title() for kind in _KINDS if kind in data), None)


Quantity = Annotated[
    Annotated[Yield, Tag("Yield")]
    | Annotated[Efficiency, Tag("Efficiency")]
    | Annotated[Mean, Tag("Mean")]
    | Annotated[Histogram, Tag("Histogram")]
    | Annotated[Formula, Tag("Formula")],
    Discriminator(
        _kind_of,
        custom_error_type="quantity",
        custom_error_message=f"should be a formula, or have one of the keys {', '.join(_KINDS)}",
    ),
]
