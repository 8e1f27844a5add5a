"""A saved reweighter as `check` needs it: every fold's weight, and the fold of every event."""

from collections import Counter
from dataclasses import replace

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.errors import JobError
from reweightkit.expr import substitute
from reweightkit.models.base import KeyRule, Model, TrainingPart, TrainingSample
from reweightkit.models.events import Events
from reweightkit.models.reweighter import ReweighterModel
from reweightkit.models.sketch import Overlap
from reweightkit.sample.applied import AppliedModel
from reweightkit.sample.dataset import Input
from reweightkit.sample.reader import Query, Reader
from reweightkit.serving.tally import count_status
from reweightkit.validation.guards import weights_in_use


class HeldOutModel:
    is_compared = True  # whether its features are, and its correction goes on top of the weight

    def __init__(self, served: AppliedModel) -> None:
        self.served, self.model = served, served.model
        if not served.named("correction"):
            raise JobError(
                f"{served.file} is no reweighter; write its branches with `apply`, and use them "
                "as a sample's friend",
                text=served.file,
            )
        self.status: Counter[str] = Counter()
        self.is_transfer_factor = False
        self.each_fold: list[Model] = [self.model]
        if isinstance(self.model, ReweighterModel):
            self.is_transfer_factor = self.model.normalize == "target"
            self.each_fold = _apart(self.model.without_replicas())

    def title(self, text: str) -> str:
        """An expression of the model, in the names that the job gave to its variables."""
        define = self.served.define
        return define.get(text) or substitute(text, define)

    def defines(self, side: str) -> dict[str, str]:
        samples = self.model.samples
        return samples[side].define if side == "target" and side in samples else self.model.define

    def query(self, input: Input, side: str) -> Query:
        """What to read of an input, with the keys that training gave to the same rows."""
        model, file = self.model, self.served.file
        if side == "original" and self.is_compared and self._is_in_weight(input):
            raise JobError(
                f"the original's weight holds the correction of {file} already, which `model` "
                "would apply again; take it out of the weight",
                text=input.part.weight,
            )
        query = Query(
            model.features,
            model.categories,
            None,
            None,
            self.defines(side),
            self.served.define,
            each=model.each,
        )
        if len(self.each_fold) == 1:
            return query
        samples = sorted(model.samples.items(), key=lambda item: item[0] != side)
        for sample in (sample for _, sample in samples if parts_with(input, sample)):
            if sample.key.event_id and input.part.event_id not in ([], sample.key.event_id):
                raise JobError(
                    f"{file} took the folds of {input.label} from the event_id "
                    f"[{', '.join(sample.key.event_id)}]; give the same one, or none",
                    key=side,
                )
            return replace(query, key=sample.key)
        keyed = replace(query, key=samples[0][1].key if samples else model.key)
        # Another file without the event numbers holds other events, and any fold will do.
        any_fold = KeyRule(values_behind=model.features, with_entry=True)
        return keyed if _can_read(input, keyed) else replace(query, key=any_fold)

    def _is_in_weight(self, input: Input) -> bool:
        used = {served.checksum for served in weights_in_use(input)}
        return self.served.checksum in used and not self.served.define

    def seen_rows(self, input: Input) -> list[Query]:
        """Queries whose cuts select the rows of an input that no fold is ignorant of."""
        if len(self.each_fold) > 1:
            return []
        parts = [p for sample in self.model.samples.values() for p in parts_with(input, sample)]
        queries = [Query((), cut=part.cut, override=part.define) for part in parts]
        return [query if _can_read(input, query) else Query(()) for query in queries]

    def overlaps(self) -> list[Overlap]:
        """To find the training's rows by their values, where files were merged or skimmed."""
        return [Overlap(sample.sketch) for sample in self.model.samples.values() if sample.sketch]

    def refuse(self, rows: str) -> None:
        raise JobError(
            f"{self.served.file} has no folds and was trained on rows of {rows}, "
            "where it looks better than it is; train it with `folds: 3`, or check other rows",
            text=self.served.file,
        )

    def fold_of(self, events: Events) -> Bytes:
        if isinstance(self.model, ReweighterModel):
            return self.model.fold_of(events.key)
        return np.zeros(len(events), np.uint8)

    def weigh(self, events: Events, fold: Bytes) -> tuple[Floats, Floats | float]:
        """Every fold's correction, (folds, events), and a factor for the sample's own weight."""
        results = [model.evaluate(events) for model in self.each_fold]
        for k, result in enumerate(results):
            self.status.update(count_status(result.status[fold == k]))
        return np.array([result.values[0] for result in results]), 1.0


def _apart(model: ReweighterModel) -> list[Model]:
    """A model for each fold."""

    def only(k: int) -> Model:
        parts = [part.model_copy(update={"folds": [part.folds[k]]}) for part in model.parts]
        return model.model_copy(update={"parts": parts})

    return [only(k) for k in range(model.folds)]


def parts_with(input: Input, sample: TrainingSample) -> list[TrainingPart]:
    """The parts that held this file, or the file that it is our copy of."""
    tree = input.tree
    uuids = {
        tree.uuid,
        *(span.uuid for span in (tree.provenance.inputs if tree.provenance else ())),
    }
    return [
        part
        for part in sample.parts
        if any(file.uuid in uuids and file.entries == tree.entries for file in part.files)
    ]


def _can_read(input: Input, query: Query) -> bool:
    try:
        Reader(input, [query])
    except JobError:
        return False
    return True
