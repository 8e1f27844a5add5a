"""What reweighters, efficiencies and morphs share: a fit for each fold, each with its replicas."""

from abc import abstractmethod
from typing import Self

from reweightkit.arrays import Bytes, Keys
from reweightkit.models.base import Evaluation, Model
from reweightkit.models.events import Events
from reweightkit.stats.keys import fold_of


class FoldedModel(Model):
    """Its outputs are the nominal values, and then the replicas of each, if it has any."""

    seed: int = 0

    @property
    @abstractmethod
    def folds(self) -> int:
        """The number of folds."""

    @abstractmethod
    def _with_replicas(self, chosen: list[int]) -> Self:
        """The same model, with these of its replicas alone."""

    def fold_of(self, key: Keys) -> Bytes:
        """The fold whose fit never saw each event."""
        return fold_of(key, self.folds, self.seed)

    def uses_folds(self, out_of_fold: bool | None) -> bool:
        return bool(out_of_fold) and self.folds > 1

    def uses_keys(self, out_of_fold: bool | None) -> bool:
        return self.uses_folds(out_of_fold)

    def without_replicas(self) -> Self:
        return self._with_replicas([])

    def evaluate_replica(
        self, events: Events, replica: int, out_of_fold: bool | None = None
    ) -> Evaluation:
        result = self._with_replicas([replica]).evaluate(events, out_of_fold)
        replicas = result.values[len(result.values) // 2 :]
        return Evaluation([values[:, 0] for values in replicas], result.status)
