"""What a job may say about its plots."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from reweightkit.record import Record

MOST_BINS = 1000

Text = Annotated[str, Field(max_length=200)]
Experiment = Literal["ALICE", "ATLAS", "CMS", "DUNE", "LHCb"]


class AxisChoices(Record):
    """What can be said of every histogram, and again of one expression's."""

    bins: int | None = Field(
        None, ge=1, le=MOST_BINS, description="The number of bins; by default it suits the sample."
    )
    log_x: bool | None = Field(
        None, description="A logarithmic axis and bins; by default where values span decades."
    )
    log_y: bool | None = Field(
        None, description="Logarithmic contents; by default where a spectrum is steep."
    )
    overflow: bool | None = Field(
        None, description="Whether the outer bins hold the values beyond them, as by default."
    )


class AxisSettings(AxisChoices):
    """The histograms of one expression."""

    range: tuple[float, float] | None = Field(
        None, description="The axis' ends; by default it holds nearly all of the weight."
    )
    edges: list[float] | None = Field(
        None,
        min_length=2,
        max_length=MOST_BINS + 1,
        description="The bins' edges, in place of `bins` and `range`.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.edges and (self.bins or self.range):
            raise ValueError("give `edges`, or `bins` and `range`, but not both")
        stated = self.edges or self.range or ()
        if any(low >= high for low, high in pairwise(stated)):
            raise ValueError(f"the {'edges' if self.edges else 'range'} must rise")
        if self.log_x and stated and stated[0] <= 0:
            raise ValueError("a logarithmic axis must start above 0")
        return self


class PlotSettings(AxisChoices):
    """The same in every command."""

    format: Literal["pdf", "png"] = Field("pdf", description="The plots' file format.")
    labels: dict[str, str] = Field(
        {}, description="Axis titles, by expression; `$p_T$` is set as mathematics."
    )
    units: dict[str, str] = Field({}, description="Units for the axis titles, by expression.")
    axes: dict[str, AxisSettings] = Field({}, description="Bins and scales, by expression.")
    original: Text = Field("Original", description="The original's legend entry.")
    target: Text = Field("Target", description="The target's legend entry.")
    legend: dict[str, Text] = Field(
        {}, description="Legend entries in place of others: of species, `data`, `before`, `after`."
    )
    experiment: Experiment | None = Field(None, description="Whose style and label to use.")
    status: Text | None = Field(None, description="Follows the experiment's name: `Preliminary`.")
    luminosity: Text | None = Field(None, description="A number in inverse femtobarns, or a text.")
    energy: Text | None = Field(None, description="A number in TeV, or a text.")
    max_categories: int = Field(
        20, ge=0, description="So many categories, the largest, get features' plots of their own."
    )

    def of_axis(self, expression: str) -> AxisSettings:
        """An expression's own settings, and the general ones where it has none."""
        own = self.axes.get(expression, AxisSettings())
        unset = (key for key in AxisChoices.model_fields if getattr(own, key) is None)
        return own.model_copy(update={key: getattr(self, key) for key in unset})
