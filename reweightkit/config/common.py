"""The keys that jobs share."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from reweightkit.errors import JobError
from reweightkit.expr import Formula
from reweightkit.models.base import MAX_FEATURES, BranchName
from reweightkit.record import OneOrMany, Record
from reweightkit.sample.part import Defines, Location


def _distinct(texts: list[str]) -> list[str]:
    for text in (text for i, text in enumerate(texts) if text in texts[:i]):
        raise ValueError(f"'{text}' is listed twice")
    return texts


Formulas = Annotated[
    list[Formula], OneOrMany, Field(max_length=MAX_FEATURES), AfterValidator(_distinct)
]


class ReportOutput(Record):
    report: Location | None = Field(None, description="The report, as JSON.")
    plots: Location | None = Field(None, description="A folder for the plots.")


class BranchOutput(Record):
    file: Location | None = Field(
        None,
        description="The new branches: one ROOT file for all inputs, or one for each by a "
        "template with `{stem}`, `{parent}` or `{path}`.",
    )
    mode: Literal["friend", "copy"] = Field(
        "friend", description="A tree of the new branches alone, or the whole input with them."
    )
    branch: BranchName | None = Field(None, description="In place of `rw`, `sw` or `score`.")
    product: BranchName | None = Field(
        None, description="A branch for the sample's weight times every correction."
    )


class Output(ReportOutput, BranchOutput):
    """What a trainer writes: only what is named."""

    model: Location | None = Field(None, description="The model, as JSON.")


class ModelEntry(Record):
    """A model to serve: its file name alone, or these keys."""

    file: Location | None = Field(None, description="A model file.")
    histogram: Location | None = Field(
        None, description="In place of `file`: a histogram of weights, as `maps.root:name`."
    )
    features: Formulas = Field([], description="What stands on each axis of the histogram.")
    invalid: float | None = Field(
        None, description="The weight in a histogram's negative or NaN bins, else an error."
    )
    branch: BranchName | None = Field(None, description="In place of the model's own.")
    define: Defines = Field({}, description="For this model alone; they win over the sample's.")
    out_of_fold: bool | None = Field(
        None, description="Use the fold that never saw the event, in place of the folds' average."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_file_name(cls, data: Any) -> Any:
        return {"file": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.histogram is None):
            raise JobError("give either `file` or `histogram`")
        if self.histogram and not self.features:
            raise JobError("a histogram needs `features`, one for each axis")
        if self.file and (self.features or self.invalid is not None):
            raise JobError("`features` and `invalid` are for a histogram; `define` renames")
        return self


Models = Annotated[list[ModelEntry], OneOrMany]
