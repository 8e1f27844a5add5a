"""The keys that jobs share."""

from typing import Annotated

from pydantic import AfterValidator, Field

from reweightkit.expr import Formula
from reweightkit.models.base import MAX_FEATURES
from reweightkit.record import OneOrMany, Record
from reweightkit.sample.part import Location, ModelEntry
from reweightkit.serving.output import BranchOutput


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


class TrainerOutput(ReportOutput, BranchOutput):
    """What a trainer writes: only what is named."""

    model: Location | None = Field(None, description="The model, as JSON.")


Models = Annotated[list[ModelEntry], OneOrMany]
