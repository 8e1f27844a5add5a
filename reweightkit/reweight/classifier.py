"""Weights as the odds p / (1 - p) of a calibrated classifier (Martschei et al., section 2).

Every learner predicts the log odds, at equal total weights of the two samples.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from reweightkit.arrays import Bytes, Floats, Mask
from reweightkit.classify.boosted import Boosted, Boosting, classify
from reweightkit.classify.inputs import Inputs
from reweightkit.classify.logistic import Basis, LogisticProblem, calibrate
from reweightkit.classify.mlp import Perceptron, train_mlp
from reweightkit.classify.network import Layer, Network
from reweightkit.errors import InputError
from reweightkit.record import ByName, LinearPredictor, Record
from reweightkit.reweight.leaves import ORIGINAL_SHARE, by_feature, refit_leaves
from reweightkit.reweight.method import Fit, Method, Pair
from reweightkit.trees.binning import Binned
from reweightkit.trees.forest import Forest

Counts = Iterable[tuple[Bytes, Bytes]]
Samples = tuple[Binned, Binned]

_REHEARSALS = 3
_PLENTY, _PARTS_OF_PLENTY = 200_000, 8  # so many events can spare a part, at a third of the cost
_MLP_PARTS = 5  # one of them judges when to stop
_MOST_FOR_LAYERS = 2_000_000  # events of each sample; the output layer is fitted on all
_MOST_JUDGES = 100_000
# Gaussian priors on the output's coefficients, as 1 / variance. A trained network's coefficients
# are held tightly, or the last fit would learn the noise that early stopping kept out.
_LOOSE, _TIGHT = 1.0, 1000.0


class Trees(Boosting):
    """Our boosted trees. Held-out events set their number and their calibration."""

    name: Literal["trees"] = "trees"

    def fit(self, pair: Pair, seed: int) -> Fit:
        if min(len(pair.original), len(pair.target)) >= _PLENTY:
            held = [part == 0 for part in _parts(pair, _PARTS_OF_PLENTY, seed)]
            train, judges = _select(pair, [~rows for rows in held]), _select(pair, held)
            boosted = self._boost(pair, train, judges, seed)
            offset, slope = calibrate(boosted.held_out_scores, [side.weight for side in judges])
        else:
            count, offset, slope = self._rehearse(pair, seed)
            final = self.model_copy(update={"n_estimators": count})
            boosted = final._boost(pair, (pair.original, pair.target), None, seed)
        return Fit(boosted.forest.rescaled(slope, offset), by_feature(boosted.gains))

    def refit(self, predictor: LinearPredictor, pair: Pair, counts: Counts) -> Floats:
        return refit_leaves(cast(Forest, predictor), pair, counts, self.learning_rate)

    def _rehearse(self, pair: Pair, seed: int) -> tuple[int, float, float]:
        """The best number of trees, and the offset and slope that calibrate them."""
        parts = _parts(pair, _REHEARSALS, seed)
        scores, counts = [np.empty(len(part)) for part in parts], []
        for k in range(_REHEARSALS):
            held = [part == k for part in parts]
            train, judges = _select(pair, [~rows for rows in held]), _select(pair, held)
            boosted = self._boost(pair, train, judges, seed)
            counts.append(len(boosted.forest.roots))
            for score, rows, values in zip(scores, held, boosted.held_out_scores, strict=True):
                score[rows] = values
        return round(np.mean(counts)), *calibrate(
            scores, [pair.original.weight, pair.target.weight]
        )

    def _boost(self, pair: Pair, train: Samples, held_out: Samples | None, seed: int) -> Boosted:
        floors = (ORIGINAL_SHARE * self.min_samples_leaf, 0.0)
        return classify(pair.binning, *train, self, held_out=held_out, floors=floors, seed=seed)


class Logistic(Record):
    """Log odds that are linear in the features, with a term for each sentinel and for NaN."""

    name: Literal["logistic"] = "logistic"

    def fit(self, pair: Pair, seed: int) -> Fit:
        inputs = Inputs.suited_to(pair.binning, (pair.original, pair.target), by_rank=False)
        return _fit_output(pair, inputs, [], np.zeros(1 + len(inputs.entries)))

    def refit(self, predictor: LinearPredictor, pair: Pair, counts: Counts) -> Floats:
        return _refit_output(cast(Network, predictor), pair, counts)


class MLP(Perceptron):
    """scikit-learn's neural network. Its output layer is then fitted exactly, to calibrate it."""

    name: Literal["mlp"] = "mlp"

    def fit(self, pair: Pair, seed: int) -> Fit:
        inputs = Inputs.suited_to(pair.binning, (pair.original, pair.target), by_rank=True)
        if not inputs.entries:  # every feature is constant
            return Logistic().fit(pair, seed)
        parts = _parts(pair, _MLP_PARTS, seed)
        train = _select(pair, [_thinned(part != 0, _MOST_FOR_LAYERS, seed + 1) for part in parts])
        judges = _select(pair, [_thinned(part == 0, _MOST_JUDGES, seed + 1) for part in parts])
        layers, output = train_mlp(inputs, train, judges, self, seed)
        return _fit_output(pair, inputs, layers, np.insert(output, 1, [0.0] * len(inputs.entries)))

    def refit(self, predictor: LinearPredictor, pair: Pair, counts: Counts) -> Floats:
        return _refit_output(cast(Network, predictor), pair, counts)


