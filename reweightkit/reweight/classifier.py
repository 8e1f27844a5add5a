"""Weights as the odds p / (1 - p) of a calibrated classifier (Martschei et al., 2012).

Every learner predicts the log odds, at equal total weights of the two samples.
"""

from collections.abc import Iterable
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from reweightkit.arrays import Bytes, Floats
from reweightkit.classify.boosted import Boosting, classify
from reweightkit.classify.inputs import Inputs
from reweightkit.classify.logistic import Basis, LogisticProblem, calibrate
from reweightkit.classify.mlp import Perceptron, train_mlp
from reweightkit.classify.network import Layer, Network
from reweightkit.errors import InputError
from reweightkit.record import ByName, LinearPredictor, Record
from reweightkit.reweight.leaves import ORIGINAL_SHARE, refit_leaves
from reweightkit.reweight.method import Fit, Method, Pair
from reweightkit.trees.binning import Binned
from reweightkit.trees.forest import Forest

Counts = Iterable[tuple[Bytes, Bytes]]

_HELD_OUT = 5  # one event in so many judges when to stop
_MOST_FOR_LAYERS = 2_000_000  # events of each sample; the output layer is fitted on all
_MOST_JUDGES = 100_000


class Trees(Boosting):
    """Our boosted trees. Held-out events set their number and calibration; then all train."""

    name: Literal["trees"] = "trees"

    def fit(self, pair: Pair, seed: int) -> Fit:
        floors = (ORIGINAL_SHARE * self.min_samples_leaf, 0.0)
        count, offset, slope = self._rehearse(pair, floors, seed)
        final = self.model_copy(update={"n_estimators": count})
        boosted = classify(
            pair.binning, pair.original, pair.target, final, floors=floors, seed=seed
        )
        drivers = {(f,): float(gain) for f, gain in enumerate(boosted.gains) if gain}
        return Fit(boosted.forest.rescaled(slope, offset), drivers)

    def refit(self, predictor: LinearPredictor, pair: Pair, counts: Counts) -> Floats:
        return refit_leaves(cast(Forest, predictor), pair, counts, self.learning_rate)

    def _rehearse(
        self, pair: Pair, floors: tuple[float, float], seed: int
    ) -> tuple[int, float, float]:
        """The best number of trees, and the offset and slope that calibrate them."""
        train, judges = _split(pair, seed)
        boosted = classify(pair.binning, *train, self, held_out=judges, floors=floors, seed=seed)
        weights = [sample.weight for sample in judges]
        return len(boosted.forest.roots), *calibrate(boosted.held_out_scores, weights)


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
        train, judges = _split(pair, seed, _MOST_FOR_LAYERS, _MOST_JUDGES)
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


def _split(
    pair: Pair, seed: int, most_trained: float = np.inf, most_judges: float = np.inf
) -> tuple[tuple[Binned, Binned], tuple[Binned, Binned]]:
    """Random parts of both samples to train on, and others to judge by."""
    random = np.random.default_rng(seed)

    def split(sample: Binned, side: str) -> tuple[Binned, Binned]:
        events = len(sample)
        judges = min(-(-events // _HELD_OUT), most_judges)
        trained = min(events - judges, most_trained)
        sizes = np.array([trained, judges, events - trained - judges], np.int64)
        role = np.repeat(np.arange(3, dtype=np.uint8), sizes)
        for _ in range(20):  # in a small sample, negative weights can outweigh a part
            random.shuffle(role)
            parts = sample.select(role == 0), sample.select(role == 1)
            if all(part.weight.sum() > 0 for part in parts):
                return parts
        raise InputError(f"the {side} has too few effective events to hold some out")

    original, target = split(pair.original, "original"), split(pair.target, "target")
    return (original[0], target[0]), (original[1], target[1])


def _output_problem(network: Network, inputs: Inputs, pair: Pair) -> LogisticProblem:
    def basis(sample: Binned) -> Basis:
        return lambda rows: network.basis(inputs(sample.codes[:, rows]))

    samples = pair.original, pair.target
    precision = np.append(
        1e-3, np.full(len(network.output) - 1, _PRECISION if network.layers else 1.0)
    )
    weights = [sample.weight for sample in samples]
    return LogisticProblem([basis(s) for s in samples], weights, network.output, precision)


_PRECISION = 1.0


def _fit_output(pair: Pair, inputs: Inputs, layers: list[Layer], start: Floats) -> Fit:
    features = len(pair.binning.edges)
    network = Network(n_features=features, inputs=inputs.entries, layers=layers, output=start)
    output = _output_problem(network, inputs, pair).solve()
    network = network.model_copy(update={"output": output})
    return Fit(network, _drivers(network, pair))


def _refit_output(network: Network, pair: Pair, counts: Counts) -> Floats:
    problem = _output_problem(network, Inputs(pair.binning, network.inputs), pair)
    return problem.replicas(network.output, counts)


def _drivers(network: Network, pair: Pair) -> dict[tuple[int, ...], float]:
    """The variance of the change in the log odds when a feature is taken from another event."""
    x = pair.binning.decode(pair.original.codes[:, :: 1 + len(pair.original) // 1000])
    score, drivers = network.predict(x), {}
    for f in range(len(x)):
        mixed = x.copy()
        mixed[f] = np.roll(x[f], x.shape[1] // 2)
        drivers[f,] = float(np.var(network.predict(mixed) - score))
    return {features: change for features, change in drivers.items() if change}
