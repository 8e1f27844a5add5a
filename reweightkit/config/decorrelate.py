"""The job of `decorrelate`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reweightkit.config.common import Formulas, TrainerOutput
from reweightkit.config.selection import SelectionJob
from reweightkit.decorrelate.boost_chain import BoostChain
from reweightkit.decorrelate.flatness import FlatnessLoss
from reweightkit.decorrelate.histogram_weights import WeightsFlat, WeightsInclusive
from reweightkit.decorrelate.method import Class
from reweightkit.decorrelate.plain import DropCorrelated, WithControl, WithoutControl
from reweightkit.decorrelate.quantile import Quantile
from reweightkit.errors import JobError
from reweightkit.expr import CONSTANTS, Formula, parse
from reweightkit.models.base import BranchName
from reweightkit.models.folds import MAX_FOLDS
from reweightkit.record import ByName, OneOrMany

Weighting = WeightsFlat | WeightsInclusive | BoostChain
AnyMethod = Quantile | FlatnessLoss | WithControl | WithoutControl | DropCorrelated | Weighting


class DecorrelateOutput(TrainerOutput):
    training_weight: BranchName | None = Field(
        None, description="A branch in `file` for the factors that a weighting method trained with."
    )


class DecorrelateJob(SelectionJob):
    """Learn a score whose cuts leave the shape of the control variables alone."""

    features: Formulas = Field([], description="What the score may depend on.")
    score: Formula | None = Field(
        None, description="In place of `features`: a score that exists already, to be flattened."
    )
    control: Formulas = Field(
        min_length=1, max_length=2, description="The variable, or two, whose shape is to stay."
    )
    flat_for: Class = Field("background", description="The class whose shape is to stay.")
    method: Annotated[AnyMethod, Field(discriminator="name"), ByName] = Field(
        Quantile(), description="A method's name, or a mapping with its settings."
    )
    compare: bool = Field(False, description="Run every other method too, for the report.")
    efficiencies: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], OneOrMany] = Field(
        [0.9, 0.7, 0.5, 0.3, 0.1, 0.01],
        min_length=1,
        max_length=50,
        description="The cuts in the report, by the share of the `flat_for` class that they keep.",
    )
    folds: int = Field(
        3, ge=1, le=MAX_FOLDS, description="Models to train, each without one share of the events."
    )
    output: DecorrelateOutput = Field(DecorrelateOutput(), description="What to write.")

    def needed_classes(self) -> tuple[str, ...]:
        return (self.flat_for,) if self.score else super().needed_classes()

    def with_mass(self) -> Self:
        """With m as `variable`, if two samples' controls are p_T and a function of m and p_T."""
        if self.variable or self.data or len(self.control) < 2:
            return self
        parts = [*(self.signal or ()), *(self.background or ())]
        for rho, other in (self.control, self.control[::-1]):
            texts = {part.define.get(rho, rho) for part in parts}
            if len(texts) > 1 or {"[", "$", "`"} & set(text := texts.pop()):
                continue  # a list's element, or a sum over it, is no name
            names = set(parse(text).names) - CONSTANTS.keys()
            if other in names and len(names) == 2 and rho not in names:
                return self.model_copy(update={"variable": list(names - {other})})
        return self

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        self.assume.check_names([self.score] if self.score else self.features)
        if bool(self.features) == bool(self.score):
            raise JobError("give either `features` to train on, or a `score` to flatten")
        if self.score and not isinstance(self.method, Quantile):
            raise JobError("only `method: quantile` can flatten a `score`", key="method")
        if self.score and self.method != Quantile():
            raise JobError("a `score` is flattened without trees or their settings", key="method")
        if self.score and self.compare:
            raise JobError("the other methods need `features`, not a `score`", key="compare")
        if self.folds == 1 and not self.score:
            raise JobError("training needs at least two folds", key="folds")
        for text in (text for text in self.control if text in (*self.features, self.score)):
            raise JobError(
                f"the control '{text}' cannot be an input too; `method: with-control` adds it",
                key="control",
            )
        if self.output.training_weight and not isinstance(self.method, Weighting):
            problem = "only weights-flat, weights-inclusive and boost-chain have training weights"
            raise JobError(problem, key="output.training_weight")
        if self.output.training_weight and not self.output.file:
            raise JobError("a branch needs `output.file`", key="output.training_weight")
        return self
