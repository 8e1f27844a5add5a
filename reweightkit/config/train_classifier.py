"""The job of `train-classifier`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reweightkit.classify.selection import Scheme
from reweightkit.config.common import Formulas, TrainerOutput
from reweightkit.config.selection import SelectionJob
from reweightkit.models.folds import MAX_FOLDS
from reweightkit.record import ByName
from reweightkit.validation.signal_window import BestCut


class TrainClassifierJob(SelectionJob):
    """Learn the probability that an event is signal, from weighted data or labelled samples."""

    features: Formulas = Field(min_length=1, description="What the score may depend on.")
    method: Annotated[Scheme, ByName] = Field(
        Scheme(), description="A method's name, or a mapping with its settings."
    )
    folds: int = Field(
        5, ge=2, le=MAX_FOLDS, description="Models to train, each without one share of the events."
    )
    best_cut: BestCut = Field(BestCut(), description="The mass window and the figure of merit.")
    tolerance: float = Field(
        0.1,
        gt=0,
        le=1,
        description="How far a score from a subtraction may follow the mass, as a correlation.",
    )
    output: TrainerOutput = Field(TrainerOutput(), description="What to write.")

    @model_validator(mode="after")
    def _known_features(self) -> Self:
        self.assume.check_names(self.features)
        return self
