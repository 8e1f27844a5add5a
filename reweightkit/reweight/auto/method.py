"""Training: grow the model on ever larger parts of the samples, then add the smooth background."""

from typing import ClassVar, Literal

from reweightkit.arrays import Floats
from reweightkit.record import LinearPredictor
from reweightkit.reweight.auto.background import with_background
from reweightkit.reweight.auto.candidates import Search
from reweightkit.reweight.auto.coordinates import scales_of
from reweightkit.reweight.auto.drivers import drivers
from reweightkit.reweight.auto.likelihood import Likelihood
from reweightkit.reweight.auto.model import CONSTANT, Model, Precisions, to_steps
from reweightkit.reweight.auto.newton import refine
from reweightkit.reweight.auto.predictor import Steps
from reweightkit.reweight.auto.replicas import replicas
from reweightkit.reweight.auto.selection import score, select
from reweightkit.reweight.method import Fit, Method, Pair
from reweightkit.stats.resampling import Resampling

_FIRST_STAGE = 50_000  # events of each sample, at most; each further stage has four times as many
_MAX_PARAMETERS = 400
_PROGRESS = 3.0  # the chi-square beyond all prices that one round in two must gain


class Auto(Method):
    """Soft steps: smooth where the truth is smooth, sharp at edges, and nothing to tune."""

    name: Literal["auto"] = "auto"
    selects_terms: ClassVar[bool] = True

    def fit(self, pair: Pair, seed: int) -> Fit:
        scales = scales_of(pair)
        coordinates = [scale.coordinate for scale in scales]
        likelihood = Likelihood.of(pair.evened(), coordinates)
        model: Model = {CONSTANT: 0.0}
        precision: Precisions = {}
        if scales:
            search = Search(scales)
            for events, rounds in _stages(max(len(pair.original), len(pair.target))):
                model = _grow(likelihood.at_most(events), search, model, rounds)
            model, precision = with_background(likelihood, model, scales)
        if len(model) == 1:
            return Fit(to_steps({CONSTANT: 0.0}, {}, [], len(pair.binning.edges)))
        return Fit(
            to_steps(model, precision, coordinates, len(pair.binning.edges)),
            drivers(likelihood.at_most(_FIRST_STAGE), model, scales),
        )

    def refit(self, predictor: LinearPredictor, pair: Pair, resampling: Resampling) -> Floats:
        if not isinstance(predictor, Steps):
            raise TypeError("only a model of soft steps can be refitted")
        factors = [resampling.factors(side, slice(None)) for side in (0, 1)]
        return replicas(predictor, pair, zip(*factors, strict=True))


def _stages(events: int) -> list[tuple[int, int]]:
    """The events and the most rounds of each stage: most terms are found on few events."""
    sizes = [events]
    while sizes[0] > _FIRST_STAGE:
        sizes.insert(0, -(-sizes[0] // 4))
    return [(size, 10 if size < 100_000 else 4 if size < 400_000 else 3) for size in sizes]


def _grow(likelihood: Likelihood, search: Search, model: Model, rounds: int) -> Model:
    """Propose, select and fit in turn, and keep the best model by chi-square plus prices."""
    model, loss = refine(likelihood, model, 2, {})
    best, lowest, idle = model, score(likelihood, model, loss), 0
    for _ in range(rounds):
        selected = select(likelihood, model, search.candidates(likelihood, model))
        if selected is None:
            break
        model, gain = selected[0], lowest - selected[1]
        if gain > 0:
            best, lowest = model, lowest - gain
        idle = 0 if gain > _PROGRESS else idle + 1
        if idle == 2 or len(model) > _MAX_PARAMETERS:
            break
    return best
