"""What is asked of a reweighter's training, and what comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from reweightkit.arrays import Mask
from reweightkit.models.events import Category, describe_category
from reweightkit.models.reweighter import MAX_FOLDS, MAX_REPLICAS, Correction
from reweightkit.record import Record
from reweightkit.reweight.method import Method
from reweightkit.training.survey import Encoded

SIDES = ("original", "target")


class Options(Record):
    """What is asked of every method."""

    normalize: Literal["original", "target"] = Field(
        "original", description="Whose total weight the reweighted original has, in each category."
    )
    folds: int = Field(
        3, ge=1, le=MAX_FOLDS, description="Models to train, each without one share of the events."
    )
    replicas: int = Field(
        0, ge=0, le=MAX_REPLICAS, description="Bootstrap replicas, for statistical uncertainties."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Decides the folds and the replicas.")


@dataclass(frozen=True)
class Totals:
    events: int
    weight: float


@dataclass(frozen=True)
class Trained:
    """The outcome for one category."""

    correction: Correction
    original: Totals
    target: Totals
    drivers: dict[tuple[int, ...], float]


@dataclass(frozen=True)
class Plan:
    method: Method
    options: Options
    categories: Sequence[str] = ()
    keys_mark_events: tuple[bool, bool] = (False, False)  # if not, each row is an event
    features: Sequence[str] = ()  # for messages

    def where(self, category: Category) -> str:
        return f" where {describe_category(self.categories, category)}" if category else ""

    def rows(self, sample: Encoded, k: int) -> Mask:
        """What fold `k` trains on."""
        return sample.usable & (sample.fold != k) if self.options.folds > 1 else sample.usable

    def model_fields(self, trained: Mapping[Category, Trained]) -> dict[str, Any]:
        """The fields of a `ReweighterModel` that training decides."""
        return {
            "categories": self.categories,
            "category_values": list(trained),
            "settings": {"method": self.method.model_dump(mode="json")},
            "normalize": self.options.normalize,
            "seed": self.options.seed,
            "parts": [outcome.correction for outcome in trained.values()],
        }
