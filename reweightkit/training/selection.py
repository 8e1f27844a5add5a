"""The three ways in which `train-classifier` and `decorrelate` take their events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from reweightkit.arrays import Floats, Mask
from reweightkit.config.selection import SelectionJob
from reweightkit.errors import InputError, JobError, suggest
from reweightkit.expr import defines_behind
from reweightkit.jobs.workspace import Workspace
from reweightkit.models.events import Events
from reweightkit.sample.applied import AppliedModel
from reweightkit.sample.dataset import Dataset, Input
from reweightkit.sample.reader import SAMPLE_ALONE, Chunk, Query
from reweightkit.sample.step import ModelStep, branches_of
from reweightkit.sample.stream import SampleStream, settle_keys
from reweightkit.training.classes import Loaded, load
from reweightkit.validation.guards import WeightGuard, weights_in_use

if TYPE_CHECKING:
    from reweightkit.models.splot import SplotModel


@dataclass(frozen=True)
class Rows:
    """Where things lie in the `x` of a source's events. The signal's share comes last."""

    features: range
    controls: range
    variables: range
    categories: range  # those of the `splot` model

    @classmethod
    def of(cls, *groups: Sequence[str]) -> "Rows":
        ends = np.cumsum([0, *map(len, groups)]).tolist()
        return cls(*map(range, ends, ends[1:]))


class Source:
    """Making one looks up every name, refuses what the weights forbid, and reads no event."""

    def __init__(
        self,
        work: Workspace,
        job: SelectionJob,
        features: Sequence[str],
        controls: Sequence[str] = (),
        *,
        is_score: bool = False,
    ) -> None:
        """`is_score` says that the one feature is a score, which is kept exactly."""
        self._job, self._is_score = job, is_score
        self.inputs = [*features, *controls]
        samples = {"data": job.data, "signal": job.signal, "background": job.background}
        self.datasets = {name: work.open(parts, name) for name, parts in samples.items() if parts}
        self.splot: SplotModel | None = None
        served = self._load_splot(work, job.splot) if job.splot else None
        self.variables = list(job.variable)
        self.fitted: list[str] = []
        query = Query(())
        if self.splot:
            self.variables = self.fitted = self.splot.features
            query = Query((), cut=self.splot.cut, define=self.splot.define)
        elif job.signal_weight:
            self.fitted = _fitted_variables(self.datasets["data"], job.signal_weight)
            self.variables = self.variables or self.fitted
        self._refuse_weighting_twice()

        categories: list[str] = self.splot.categories if self.splot else []
        self.rows = Rows.of(features, controls, self.variables, categories)
        texts = [*self.inputs, *self.variables, *categories, *filter(None, [job.signal_weight])]
        query = replace(query, features=texts)
        keyed_on = self.inputs if is_score else features
        self.streams = {
            name: SampleStream.keyed(dataset, query, keyed_on)
            for name, dataset in self.datasets.items()
        }
        if len({tuple(d.parts[0].event_id) for d in self.datasets.values()}) > 1:
            raise JobError(
                "signal and background need the same event_id; `define` can rename branches",
                key="background",
            )

        if data := self.streams.get("data"):
            learned_from = replace(query, features=self.inputs)
            for input, guards in zip(data.dataset.inputs, data.guards, strict=True):
                if served and self.splot:
                    guards.append(_FitGuard(input, learned_from, served, self.splot, self.species))
                else:
                    guards.append(WeightGuard(input, learned_from, job.signal_weight))

    @property
    def species(self) -> str:
        return self._job.signal_species or "signal"

    def _refuse_weighting_twice(self) -> None:
        for input in self.datasets["data"].inputs if self.fitted else ():
            for model in weights_in_use(input):
                if model.kind == "splot" and set(model.rule.not_for) & set(self.fitted):
                    raise JobError(
                        f"the weight '{input.part.weight}' would subtract the background a second "
                        "time; leave the sWeight out of the sample's `weight`",
                        key="data.weight",
                    )

    def _load_splot(self, work: Workspace, location: str) -> AppliedModel:
        from reweightkit.models.splot import SplotModel

        model, checksum = work.load_model(location)
        if not isinstance(model, SplotModel):
            raise InputError(f"{location} is a {model.kind} model, not one that `splot` wrote")
        if self.species not in model.species:
            raise JobError(
                f"the fit has no species '{self.species}', so name the signal with "
                f"`signal_species`{suggest(self.species, model.species)}",
                key="signal_species" if self._job.signal_species else "splot",
            )
        self.splot = model
        return AppliedModel(model, checksum)

    def load(self, folds: int, *, with_variables: bool = False) -> Loaded:
        """`exact` holds the feature if it is a score, the controls, and perhaps the variables."""
        settle_keys(*self.streams.values())  # one rule, so that `apply` finds any event's fold
        needed = [*self.rows.features] * self._is_score + [*self.rows.controls]
        streams = {name: _Shared(self, name, needed) for name in self.streams}
        exact = needed + [*self.rows.variables] * with_variables
        loaded = load(streams, len(self.rows.features), exact, folds, self._job.seed)
        for name in self._job.needed_classes():
            total = float(getattr(loaded.events, name).sum())
            if not 0 < total < np.inf:
                raise InputError(f"the total weight of the {name} is {total:g}, not positive")
        return loaded

    def fit_events(self, events: Events) -> Events:
        """As the `splot` model sees them."""
        x, category = events.x[[*self.rows.variables]], events.x[[*self.rows.categories]]
        return replace(events, x=x, category=category)

    def signal_share(self, name: str, events: Events) -> Floats:
        """NaN for the events that the weights say nothing about."""
        if self.splot:
            result = self.splot.evaluate(self.fit_events(events))
            share = result.values[self.splot.species.index(self.species)]
            return np.where(result.status == 0, share, np.nan)
        if not self._job.signal_weight:
            return np.full(len(events), float(name == "signal"))
        share = events.x[-1]
        if not np.isfinite(share[events.weight != 0]).all():
            raise InputError(
                f"the signal weight '{self._job.signal_weight}' is not finite for some events; "
                "cut them away"
            )
        # `splot` gives exactly 0 to the rows that it did not fit.
        return np.where(share == 0, np.nan, share) if self.fitted else share

    def model_fields(self, inputs: Sequence[int]) -> dict[str, Any]:
        """What a `ScoreModel` on these rows of `x` remembers of the samples."""
        samples = {name: stream.record() for name, stream in self.streams.items()}
        first, *others = samples.values()
        own = {name for d in self.datasets.values() for part in d.parts for name in part.define}
        known = {k: v for k, v in (self.splot.define if self.splot else {}).items() if k not in own}
        known |= {
            k: v for k, v in first.define.items() if all(o.define.get(k) == v for o in others)
        }
        features = [self.inputs[j] for j in inputs]
        texts = [*features, *first.key.event_id, *first.key.values_behind, *self.fitted]
        return {
            "features": features,
            "define": {name: known[name] for name in defines_behind(texts, known)},
            "key": first.key,
            "samples": samples,
            "fitted": self.fitted,
            "seed": self._job.seed,
        }


@dataclass(frozen=True)
class _Shared:
    """A sample's usable events, with the signal's share of each one's weight as the last row."""

    source: Source
    name: str
    needed: list[int]

    def __iter__(self) -> Iterator[Events]:
        for events in self.source.streams[self.name]:
            share = self.source.signal_share(self.name, events)
            events = replace(
                events, x=np.vstack([events.x[: self.source.rows.categories.stop], share])
            )
            usable = (events.weight != 0) & ~np.isnan(events.x[[*self.needed, -1]]).any(axis=0)
            if usable.any():
                yield events if usable.all() else events[usable]


class _FitGuard(WeightGuard):
    """For sWeights that are computed on the way, in place of being read."""

    def __init__(
        self, input: Input, query: Query, served: AppliedModel, model: "SplotModel", species: str
    ) -> None:
        super().__init__(
            input, query, f"{model.branch}_{species}", [ModelStep(served, input).record()]
        )
        self._model = model

    def _weighted(self, chunk: Chunk) -> Mask:
        scope = chunk.scope(Query.of(self._model))
        x = np.array([scope.numbers(text) for text in self._model.features])
        return self._model.parts[0].covers(x) & scope.mask(self._model.cut or "1")


def _fitted_variables(dataset: Dataset, weight: str) -> list[str]:
    """Those that the provenance of the weight's branches names, in this sample's terms."""
    input = next((input for input in dataset.inputs if input.tree.entries), dataset.inputs[0])
    found = []
    for model in weights_in_use(input, weight):
        for variable, branches in model.rule.not_for.items() if model.kind == "splot" else ():
            if branches_of(variable, SAMPLE_ALONE.defines(input)) == set(branches):
                found.append(variable)
            else:  # it stood for a define of the fit's own
                found += [name if name.isidentifier() else f"`{name}`" for name in branches]
    return list(dict.fromkeys(found))
