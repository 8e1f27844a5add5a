"""The job of `train-reweighter`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reweightkit.config.common import Formulas, Output
from reweightkit.errors import JobError
from reweightkit.record import ByName
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.reweight.auto import Auto
from reweightkit.reweight.bins import Bins
from reweightkit.reweight.classifier import Classifier
from reweightkit.reweight.gb import GB
from reweightkit.sample.part import Location, Sample
from reweightkit.training.plan import ReweighterOptions

AnyMethod = Annotated[Auto | GB | Bins | Classifier, Field(discriminator="name"), ByName]


class ReweighterOutput(Output):
    histogram: Location | None = Field(
        None, description="The map of `method: bins` as a ROOT histogram: `map.root:name`."
    )


class TrainReweighterJob(ReweighterOptions):
    """Learn weights that turn `original` into `target`."""

    original: Sample = Field(description="The sample to be reweighted, usually simulation.")
    target: Sample = Field(description="What it should look like, usually data.")
    features: Formulas = Field(min_length=1, description="What the weight may depend on.")
    method: AnyMethod = Field(
        Auto(), description="A method's name, or a mapping with its settings."
    )
    categories: Formulas = Field([], description="Train a model for each value of these.")
    plots: PlotSettings = Field(PlotSettings(), description="How the plots look.")
    output: ReweighterOutput = Field(ReweighterOutput(), description="What to write.")

    @model_validator(mode="after")
    def _drawable_map(self) -> Self:
        if self.output.histogram and (not isinstance(self.method, Bins) or len(self.features) > 3):
            problem = "a histogram needs `method: bins` and at most three features"
            raise JobError(problem, key="output.histogram")
        return self
