"""Cross-fitting: a forest for each fold, grown on the others and stopped on that one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from reweightkit import progress
from reweightkit.arrays import Bytes, Floats, Ints
from reweightkit.classify.boosted import Boosting, boost
from reweightkit.classify.classes import Classes
from reweightkit.errors import InputError
from reweightkit.stats.weighted import effective_size
from reweightkit.threads import parallel_map
from reweightkit.trees.binning import Binning
from reweightkit.trees.class_losses import Bounded, CrossEntropy
from reweightkit.trees.forest import Forest
from reweightkit.trees.losses import Loss

# Below this many feature values, folds are fitted side by side; above, their copies cost too much.
_SIDE_BY_SIDE = 30_000_000


class Trees(Boosting):
    """Boosting that begins with single cuts.

    Those learn what each feature says by itself for the least noise. Deeper trees follow, and
    stay only as far as held-out events bear them out.
    """

    min_samples_leaf: float = Field(
        100,
        ge=1,
        description="The fewest effective entries in a leaf; if not given, at most a tenth of all.",
    )
    stumps_first: bool = Field(True, description="Boost single cuts before the deeper trees.")

    def suited_to(self, weight: Floats) -> Self:
        """The default leaf would leave a few hundred events without a single split."""
        if "min_samples_leaf" in self.model_fields_set:
            return self
        leaf = min(self.min_samples_leaf, max(effective_size(weight) / 10, 1))
        return self.model_copy(update={"min_samples_leaf": leaf})

    def stages(self) -> list[Boosting]:
        stumps = {
            "max_depth": 1,
            "learning_rate": min(2 * self.learning_rate, 1),
            "patience": (self.patience + 1) // 2,
        }
        return [self.model_copy(update=stumps), self] if self.stumps_first else [self]


Objective = Callable[[Ints, Ints], tuple[Loss, Loss | None]]
"""From the rows to train on and those held out: the loss to minimise, and the one to stop on."""


@dataclass(frozen=True)
class CrossFit:
    forests: list[Forest]
    score: Floats  # of each event, by the forest that never saw it
    gains: Floats  # of each feature, over all folds


def bounded(events: Classes) -> Loss:
    return Bounded(events.binned, events.signal)


def cross_entropy(events: Classes) -> Loss:
    return CrossEntropy(events.binned, events.signal)


def usual_losses(trained: Classes, held_out: Classes) -> tuple[Loss, Loss]:
    """The cross-entropy for labels, and the bounded loss for the weights of a subtraction."""
    return (cross_entropy if trained.labelled else bounded)(trained), safe_loss(held_out)


def safe_loss(events: Classes) -> Loss:
    """One that has a floor: to stop on, so that a forest which runs away is cut back."""
    has_floor = events.labelled and min(events.signal.min(), events.background.min()) >= 0
    return cross_entropy(events) if has_floor else bounded(events)


def check_folds(fold: Bytes, folds: int, weight: Floats, name: str) -> None:
    if not (np.bincount(fold, weight, folds) > 0).all():
        raise InputError(
            f"there is too little {name} for {folds} folds: its weight in one is not positive"
        )


def cross_fit(
    events: Classes,
    trees: Trees,
    seed: int,
    objective: Objective | None = None,
    offset: float | None = None,
) -> CrossFit:
    """Scores start at `offset`, or else at the log odds of the classes."""
    check_folds(events.fold, events.folds, events.signal, "signal")
    check_folds(events.fold, events.folds, events.background, "background")
    start = events.log_odds if offset is None else offset
    losses = objective or (lambda trained, held: usual_losses(events[trained], events[held]))
    score = np.empty(len(events))

    def fit(k: int) -> tuple[Forest, Floats]:
        held = np.flatnonzero(events.fold == k)
        loss, judge = losses(np.flatnonzero(events.fold != k), held)
        forest, gains = grow(events.binning, loss, judge, trees, start, seed + k)
        score[held] = events.binning.evaluate(forest.predict, events.codes.take(held, axis=1))
        advance(1)
        return forest, gains

    with progress.task("fitting", events.folds) as advance:
        folds = range(events.folds)
        small = events.codes.size < _SIDE_BY_SIDE
        forests, gains = zip(*(parallel_map if small else map)(fit, folds), strict=True)
    return CrossFit(list(forests), score, np.sum(gains, axis=0))


def grow(
    binning: Binning,
    loss: Loss,
    judge: Loss | None,
    trees: Trees,
    offset: float,
    seed: int,
) -> tuple[Forest, Floats]:
    """The forest and its features' gains: each stage is boosted on top of those before it."""
    first, *later = trees.suited_to(loss.events.weight).stages()
    losses = [loss, judge] if judge else [loss]
    grown = boost(binning, losses[:1], first, held_out=losses[1:], offset=offset, seed=seed)
    forest, gains = grown.forest, grown.gains
    for stage in later:
        rest = [_OnTop(one, binning.evaluate(forest.predict, one.events.codes)) for one in losses]
        grown = boost(binning, rest[:1], stage, held_out=rest[1:], seed=seed)
        forest, gains = joined(forest, grown.forest), gains + grown.gains
    return forest, gains


class _OnTop(Loss):
    def __init__(self, loss: Loss, base: Floats) -> None:
        super().__init__(loss.events)
        self._loss, self._base = loss, base

    def value(self, score: Floats) -> float:
        return self._loss.value(self._base + score)

    def derivatives(self, score: Floats) -> tuple[Floats, Floats]:
        return self._loss.derivatives(self._base + score)


def joined(a: Forest, b: Forest) -> Forest:
    """The forest that predicts their sum."""
    return Forest(
        n_features=a.n_features,
        offset=a.offset + b.offset,
        roots=np.append(a.roots, b.roots + len(a.feature)),
        feature=np.append(a.feature, b.feature),
        threshold=np.append(a.threshold, b.threshold),
        missing_left=np.append(a.missing_left, b.missing_left),
        value=np.append(a.value, b.value),
    )
