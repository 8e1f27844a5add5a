"""A model's numbers, in the order in which the constructors in cpp/ read them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.classify.network import Curve, Flag, Missing, Network
from reweightkit.decorrelate.quantile_map import QuantileMap
from reweightkit.errors import InputError
from reweightkit.models.base import Model
from reweightkit.models.domain import Domain
from reweightkit.models.reweighter import Correction, Fold, ReweighterModel
from reweightkit.models.score import ScoreFold, ScoreModel
from reweightkit.models.splot import SplotModel
from reweightkit.record import Predictor
from reweightkit.reweight.auto.predictor import SHAPES, Steps
from reweightkit.reweight.grid import Grid
from reweightkit.splot.density import Factor, Mixture
from reweightkit.splot.sidebands import SidebandWeights
from reweightkit.splot.weights import FitWeights
from reweightkit.trees.binning import LARGEST
from reweightkit.trees.forest import LEAF, Forest

# A number, a tuple of fields, or a list or array, which is written with its length in front.
Data = Any
_PER_LINE = 64


class Tables:
    """Also notes which support files, predictors and shapes the numbers call for."""

    def __init__(self, model: Model) -> None:
        self.predictors: dict[str, str] = {}  # the C++ class of each kind
        self.shapes: list[str] = []
        self.numbers = np.concatenate(list(_flat(self._model(model))), dtype=np.float64)

    def lines(self) -> Iterator[str]:
        """String literals for `Table`."""
        for start in range(0, len(self.numbers), _PER_LINE):
            digits = self.numbers[start : start + _PER_LINE].astype(">f8").tobytes().hex(" ", 8)
            yield '"' + re.sub(r"(?<=\w)0+ ", " ", digits + " ") + '"'

    def _model(self, model: Model) -> Data:
        match model:
            case ReweighterModel():
                return model.category_values, list(map(self._correction, model.parts))
            case ScoreModel():
                return _domain(model.domain), list(map(self._score, model.folds))
            case SplotModel() if len({part.kind for part in model.parts}) == 1:
                return model.category_values, list(map(self._weights, model.parts))
        raise InputError(f"this model of the kind '{model.kind}' cannot be exported")

    def _correction(self, part: Correction) -> Data:
        folds = list(map(self._fold, part.folds))
        return _domain(part.domain), part.mean, part.replica_scales, part.replica_lean, folds

    def _fold(self, fold: Fold) -> Data:
        replicas = np.empty(0) if fold.replicas is None else fold.replicas
        return self._predictor(fold.predictor), fold.offset, fold.cap, replicas

    def _score(self, fold: ScoreFold) -> Data:
        predictor = self._predictor(fold.predictor) if fold.predictor else 0
        quantiles = [_quantiles(fold.quantiles)] if fold.quantiles else []
        ties = [(fold.ties.points, fold.ties.shares)] if fold.ties else []
        return predictor, fold.inputs, ties, quantiles

    def _predictor(self, predictor: Predictor) -> Data:
        match predictor:
            case Forest():
                structure = _forest(predictor)
            case Grid():
                structure = predictor.edges, predictor.missing
            case Network():
                layers = [(layer.weights, layer.bias) for layer in predictor.layers]
                structure = list(map(_input, predictor.inputs)), layers
            case Steps():
                structure = _steps(predictor)
            case _:
                raise InputError(f"a {type(predictor).__name__} cannot be exported")
        self.predictors[predictor.kind] = type(predictor).__name__
        return 1 + list(self.predictors).index(predictor.kind), predictor.coefficients(), structure

    def _weights(self, part: FitWeights | SidebandWeights) -> Data:
        if isinstance(part, SidebandWeights):
            return np.array(part.support), part.scale, part.replicas if part.replica_count else []
        terms = [(term.species, term.powers) for term in part.terms]
        nominal = part.mixture.ranges, self._mixture(part.mixture), terms, part.matrix
        if not (replicas := part.replicas):
            return nominal, [], []
        changes = list(zip(replicas.amplitudes, replicas.matrices, strict=True))
        return nominal, list(map(self._mixture, replicas.mixtures)), changes

    def _mixture(self, mixture: Mixture) -> Data:
        return [(s.events, list(map(self._factor, s.factors))) for s in mixture.species.values()]

    def _factor(self, factor: Factor) -> Data:
        self.shapes = list(dict.fromkeys([*self.shapes, *(c.shape for c in factor.curves)]))
        return [
            (self.shapes.index(c.shape), np.array(c.parameters), c.fraction / c.integral)
            for c in factor.curves
        ]


def _flat(data: Data) -> Iterator[Floats]:
    if isinstance(data, list | np.ndarray):
        yield np.array([len(data)])
    if isinstance(data, np.ndarray) and data.ndim == 1:
        yield data.view(np.float64) if data.dtype.names else data
    elif isinstance(data, list | tuple | np.ndarray):
        for item in data:
            yield from _flat(item)
    else:
        yield np.array([data], np.float64)


def _unbounded(values: Floats, sign: int) -> Floats:
    """In a model file, the largest double stands for infinity."""
    return np.where(values == sign * LARGEST, sign * np.inf, values)


def _domain(domain: Domain) -> Data:
    return _unbounded(domain.low, -1), _unbounded(domain.high, 1), domain.missing


def _quantiles(table: QuantileMap) -> Data:
    return table.knots, table.levels, table.thresholds, table.tails


def _forest(forest: Forest) -> Data:
    is_leaf = forest.feature == LEAF
    following = np.where(is_leaf, np.cumsum(is_leaf) - 1, forest.left())
    columns = _unbounded(forest.threshold, -1), forest.feature, following, forest.missing_left
    return forest.roots, np.column_stack(columns).ravel().view("f8,f8,f8,f8")


def _input(entry: Curve | Flag | Missing) -> Data:
    if isinstance(entry, Curve):
        return 0, entry.feature, entry.knots, entry.values
    if isinstance(entry, Flag):
        low = -np.inf if entry.low is None else entry.low
        return 1, entry.feature, [low, np.nan if entry.high is None else entry.high], []
    return 2, entry.feature, [], []


def _steps(steps: Steps) -> Data:
    return (
        [(c.feature, c.missing, c.knots, c.values, c.gradients()) for c in steps.coordinates],
        [(SHAPES.index(unit.shape), [(c, 0) for c, _ in unit.slopes]) for unit in steps.units],
        [term.factors for term in steps.terms],
    )
