"""Training: grow the model on ever larger parts of the samples."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.record import LinearPredictor
from reweightkit.reweight.auto import background, selection
from reweightkit.reweight.auto.candidates import Search
from reweightkit.reweight.auto.coordinates import CODES, scales_of
from reweightkit.reweight.auto.likelihood import Likelihood, Side
from reweightkit.reweight.auto.model import CONSTANT, Model, completed, to_steps
from reweightkit.reweight.auto.newton import refine
from reweightkit.reweight.auto.predictor import Steps
from reweightkit.reweight.auto.replicas import replicas
from reweightkit.reweight.auto.selection import select
from reweightkit.reweight.method import Fit, Method, Pair

ROUNDS = 8
ITER = 3
SLACK = 0
PLAN = "6p"
EARLY = "5"


class Auto(Method):
    """Soft steps: smooth where the truth is smooth, sharp at edges, and nothing to tune."""

    name: Literal["auto"] = "auto"

    def fit(self, pair: Pair, seed: int) -> Fit:
        scales = scales_of(pair)
        search = Search(scales)
        feature = np.array(search.feature, np.int64)
        tables = np.reshape([scale.table for scale in scales], (-1, CODES))
        model: Model = {CONSTANT: 0.0}
        most = max(len(pair.original), len(pair.target))
        stages = [(most, ROUNDS if most < 200_000 else 3)]
        while stages[0][0] > 60_000:
            stages.insert(0, (-(-stages[0][0] // 4), 5))
        precision = {}

        def grow(model, rounds):
            model, value = refine(likelihood, model, 1)
            best = (2 * value + selection.total_price(model, search.feature), model)
            for _ in range(rounds):
                kept, start, gain = select(
                    likelihood, model, search.candidates(likelihood, model), search.feature
                )
                if not gain:
                    break
                model, _ = refine(likelihood, kept, 1, start)
                model, value = refine(likelihood, completed(model), ITER)
                score = 2 * value + selection.total_price(model, search.feature)
                if score < best[0] + SLACK:
                    best = (score, model)
                if selection.DEBUG:
                    print(most, len(model), value, score)
            return best[1]

        def pooled(model):
            model, new, gain = background.update(likelihood, model, scales)
            precision.clear()
            precision.update(new)
            return refine(likelihood, model, 1)[0]

        for most, rounds in stages:
            likelihood = Likelihood(
                Side.of(pair.original, most), Side.of(pair.target, most), feature, tables, precision
            )
            for op in PLAN if most == stages[-1][0] else EARLY:
                model = pooled(model) if op == "p" else grow(model, int(op))
        if len(model) == 1:
            model = {CONSTANT: 0.0}
        return Fit(
            to_steps(model, precision, [s.coordinate for s in scales], len(pair.binning.edges))
        )

    def refit(
        self, predictor: LinearPredictor, pair: Pair, counts: Iterable[tuple[Bytes, Bytes]]
    ) -> Floats:
        if not isinstance(predictor, Steps):
            raise TypeError("only a model of soft steps can be refitted")
        return replicas(predictor, pair, counts)