class Classifier(Method):
    """The odds of a calibrated classifier that tells the target from the original."""

    name: Literal["classifier"] = "classifier"
    learner: Annotated[Trees | MLP | Logistic, Field(discriminator="name"), ByName] = Field(
        default_factory=Trees, description="trees, mlp or logistic: by name, or with settings."
    )

    def fit(self, pair: Pair, seed: int) -> Fit:
        return self.learner.fit(pair, seed)

    def refit(self, predictor: LinearPredictor, pair: Pair, counts: Counts) -> Floats:
        return self.learner.refit(predictor, pair, counts)


def _parts(pair: Pair, count: int, seed: int) -> list[Bytes]:
    """Deal each sample's events into random parts of equal size and positive total weight."""
    random = np.random.default_rng(seed)

    def deal(sample: Binned, side: str) -> Bytes:
        part = np.resize(np.arange(count, dtype=np.uint8), len(sample))
        for _ in range(20):  # in a small sample, negative weights can outweigh a part
            random.shuffle(part)
            if all(sample.weight[part == k].sum() > 0 for k in range(count)):
                return part
        raise InputError(f"the {side} has too few effective events to hold some out")

    return [deal(pair.original, "original"), deal(pair.target, "target")]


def _select(pair: Pair, rows: Sequence[Mask]) -> Samples:
    return pair.original.select(rows[0]), pair.target.select(rows[1])


def _thinned(rows: Mask, most: int, seed: int) -> Mask:
    chosen = np.count_nonzero(rows)
    if chosen <= most:
        return rows
    return rows & (np.random.default_rng(seed).random(len(rows), np.float32) < most / chosen)


def _output_problem(network: Network, inputs: Inputs, pair: Pair, prior: float) -> LogisticProblem:
    def basis(sample: Binned) -> Basis:
        return lambda rows: network.basis(inputs(sample.codes[:, rows]))

    samples = pair.original, pair.target
    precision = np.append(1e-3, np.full(len(network.output) - 1, prior))
    weights = [sample.weight for sample in samples]
    return LogisticProblem([basis(s) for s in samples], weights, network.output, precision)


def _fit_output(pair: Pair, inputs: Inputs, layers: list[Layer], start: Floats) -> Fit:
    features = len(pair.binning.edges)
    network = Network(n_features=features, inputs=inputs.entries, layers=layers, output=start)
    output = _output_problem(network, inputs, pair, _TIGHT if layers else _LOOSE).solve()
    network = network.model_copy(update={"output": output})
    return Fit(network, _drivers(network, pair))


def _refit_output(network: Network, pair: Pair, counts: Counts) -> Floats:
    """The prior is loose, so that the output also stands in for the layers, which stay."""
    problem = _output_problem(network, Inputs(pair.binning, network.inputs), pair, _LOOSE)
    return problem.replicas(network.output, counts)


def _drivers(network: Network, pair: Pair) -> dict[tuple[int, ...], float]:
    """The variance of the change in the log odds when a feature is taken from another event."""
    x = pair.binning.decode(pair.original.codes[:, :: 1 + len(pair.original) // 1000])
    score, changes = network.predict(x), np.empty(len(x))
    for f in range(len(x)):
        mixed = x.copy()
        mixed[f] = np.roll(x[f], x.shape[1] // 2)
        changes[f] = np.var(network.predict(mixed) - score)
    return by_feature(changes)
