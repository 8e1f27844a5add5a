"""The job of `train-efficiency`."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from reweightkit.config.common import Formulas, TrainerOutput
from reweightkit.errors import JobError
from reweightkit.expr import Formula
from reweightkit.record import ByName
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.sample.part import Location, Sample
from reweightkit.training.efficiency.smooth import EfficiencyAuto
from reweightkit.training.efficiency.tables import EfficiencyBins
from reweightkit.training.path import Options


class EfficiencyOutput(TrainerOutput):
    histogram: Location | None = Field(
        None, description="The table of `method: bins` as a ROOT histogram: `table.root:name`."
    )


class TrainEfficiencyJob(Options):
    """Learn the chance to pass as a function of the features, or its scale factor."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    data: Sample = Field(description="The probes, passing and failing; sWeights are welcome.")
    condition: Formula = Field(alias="pass", description="The condition that a probe may pass.")
    features: Formulas = Field(min_length=1, description="What the efficiency may depend on.")
    simulation: Sample | None = Field(
        None, description="Simulated probes. The model then gives their scale factor, `sf`."
    )
    method: Annotated[EfficiencyAuto | EfficiencyBins, Field(discriminator="name"), ByName] = Field(
        EfficiencyAuto(), description="`auto` for a smooth function, or `bins` for a table."
    )
    categories: Formulas = Field([], description="Train a model for each value of these.")
    plots: PlotSettings = Field(PlotSettings(), description="How the plots look.")
    output: EfficiencyOutput = Field(EfficiencyOutput(), description="What to write.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.assume.check_names(self.features)
        if isinstance(self.method, EfficiencyBins):
            self.method.check_width(len(self.features))
        is_table = isinstance(self.method, EfficiencyBins) and len(self.features) <= 3
        if self.output.histogram and not is_table:
            problem = "a histogram needs `method: bins` and at most three features"
            raise JobError(problem, key="output.histogram")
        return self
