"""What a reweighting method provides. Folds, categories and normalisation are not its job."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from reweightkit.arrays import Bytes, Floats, Ints, Keys
from reweightkit.record import LinearPredictor, Record
from reweightkit.stats.keys import salted, uniform
from reweightkit.stats.resampling import Resampling
from reweightkit.trees.balance import evened
from reweightkit.trees.binning import Binned, Binning


@dataclass(frozen=True)
class Pair:
    """The two training samples. Each has a positive total weight, on a scale of its own."""

    binning: Binning
    original: Binned
    target: Binned
    design_effects: tuple[Floats | None, Floats | None] = (None, None)
    """In a sample with several rows for an event, how they raise the variance of each feature."""

    identity: tuple[Keys, ...] = ()
    """Of each side's rows, rising; by default, every row is an event of its own.

    So the rows of an event are neighbours, and the first rows are a fair part of a sample.
    """

    def __post_init__(self) -> None:
        if not self.identity:
            rows = (np.arange(len(side), dtype=np.uint64) for side in (self.original, self.target))
            own = tuple(np.sort(salted(numbers, side)) for side, numbers in enumerate(rows))
            object.__setattr__(self, "identity", own)

    @cached_property
    def events(self) -> tuple[Ints, Ints] | None:
        """The number of each row's event, common to both sides; None if no two rows share one."""
        both = np.concatenate(self.identity)
        both.sort(kind="stable")  # merges the two rising runs
        is_new = np.append(True, both[1:] != both[:-1])
        if is_new.all():
            return None
        distinct = both[is_new]
        return distinct.searchsorted(self.identity[0]), distinct.searchsorted(self.identity[1])

    def deal(self, groups: int, seed: int) -> list[Bytes]:
        """For each side's rows, a random one of at most 256 groups. An event's rows share it."""
        return [(uniform(keys, seed, 3) * groups).astype(np.uint8) for keys in self.identity]

    def evened(self) -> "Pair":
        """With weights that no longer follow the features, and the same ratio."""
        even = evened(self.original, self.target)
        return replace(self, original=even[0], target=even[1]) if even else self


@dataclass(frozen=True)
class Fit:
    predictor: LinearPredictor
    """ln(target density / original density), up to a constant."""

    drivers: dict[tuple[int, ...], float] = field(default_factory=dict)
    """How much of the correction each feature, or set of features, explains; on any scale."""


class Method(Record):
    """A method's settings, as the job gives them. Subclasses add `name: Literal[...]`."""

    piles_up_at_edges: ClassVar[bool] = False
    """Whether it is also given the target's events beyond the original's range."""

    selects_terms: ClassVar[bool] = False
    """Whether other samples would lead to another structure, in a way that `refit` cannot show.

    Replicas then take that part of the uncertainty from the differences between the folds.
    """

    def binning(self, original: Floats, target: Floats) -> Binning:
        """Choose the edges from a hash-selected part of each sample, (features, events)."""
        return Binning.from_sample(np.hstack([original, target]))

    def bytes_a_row(self, features: int) -> int:
        """The memory that a fit takes for each row, beside the `Pair`. It bounds the rows."""
        return 24

    @abstractmethod
    def fit(self, pair: Pair, seed: int) -> Fit:
        """Learn the ratio, to the same bits at any number of threads."""

    @abstractmethod
    def refit(self, predictor: LinearPredictor, pair: Pair, resampling: Resampling) -> Floats:
        """The predictor's coefficients in each replica of the pair: (replicas, coefficients).

        Like the fit, each row is the log ratio only up to a constant.
        """
