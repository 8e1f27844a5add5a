"""What a reweighting method provides. Folds, categories and normalisation are not its job."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.record import LinearPredictor, Record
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

    lots: tuple[Bytes | None, Bytes | None] = (None, None)
    """In such a sample, a random byte that the rows of an event share."""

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

    @abstractmethod
    def fit(self, pair: Pair, seed: int) -> Fit:
        """Learn the ratio, to the same bits at any number of threads."""

    @abstractmethod
    def refit(
        self, predictor: LinearPredictor, pair: Pair, counts: Iterable[tuple[Bytes, Bytes]]
    ) -> Floats:
        """Return a row of coefficients for each bootstrap replica, at a fifth of a fit or less.

        `counts` says how often each original and target event occurs in a replica. With each row,
        the replica's original has the mean correction that `predictor` gives to the whole.
        """
