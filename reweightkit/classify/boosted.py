"""Gradient-boosted trees for any loss, and a classifier of two samples built on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from reweightkit.arrays import Floats
from reweightkit.record import Record
from reweightkit.trees.binning import Binned, Binning
from reweightkit.trees.forest import MAX_DEPTH, Forest
from reweightkit.trees.grower import Grower, Limits, Pull
from reweightkit.trees.kernels import CURVATURE, GRADIENT, add_leaves
from reweightkit.trees.losses import Logistic, Loss
from reweightkit.trees.tree import Tree, to_forest

_LONGEST_STEP = 2.0  # before the learning rate: where the curvature fades, Newton overshoots
_LEAST_GAIN = 2e-5  # of the held-out loss: millions of events would bear out gains of no use


class Boosting(Record):
    """How trees are grown and when to stop."""

    n_estimators: int = Field(500, ge=1, le=100_000, description="The most trees to grow.")
    learning_rate: float = Field(0.15, gt=0, le=1, description="The share of each step taken.")
    max_depth: int = Field(3, ge=1, le=MAX_DEPTH, description="The depth of a tree.")
    min_samples_leaf: float = Field(
        100, ge=1, description="The fewest effective entries in a leaf, of all samples together."
    )
    l2_regularization: float = Field(
        5, ge=0, description="Added to a leaf's curvature, in units of the mean absolute weight."
    )
    subsample: float = Field(
        1, ge=0.001, le=1, description="The share of the events from which each tree is grown."
    )
    patience: int = Field(
        20,
        ge=1,
        le=100_000,
        description="Stop when this many trees gain next to nothing on held-out events.",
    )


@dataclass(frozen=True)
class Boosted:
    forest: Forest
    gains: Floats  # how much each feature lowered the training loss, on an arbitrary scale
    held_out_scores: list[Floats]  # the forest's score for the events of each held-out loss


def boost(
    binning: Binning,
    losses: Sequence[Loss],
    settings: Boosting,
    *,
    held_out: Sequence[Loss] = (),
    offset: float = 0.0,
    floors: Sequence[float] | None = None,
    seed: int = 0,
) -> Boosted:
    """Minimise the sum of `losses`, each on a sample of its own, by damped Newton steps.

    Scores start at `offset`. With `held_out` losses, the forest is cut back to where their sum
    was least, which may be before the first tree. `floors` are the fewest effective entries that
    each sample must have in every leaf. The result is the same at any number of threads.
    """
    weights = [np.ascontiguousarray(loss.events.weight, np.float64) for loss in losses]
    scale = sum(map(len, weights)) / sum(float(np.abs(weight).sum()) for weight in weights)
    limits = Limits(
        settings.max_depth,
        settings.min_samples_leaf,
        floors or [0.0] * len(losses),
        settings.l2_regularization,
        settings.subsample,
    )
    grower = Grower(binning, [loss.events.codes for loss in losses], limits, seed)
    scores = [np.full(len(weight), float(offset)) for weight in weights]
    judge = _Judge(held_out, offset)
    trees, values, gains = [], [], [grower.gains.copy()]

    for _ in range(settings.n_estimators):
        tree, sums = grower.grow(
            [
                Pull(*loss.derivatives(score), weight, scale)
                for loss, score, weight in zip(losses, scores, weights, strict=True)
            ]
        )
        value = settings.learning_rate * _newton_steps(sums, limits.damping)
        for sample, score in enumerate(scores):
            grower.update(add_leaves, score, sample, value)
        trees.append(tree)
        values.append(value)
        gains.append(grower.gains.copy())
        judge.add(tree, value)
        if judge.idle >= settings.patience:
            break

    kept = judge.best_count
    forest = to_forest(binning, trees[:kept], values[:kept], offset)
    held_out_scores = [binning.evaluate(forest.predict, loss.events.codes) for loss in held_out]
    return Boosted(forest, gains[kept], held_out_scores)


def classify(
    binning: Binning,
    negative: Binned,
    positive: Binned,
    settings: Boosting,
    *,
    held_out: tuple[Binned, Binned] | None = None,
    floors: tuple[float, float] = (0.0, 0.0),
    seed: int = 0,
) -> Boosted:
    """Learn ln(density of `positive` / density of `negative`); weights may be signed in both.

    Each sample needs a positive total weight, on any scale. `held_out` is (negative, positive).
    """
    return boost(
        binning,
        balanced(negative, positive),
        settings,
        held_out=balanced(*held_out) if held_out else (),
        floors=floors,
        seed=seed,
    )


def balanced(negative: Binned, positive: Binned) -> list[Loss]:
    """The logistic losses of two samples, with the second scaled to the first's total weight."""
    scale = float(negative.weight.sum() / positive.weight.sum())
    return [Logistic(negative, False), Logistic(positive, True, scale)]


def _newton_steps(sums: Floats, damping: float) -> Floats:
    total = sums.sum(axis=1)
    steps = -total[:, GRADIENT] / (total[:, CURVATURE] + damping + 1e-9)
    return np.asarray(np.clip(steps, -_LONGEST_STEP, _LONGEST_STEP))


class _Judge:
    """Follows the held-out loss, and knows after how many trees it was least."""

    def __init__(self, losses: Sequence[Loss], offset: float) -> None:
        self._losses = losses
        self._codes = [np.ascontiguousarray(loss.events.codes) for loss in losses]
        self._scores = [np.full(len(loss.events), float(offset)) for loss in losses]
        self._count = self.best_count = self.idle = 0
        self._best = self._mark = self._total()

    def add(self, tree: Tree, value: Floats) -> None:
        for score, codes in zip(self._scores, self._codes, strict=True):
            tree.update(add_leaves, score, codes, value)
        self._count += 1
        total = self._total()
        if total < self._best or not self._losses:
            self._best, self.best_count = total, self._count
        self.idle += 1
        if total < self._mark - _LEAST_GAIN * abs(self._mark) or not self._losses:
            self._mark, self.idle = total, 0

    def _total(self) -> float:
        pairs = zip(self._losses, self._scores, strict=True)
        return sum(loss.value(score) for loss, score in pairs)
