"""The job of `check`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reweightkit.compare.learners import AnyLearner, TreeLearner
from reweightkit.compare.verdict import Tolerance
from reweightkit.config.common import Formulas, Models, ReportOutput
from reweightkit.errors import JobError
from reweightkit.record import OneOrMany, Record
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.sample.part import Sample
from reweightkit.sample.profile.assume import Assume

Chain = Annotated[Models, Field(min_length=1, max_length=100)]


class CheckJob(Record):
    """Judge whether two samples agree, on events that the model never saw."""

    original: Sample = Field(description="The sample that the model reweights.")
    target: Sample = Field(description="What it should look like.")
    model: Models = Field(
        [], max_length=100, description="The reweighter to judge; a list is a chain of them."
    )
    compare: Annotated[list[Chain], OneOrMany] = Field(
        [], max_length=20, description="Alternatives to show beside it, each a model or a chain."
    )
    features: Formulas = Field([], description="What to compare, besides the models' features.")
    categories: Formulas = Field(
        [], description="Compare within each value of these, and of the models' categories."
    )
    classifier: AnyLearner = Field(
        TreeLearner(), description="A classifier's name, or a mapping with its settings."
    )
    tolerance: Tolerance = Field(Tolerance(), description="Differences too small to matter.")
    significance: float = Field(
        0.01, gt=0, lt=1, description="The chance of a false alarm that all tests share."
    )
    strict: bool = Field(False, description="Fail also where the verdict is inconclusive.")
    yields: bool | None = Field(
        None, description="Test the totals too; by default, if a model has `normalize: target`."
    )
    max_events: int | None = Field(
        None,
        ge=1000,
        le=10**9,
        description="Of a larger sample or category, only this many random events are compared; "
        "by default, what fits in 2 GB.",
    )
    assume: Assume = Field(Assume(), description="What is otherwise inferred about the values.")
    seed: int = Field(0, ge=0, lt=2**31, description="Decides what the classifier learns from.")
    plots: PlotSettings = Field(PlotSettings(), description="How the plots look.")
    output: ReportOutput = Field(ReportOutput(), description="What to write.")

    @model_validator(mode="after")
    def _something_to_compare(self) -> Self:
        if not (self.features or self.model or self.compare):
            raise JobError("without a `model`, name the `features` to compare", key="features")
        return self
