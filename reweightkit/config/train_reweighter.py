"""The job of `train-reweighter`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reweightkit.config.common import Formulas, TrainerOutput
from reweightkit.errors import JobError, suggest
from reweightkit.expr import Formula, bracketed
from reweightkit.record import ByName
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.reweight.auto import Auto
from reweightkit.reweight.bins import Bins
from reweightkit.reweight.classifier import Classifier
from reweightkit.reweight.gb import GB
from reweightkit.sample.part import Location, Sample
from reweightkit.training.flat import MOST_FEATURES
from reweightkit.training.plan import ReweighterOptions

AnyMethod = Annotated[Auto | GB | Bins | Classifier, Field(discriminator="name"), ByName]


class ReweighterOutput(TrainerOutput):
    histogram: Location | None = Field(
        None, description="The map of `method: bins` as a ROOT histogram: `map.root:name`."
    )


class TrainReweighterJob(ReweighterOptions):
    """Learn weights that turn `original` into `target`."""

    original: Sample = Field(description="The sample to be reweighted, usually simulation.")
    target: Sample = Field(
        description="What it should look like, usually data; or `flat`, for uniform features."
    )
    features: Formulas = Field(min_length=1, description="What the weight may depend on.")
    ranges: dict[Formula, tuple[float, float]] = Field(
        {}, description="For `target: flat`, a feature's `[low, high]`; other events get 0."
    )
    method: AnyMethod = Field(
        Auto(), description="A method's name, or a mapping with its settings."
    )
    categories: Formulas = Field([], description="Train a model for each value of these.")
    plots: PlotSettings = Field(PlotSettings(), description="How the plots look.")
    output: ReweighterOutput = Field(ReweighterOutput(), description="What to write.")

    @property
    def is_flat(self) -> bool:
        return [part.files for part in self.target] == [["flat"]]

    def within_ranges(self) -> str | None:
        """The cut that `ranges` make."""
        bounds = ((bracketed(name), *ends) for name, ends in self.ranges.items())
        return " && ".join(f"{x} >= {low!r} && {x} <= {high!r}" for x, low, high in bounds) or None

    @model_validator(mode="after")
    def _possible_flatness(self) -> Self:
        if not self.is_flat:
            if self.ranges:
                raise JobError("`ranges` are for `target: flat`; else use a `cut`", key="ranges")
            return self
        if self.target[0].model_fields_set != {"files"}:
            raise JobError("write `target: flat` alone, and its limits as `ranges`", key="target")
        if self.normalize == "target":
            raise JobError("a flat target has no total of its own", key="normalize")
        if len(self.features) > MOST_FEATURES:
            problem = f"no sample fills more than {MOST_FEATURES} dimensions evenly"
            raise JobError(f"{problem}; make fewer features flat", key="features")
        for name, (low, high) in self.ranges.items():
            if name not in self.features:
                raise JobError(
                    f"'{name}' is no feature{suggest(name, self.features)}", key="ranges"
                )
            if low >= high:
                raise JobError(f"the range of '{name}' must rise", key="ranges")
        return self

    @model_validator(mode="after")
    def _known_features(self) -> Self:
        self.assume.check_names(self.features)
        return self

    @model_validator(mode="after")
    def _drawable_map(self) -> Self:
        if self.output.histogram and (not isinstance(self.method, Bins) or len(self.features) > 3):
            problem = "a histogram needs `method: bins` and at most three features"
            raise JobError(problem, key="output.histogram")
        return self
