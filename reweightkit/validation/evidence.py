"""Reading the samples of a `check`: in one pass, the features and what each model makes of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reweightkit import progress
from reweightkit.arrays import Bytes, Floats, Keys
from reweightkit.compare.samples import Side
from reweightkit.config.check import CheckJob
from reweightkit.errors import InputError
from reweightkit.models.events import (
    Category,
    Events,
    Subsample,
    check_category_count,
    describe_category,
)
from reweightkit.sample.dataset import Dataset, Input
from reweightkit.sample.reader import Query, Reader
from reweightkit.stats.keys import uniform
from reweightkit.validation.guards import WeightGuard
from reweightkit.validation.holdout import HeldOutModel

# Of each sample, by default: this many events of a category, and numbers in all. That fits in 2 GB.
MOST_EVENTS, MOST_VALUES = 2_000_000, 32_000_000


@dataclass(frozen=True)
class Evidence:
    """One category of a sample."""

    side: Side
    events: int  # before any were left out
    folds: list[Bytes]  # for each model
    factors: list[Floats]  # for each model, (folds, events); the original's only
    plain: "Evidence | None" = None  # some rows drawn whatever their weight, so light ones too


class Columns:
    """The distinct features and categories: those of the job's models, then its own."""

    def __init__(self, job: CheckJob, models: Sequence[HeldOutModel]) -> None:
        self.job, self.models = job, models
        self._named = [model for model in models if model.is_compared]
        features = [[m.title(text) for text in m.model.features if m.is_compared] for m in models]
        categories = [[m.title(t) for t in m.model.categories if m.is_compared] for m in models]
        self.features = _first_places([*features, job.features])
        self.categories = _first_places([*categories, job.categories])

    def most_events(self, categories: int) -> int:
        """What a category keeps; the comparison adds some numbers of its own for each stage."""
        stages = 1 + bool(self.job.model) + len(self.job.compare)
        width = len(self.features) + sum(1 + len(m.each_fold) for m in self.models) + 4 * stages + 3
        return self.job.max_events or min(
            MOST_EVENTS, max(MOST_VALUES // width // categories, 1000)
        )

    def _defines(self, side: str) -> dict[str, str]:
        return {name: text for m in self._named for name, text in m.defines(side).items()}

    def queries(self, input: Input, side: str) -> list[Query]:
        job = self.job
        own = Query(job.features, job.categories, define=self._defines(side), identity=True)
        return [*(model.query(input, side) for model in self.models), own]


def _first_places(lists: Sequence[Sequence[str]]) -> dict[str, tuple[int, int]]:
    places: dict[str, tuple[int, int]] = {}
    for i, names in enumerate(lists):
        for j, name in enumerate(names):
            places.setdefault(name, (i, j))
    return places


def _priority(events: Events) -> Keys:
    """Keys that keep a row with a chance in proportion to its weight, and so all the heavy ones."""
    return (events.key.view(np.float64) / np.maximum(np.abs(events.weight), 1e-300)).view(np.uint64)


def _resized(subsample: Subsample | None, size: int) -> Subsample:
    resized = Subsample(size)
    if subsample:
        resized.add(subsample.events())
    return resized


class _Plan:
    """How one input is read. Making one looks up every name."""

    def __init__(self, input: Input, queries: list[Query], models: Sequence[HeldOutModel]) -> None:
        self.queries = queries
        self.seen = [(model, query) for model in models for query in model.seen_rows(input)]
        self.reader = Reader(input, [*queries, *(query for _, query in self.seen)])
        compared = [q for q, model in zip(queries, models, strict=False) if model.is_compared]
        self.guard, *_ = [WeightGuard(input, query) for query in (queries[-1], *compared)]


class EvidenceReader:
    """Making one looks up every name and reads no event."""

    def __init__(self, dataset: Dataset, columns: Columns) -> None:
        self._dataset, self._columns = dataset, columns
        self._plan()

    def _plan(self) -> None:
        dataset, columns = self._dataset, self._columns
        self._plans = [
            _Plan(input, columns.queries(input, dataset.name), columns.models)
            for input in dataset.inputs
        ]
        self._has_keys = True

    def read(self) -> dict[Category, Evidence]:
        self._plan()  # now that the events have their identities
        name = self._dataset.name
        kept: dict[Category, Subsample] = {}
        plain: dict[Category, Subsample] = {}
        counts: Counter[Category] = Counter()
        totals: dict[Category, np.longdouble] = defaultdict(np.longdouble)
        for chunk in self._chunks():
            parts = dict(chunk.by_category())
            if parts.keys() - kept.keys():  # the room is shared anew
                check_category_count(count := len(parts.keys() | kept.keys()))
                most = self._columns.most_events(count)
                for category in parts.keys() | kept.keys():
                    kept[category] = _resized(kept.get(category), most)
                    plain[category] = _resized(plain.get(category), max(most // 6, 1000))
            for category, events in parts.items():
                plain[category].add(events)
                kept[category].add(
                    replace(events, key=(first := _priority(events)), identity=first)
                )
                counts[category] += len(events)
                totals[category] += events.weight.sum(dtype=np.longdouble)
        if not kept:
            raise InputError(f"the {name} has no events that pass its cut")

        evidence = {}
        for category in sorted(kept):
            events, total = kept.pop(category).events(), float(totals[category])
            is_thinned, weight = len(events) < counts[category], events.weight
            if is_thinned:  # a light row stands for those like it that were left out
                least = 1 / events.key.view(np.float64).max()
                weight = np.sign(weight) * np.maximum(np.abs(weight), least)
            if not min(total, weight.sum()) > 0:
                where = self.where(category)
                raise InputError(
                    f"the total weight of the {name}{where} is {total:g}, not positive"
                )
            weight = weight * (total / weight.sum()) if is_thinned else weight
            evidence[category] = replace(
                self._unpack(replace(events, weight=weight), counts[category]),
                plain=self._unpack(plain.pop(category).events(), counts[category]),
            )
        return evidence

    def where(self, category: Category) -> str:
        names = list(self._columns.categories)
        return f" where {describe_category(names, category)}" if category else ""

    def _chunks(self) -> Iterator[Events]:
        entries, done = self._dataset.entries, 0
        models = self._columns.models
        overlaps = [(i, overlap) for i, model in enumerate(models) for overlap in model.overlaps()]
        with progress.task(f"reading the {self._dataset.name}", entries) as advance:
            for plan in self._plans:
                for chunk in plan.reader.chunks():
                    plan.guard.check(chunk)
                    for model, query in plan.seen:
                        if chunk.events(query)[0].any():
                            model.refuse(chunk.input.label)
                    answers = [chunk.events(query)[1] for query in plan.queries]
                    for i, overlap in overlaps:
                        overlap.add(answers[i].x[: len(models[i].model.features)])
                    if len(answers[0]):
                        yield self._pack(answers, done, bool(plan.queries[-1].key))
                        done += len(answers[0])
                    advance(chunk.entries)
        for i, overlap in overlaps:
            if overlap.is_certain():
                models[i].refuse(f"the {self._dataset.name}")

    def _pack(self, answers: Sequence[Events], first: int, is_keyed: bool) -> Events:
        """Rows of the features, each model's fold and factors, and the key, to thin as one."""
        columns, weight = self._columns, answers[0].weight
        rows = [answers[i].x[j] for i, j in columns.features.values()]
        for model, events in zip(columns.models, answers, strict=False):
            fold = model.fold_of(events)
            rows.append(fold)
            if self._dataset.name == "original":
                factors, change = model.weigh(events, fold)
                rows, weight = [*rows, *factors], weight * change
        if self._has_keys:  # their upper bits, which a double holds exactly
            rows.append(answers[-1].identity >> np.uint64(11))
        category = [answers[i].category[j] for i, j in columns.categories.values()]
        rank = uniform(answers[-1].identity).view(
            np.uint64
        )  # positive doubles sort as their bits do
        return Events(np.array(rows, float), weight, rank, np.reshape(category, (-1, len(weight))))

    def _unpack(self, events: Events, count: int) -> Evidence:
        row = len(self._columns.features)
        key = events.x[-1].astype(np.uint64) if self._has_keys else None
        side = Side(events.x[:row], events.weight, np.zeros(len(events), np.uint8), key)
        folds, factors = [], []
        for model in self._columns.models:
            end = row + 1 + len(model.each_fold) * (self._dataset.name == "original")
            folds.append(events.x[row].astype(np.uint8))
            factors.append(events.x[row + 1 : end])
            row = end
        return Evidence(side, count, folds, factors)
