"""Reading the samples of a `check`: in one pass, the features and what each model makes of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reweightkit import progress
from reweightkit.arrays import Bytes, Floats
from reweightkit.compare.samples import Side
from reweightkit.config.check import CheckJob
from reweightkit.errors import InputError
from reweightkit.io.dataset import Dataset, Input
from reweightkit.io.guards import WeightGuard
from reweightkit.io.reader import Query, Reader
from reweightkit.jobs.holdout import HeldOutModel
from reweightkit.models.base import KeyRule
from reweightkit.models.events import (
    Category,
    Events,
    Subsample,
    check_category_count,
    describe_category,
)
from reweightkit.stats.keys import hash_columns


@dataclass(frozen=True)
class Evidence:
    """One category of a sample."""

    side: Side
    events: int  # before any were left out
    folds: list[Bytes]  # for each model
    factors: list[Floats]  # for each model, (folds, events); the original's only


class Columns:
    """The distinct features and categories: the models' own, then the job's."""

    def __init__(self, job: CheckJob, models: Sequence[HeldOutModel]) -> None:
        self.job, self.models = job, models
        features = [[m.title(text) for text in m.model.features] for m in models]
        categories = [[m.title(text) for text in m.model.categories] for m in models]
        self.features = _first_places([*features, job.features])
        self.categories = _first_places([*categories, job.categories])

    def queries(self, input: Input, side: str) -> list[Query]:
        define = {name: text for m in self.models for name, text in m.defines(side).items()}
        key = KeyRule(event_id=input.part.event_id) if input.part.event_id else None
        own = Query(self.job.features, self.job.categories, key, define=define)
        return [*(model.query(input, side) for model in self.models), own]


def _first_places(lists: Sequence[Sequence[str]]) -> dict[str, tuple[int, int]]:
    places: dict[str, tuple[int, int]] = {}
    for i, names in enumerate(lists):
        for j, name in enumerate(names):
            places.setdefault(name, (i, j))
    return places


class EvidenceReader:
    """Making one looks up every name and reads no event."""

    def __init__(self, dataset: Dataset, columns: Columns) -> None:
        self._dataset, self._columns = dataset, columns
        self._has_event_id = all(part.event_id for part in dataset.parts)
        self._plans = []
        for input in dataset.inputs:
            queries = columns.queries(input, dataset.name)
            seen = [(model, query) for model in columns.models for query in model.seen_rows(input)]
            reader = Reader(input, [*queries, *(query for _, query in seen)])
            self._plans.append((reader, queries, seen, [WeightGuard(input, q) for q in queries]))

    def read(self) -> dict[Category, Evidence]:
        name = self._dataset.name
        kept: dict[Category, Subsample] = defaultdict(
            lambda: Subsample(self._columns.job.max_events)
        )
        counts: dict[Category, int] = defaultdict(int)
        totals: dict[Category, np.longdouble] = defaultdict(np.longdouble)
        for chunk in self._chunks():
            for category, events in chunk.by_category():
                kept[category].add(events)
                counts[category] += len(events)
                totals[category] += events.weight.sum(dtype=np.longdouble)
            check_category_count(len(kept))
        if not kept:
            raise InputError(f"the {name} has no events that pass its cut")

        evidence = {}
        for category in sorted(kept):
            events, total = kept.pop(category).events(), float(totals[category])
            if not min(total, events.weight.sum()) > 0:
                where = self.where(category)
                raise InputError(
                    f"the total weight of the {name}{where} is {total:g}, not positive"
                )
            if len(events) < counts[category]:  # those that are kept stand for all
                events = replace(events, weight=events.weight * (total / events.weight.sum()))
            evidence[category] = self._unpack(events, counts[category])
        return evidence

    def where(self, category: Category) -> str:
        names = list(self._columns.categories)
        return f" where {describe_category(names, category)}" if category else ""

    def _chunks(self) -> Iterator[Events]:
        entries, done = sum(input.tree.entries for input in self._dataset.inputs), 0
        models = self._columns.models
        overlaps = [(i, overlap) for i, model in enumerate(models) for overlap in model.overlaps()]
        with progress.task(f"reading the {self._dataset.name}", entries) as advance:
            for reader, queries, seen, guards in self._plans:
                for chunk in reader.chunks():
                    guards[0].check(chunk)
                    for model, query in seen:
                        if chunk.events(query)[0].any():
                            model.refuse(chunk.input.label)
                    answers = [chunk.events(query)[1] for query in queries]
                    for i, overlap in overlaps:
                        overlap.add(answers[i].x)
                    if len(answers[0]):
                        yield self._pack(answers, done)
                        done += len(answers[0])
                    advance(chunk.entries)
        for i, overlap in overlaps:
            if overlap.is_certain():
                models[i].refuse(f"the {self._dataset.name}")

    def _pack(self, answers: Sequence[Events], first: int) -> Events:
        """Rows of the features, then of each model's fold and factors, to be thinned as one."""
        columns, count = self._columns, len(answers[0])
        rows = [answers[i].x[j] for i, j in columns.features.values()]
        for model, events in zip(columns.models, answers, strict=False):
            fold = model.fold_of(events)
            rows.append(fold)
            if self._dataset.name == "original":
                rows += list(model.factors(events, fold))
        category = [answers[i].category[j] for i, j in columns.categories.values()]
        number = answers[-1].key if self._has_event_id else np.arange(first, first + count)
        key = hash_columns([number], count)
        return Events(np.array(rows), answers[0].weight, key, np.reshape(category, (-1, count)))

    def _unpack(self, events: Events, count: int) -> Evidence:
        row = len(self._columns.features)
        event = events.key if self._has_event_id else None
        side = Side(events.x[:row], events.weight, np.zeros(len(events), np.uint8), event)
        folds, factors = [], []
        for model in self._columns.models:
            end = row + 1 + len(model.each_fold) * (self._dataset.name == "original")
            folds.append(events.x[row].astype(np.uint8))
            factors.append(events.x[row + 1 : end])
            row = end
        return Evidence(side, count, folds, factors)
