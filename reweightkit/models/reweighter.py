"""A trained reweighter: folds, caps and replicas around any predictor of the log weight."""

from functools import reduce
from operator import or_
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from reweightkit.arrays import Array, Bytes, Floats, Mask
from reweightkit.models.base import Evaluation, Model, Output, Status
from reweightkit.models.domain import Domain
from reweightkit.models.events import MAX_CATEGORIES, Events
from reweightkit.models.folded import FoldedModel
from reweightkit.models.folds import MAX_FOLDS, over_folds
from reweightkit.models.kinds import AnyLinearPredictor
from reweightkit.record import FloatArray, Record
from reweightkit.stats import MAX_REPLICAS


class Fold(Record):
    """The weight min(exp(predictor + offset), cap), learned without the events of this fold."""

    predictor: AnyLinearPredictor
    offset: float
    cap: float = Field(gt=0)
    replicas: FloatArray | None = None  # a row of the predictor's coefficients for each

    def weigh(self, x: Floats) -> tuple[Floats, Mask]:
        """The weights, and which of them are capped."""
        return self._finish(self.predictor.predict(x))

    def weigh_replicas(self, x: Floats) -> Floats:
        """The weights in each replica, before its normalisation: (replicas, events)."""
        if self.replicas is None:
            return np.empty((0, x.shape[1]))
        return self._finish(self.predictor.predict_with(x, self.replicas))[0]

    def _finish(self, log_ratio: Floats) -> tuple[Floats, Mask]:
        log_ratio += self.offset
        with np.errstate(over="ignore"):
            weight = np.exp(log_ratio, out=log_ratio)
        if (capped := weight > self.cap).any():
            weight[capped] = self.cap
        return weight, capped


class Correction(Record):
    """The reweighter of one category."""

    domain: Domain
    mean: float = Field(gt=0)  # over the training original
    replica_scales: FloatArray  # how each replica's normalisation differs from the nominal one
    replica_lean: float = Field(0, ge=0, le=1)  # version 1: of replica r towards fold r % folds
    folds: list[Fold] = Field(min_length=1, max_length=MAX_FOLDS)

    @model_validator(mode="after")
    def _consistent_shapes(self) -> Self:
        replicas = len(self.replica_scales)
        if self.replica_scales.ndim != 1 or replicas > MAX_REPLICAS:
            raise ValueError("replica_scales is not a list of one number a replica")
        for fold in self.folds:
            expected = (replicas, len(fold.predictor.coefficients())) if replicas else None
            if (None if fold.replicas is None else fold.replicas.shape) != expected:
                raise ValueError("the replicas do not match their predictor")
            if fold.predictor.n_features != len(self.domain.missing):
                raise ValueError("a predictor has the wrong number of features")
        return self

    def evaluate(self, x: Floats, held_out_in: Bytes | None) -> Evaluation:
        """Average the folds or, given each event's fold, use that one alone."""

        def weigh(k: int, x: Floats) -> list[Array]:
            replicas = self.folds[k].weigh_replicas(x)
            if self.replica_lean and held_out_in is None:
                replicas *= self.replica_shares(k)[:, None]
            return [*self.folds[k].weigh(x), replicas]

        weight, capped, replicas = over_folds(weigh, len(self.folds), [x], held_out_in)
        missing, outside = self.domain.judge(x)
        weight[missing] = replicas[:, missing] = self.mean
        status = np.zeros(len(weight), np.int32)
        status[capped & ~missing] = Status.CAPPED
        status[outside] |= Status.OUTSIDE_TRAINING.value
        status[missing] |= Status.MISSING.value
        values = [weight, replicas.T * self.replica_scales] if len(replicas) else [weight]
        return Evaluation(values, status)

    def replica_shares(self, k: int) -> Floats:
        """How much fold `k` counts in each replica; the mean over the folds is 1."""
        favoured = np.arange(len(self.replica_scales)) % len(self.folds) == k
        return np.asarray(1 + self.replica_lean * (len(self.folds) * favoured - 1))


class ReweighterModel(FoldedModel):
    kind: Literal["reweighter"] = "reweighter"
    normalize: Literal["original", "target"] = "original"
    parts: list[Correction] = Field(max_length=MAX_CATEGORIES)

    @model_validator(mode="after")
    def _alike_parts(self) -> Self:
        if len(self.parts) != len(self.category_values):
            raise ValueError("there is not one part for each category")
        if len({(len(part.folds), len(part.replica_scales)) for part in self.parts}) > 1:
            raise ValueError("the categories differ in their folds or replicas")
        if any(len(part.domain.missing) != len(self.features) for part in self.parts):
            raise ValueError("a part has the wrong number of features")
        return self

    @property
    def folds(self) -> int:
        return len(self.parts[0].folds)

    def _with_replicas(self, chosen: list[int]) -> Self:
        def of_fold(fold: Fold) -> Fold:
            rows = fold.replicas[chosen] if chosen and fold.replicas is not None else None
            return fold.model_copy(update={"replicas": rows})

        parts = []
        for part in self.parts:
            folds, scales = [of_fold(fold) for fold in part.folds], part.replica_scales[chosen]
            parts.append(part.model_copy(update={"folds": folds, "replica_scales": scales}))
        return self.model_copy(update={"parts": parts})

    def evaluate_replica(
        self, events: Events, replica: int, out_of_fold: bool | None = None
    ) -> Evaluation:
        if any(part.replica_lean for part in self.parts):  # then a replica's number matters
            return Model.evaluate_replica(self, events, replica, out_of_fold)
        return super().evaluate_replica(events, replica, out_of_fold)

    def training_range(self) -> Domain:
        return reduce(or_, (part.domain for part in self.parts))

    def outputs(self) -> list[Output]:
        replicas = len(self.parts[0].replica_scales)
        return [Output(), Output("_replicas", "replicas", (replicas,))] if replicas else [Output()]

    def _evaluate(self, part: int, events: Events, out_of_fold: bool) -> Evaluation:
        held_out_in = self.fold_of(events.key) if out_of_fold else None
        return self.parts[part].evaluate(events.x, held_out_in)
