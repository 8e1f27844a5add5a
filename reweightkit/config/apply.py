"""The job of `apply`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reweightkit.errors import JobError
from reweightkit.record import OneOrMany, Record
from reweightkit.sample.part import ApplyEntry, Location, Normalization, Sample
from reweightkit.serving.output import BranchOutput


class ApplyOutput(BranchOutput):
    report: Location | None = Field(None, description="The report, as JSON.")


class ApplyJob(Record):
    """Stream ntuples through saved models."""

    model: Annotated[list[ApplyEntry], OneOrMany] = Field(
        min_length=1, max_length=100, description="A model, or several to serve in one pass."
    )
    input: Sample = Field(description="The rows to write branches for.")
    out_of_fold: bool | None = Field(
        None,
        description="Use the fold that never saw the event; by default, scores do and "
        "reweighters average their folds.",
    )
    normalize: Normalization | None = Field(
        None,
        description="`input` scales each correction so that this sample keeps its total weight; "
        "a number is that factor.",
    )
    extrapolate: bool = Field(
        False, description="Go on where most rows of a file lie outside a model's training range."
    )
    output: ApplyOutput = Field(ApplyOutput(), description="What to write.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.output.file is None:
            raise JobError("name the file to write, with `output.file` or -o", key="output")
        if len(self.model) > 1 and self.output.branch:
            raise JobError("with several models, give each its `branch`", key="output.branch")
        if len(self.model) > 1 and isinstance(self.normalize, float):
            raise JobError("with several models, give each its own factor", key="normalize")
        return self
