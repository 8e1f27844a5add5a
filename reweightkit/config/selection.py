"""The keys that `train-classifier` and `decorrelate` share."""

from typing import Self

from pydantic import Field, model_validator

from reweightkit.config.common import Formulas
from reweightkit.errors import JobError
from reweightkit.expr import Formula
from reweightkit.record import Record
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.sample.part import Location, Sample
from reweightkit.sample.profile.assume import Assume


class SelectionJob(Record):
    """Events come as `data` with `splot`, as `data` with `signal_weight`, or as two samples."""

    data: Sample | None = Field(None, description="Signal and background together.")
    splot: Location | None = Field(
        None, description="The `splot` model, of sWeights or sidebands, that tells them apart."
    )
    signal_species: str | None = Field(
        None, description="The model's species that is the signal, if it is not named `signal`."
    )
    signal_weight: Formula | None = Field(
        None,
        description="In place of `splot`: the signal's share of each event, such as an sWeight.",
    )
    signal: Sample | None = Field(None, description="In place of `data`: the signal alone.")
    background: Sample | None = Field(None, description="In place of `data`: the background alone.")
    variable: Formulas = Field(
        [],
        max_length=2,
        description="The mass, for the report and plots; weights from `splot` know theirs.",
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Decides the folds.")
    assume: Assume = Field(Assume(), description="What is otherwise inferred about the values.")
    plots: PlotSettings = Field(PlotSettings(), description="How the plots look.")

    def needed_classes(self) -> tuple[str, ...]:
        return "signal", "background"

    @model_validator(mode="after")
    def _one_way_to_take_events(self) -> Self:
        if self.data:
            for key in (key for key in ("signal", "background") if getattr(self, key)):
                raise JobError("give either `data`, or `signal` and `background`", key=key)
            if (self.splot is None) == (self.signal_weight is None):
                raise JobError("`data` needs either `splot` or `signal_weight`", key="data")
        else:
            for key in (key for key in ("splot", "signal_weight") if getattr(self, key)):
                raise JobError(f"`{key}` needs the sample `data`", key=key)
            for key in (key for key in self.needed_classes() if not getattr(self, key)):
                raise JobError(
                    f"the sample `{key}` is missing; or give `data` with `splot` or `signal_weight`"
                )
        if self.signal_species and not self.splot:
            raise JobError("`signal_species` needs `splot`", key="signal_species")
        if self.variable and self.splot:
            raise JobError("the `splot` model knows its variable", key="variable")
        return self
