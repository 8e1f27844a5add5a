"""The value of each kind of model in one category, as a node for correctionlib."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.export.correctionlib.algebra import Feature, Value, formula, total, value_of
from reweightkit.export.correctionlib.nodes import Encoder, Node
from reweightkit.export.correctionlib.predictors import prediction
from reweightkit.models.domain import Domain
from reweightkit.models.reweighter import Correction, Fold
from reweightkit.reweight.grid import Grid


def _reweighter(part: Correction, encoder: Encoder) -> Node:
    grids = [fold.predictor for fold in part.folds if isinstance(fold.predictor, Grid)]
    if len(grids) < len(part.folds):
        encoder.foresee(sum(len(fold.predictor.coefficients()) for fold in part.folds))
        return encoder.function(weight(part, with_replicas=encoder.replicas > 0))

    def values(x: Floats) -> Floats:
        return np.atleast_2d(part.evaluate(x, None).values[encoder.replicas > 0].T)

    edges = [
        np.unique(np.concatenate(axis)) for axis in zip(*(g.edges for g in grids), strict=True)
    ]
    return encoder.table(edges, part.domain.missing, values)


def weight(part: Correction, *, with_replicas: bool) -> Value:
    """The average of the folds' capped weights, as in `Correction.evaluate`."""
    weights = [
        formula("min({1},exp({0}))", log_ratio(fold, with_replicas=with_replicas), fold.cap)
        for fold in part.folds
    ]
    if with_replicas and part.replica_lean:
        weights = [weight * part.replica_shares(k) for k, weight in enumerate(weights)]
    average = unless_missing(total(weights) * (1 / len(weights)), part.domain, part.mean)
    return average * part.replica_scales if with_replicas else average


def log_ratio(fold: Fold, *, with_replicas: bool) -> Value:
    """The logarithm of a fold's weight, before the cap."""
    own = fold.predictor.coefficients()[None]
    coefficients = fold.replicas if with_replicas and fold.replicas is not None else own
    return prediction(fold.predictor, coefficients) + fold.offset


def unless_missing(value: Value, domain: Domain, otherwise: float) -> Value:
    """A finite value, or `otherwise` where a feature is missing that never was in training."""
    required = [j for j, may_miss in enumerate(domain.missing) if not may_miss]
    missing = total(value_of(Feature(j, is_missing=True)) for j in required)
    return formula("({1}<0.5)*{0}+({1}>0.5)*{2}", value, missing, otherwise) if required else value


# Each takes one of the model's `parts`.
MODELS: dict[str, Callable[[Any, Encoder], Node]] = {"reweighter": _reweighter}
