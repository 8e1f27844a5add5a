"""The log ratio of two samples' densities by any `Method`, for each category and fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.errors import InputError
from reweightkit.models.events import Category, Events
from reweightkit.reweight.method import Fit, Method, Pair
from reweightkit.stats.resampling import Resampling
from reweightkit.stats.special_values import SINGLE_PRECISION
from reweightkit.training.path import FoldData, Training
from reweightkit.training.table import Columns, Table
from reweightkit.trees.binning import Binned, Binning


@dataclass(frozen=True)
class Ratio:
    """One fold's ln(second sample's density / first sample's density), up to a constant."""

    fit: Fit
    replicas: Floats | None  # the predictor's coefficients in each, up to a constant of its own


class RatioFitter:
    """Making one chooses the bins, and encodes the training's two samples into a column `codes`."""

    def __init__(self, training: Training, method: Method, *, within_first: bool = False) -> None:
        """`within_first` leaves the second sample's rows beyond the first's range out of fits."""
        self._training, self._method = training, method
        self._profiles = {category: training.profile(category) for category in training.surveys}
        self.binnings: dict[Category, Binning] = {}
        for category, profile in self._profiles.items():
            subsamples = (found.subsample.events().x for found in training.surveys[category])
            binning = method.binning(*map(profile.for_edges, subsamples))
            self.binnings[category] = profile.marked(binning)

        def numbers(category: Category) -> float:
            rows = sum(found.events for found in training.surveys[category])
            return method.saved_numbers(self.binnings[category], rows, training.options.replicas)

        def columns(category: Category, side: int, events: Events) -> Columns:
            own = {"codes": self.binnings[category].encode(events.x)}
            if side and within_first:
                domain = training.surveys[category][0].domain.widened(SINGLE_PRECISION)
                own["usable"] = ~np.logical_or(*domain.judge(events.x))
                reason = f"no fit uses what lies beyond the {next(iter(training.streams))}'s range"
                training.accounts[side].drop(reason, events.weight[~own["usable"]])
            return own

        training.check_size(numbers)
        width = len(next(iter(self.binnings.values())).edges)
        training.encode(columns, method.bytes_a_row(width))
        for category, (_, second) in training.samples.items() if within_first else ():
            if not second.table()["usable"].any():
                raise _no_overlap(training, category)

    def fit(self, fold: FoldData) -> tuple[Ratio, Pair]:
        """For `Training.fit_folds`; with the rows that gave the structure, as a rule all."""
        method, replicas = self._method, self._training.options.replicas
        tables = fold.tables()
        pair = self._pair(fold, tables)
        method.check(pair)
        others = [partial(self._read, fold, part) for part in range(1, fold.parts)]
        fit = method.fit_to_parts(pair, others, fold.seed)
        size = (1 + replicas) * len(fit.predictor.coefficients())  # not every method knew it
        self._training.check_size(lambda category: size * (category == fold.category))
        if fold.parts == 1:
            if not replicas:
                return Ratio(fit, None), pair
            return Ratio(fit, method.refit(fit.predictor, pair, fold.resampling(tables))), pair

        del pair, tables
        parts = (self._part(fold, part) for part in range(fold.parts))
        rows = method.refit_to_parts(fit.predictor, parts)
        fit = replace(fit, predictor=fit.predictor.with_coefficients(rows[0]))
        return Ratio(fit, rows[1:] if replicas else None), self._read(fold, 0)

    def _part(self, fold: FoldData, part: int) -> tuple[Pair, Resampling]:
        tables = fold.tables(part)
        return self._pair(fold, tables), fold.resampling(tables)

    def _read(self, fold: FoldData, part: int) -> Pair:
        return self._pair(fold, fold.tables(part))

    def _pair(self, fold: FoldData, tables: Sequence[Table]) -> Pair:
        first, second = (Binned(table["codes"], table.weight) for table in tables)
        identity, profile = tuple(t.identity for t in tables), self._profiles[fold.category]
        a, b = (fold.parts // sample.parts for sample in self._training.samples[fold.category])
        binning, walls = self.binnings[fold.category], self._method.walls
        return Pair(binning, first, second, identity, profile.evened, (a, b), walls)


def _no_overlap(training: Training, category: Category) -> InputError:
    (first, second), (inner, outer) = training.streams, training.surveys[category]
    x, domain = outer.subsample.events().x, inner.domain
    inside = (x >= domain.low[:, None]) & (x <= domain.high[:, None])
    j = int((inside | (np.isnan(x) & np.c_[domain.missing])).sum(axis=1).argmin())
    return InputError(
        f"all of the {second}{training.where(category)} lies beyond the {first}: "
        f"{training.features[j] if training.features else f'feature {j}'} runs from "
        f"{outer.domain.low[j]:.6g} to {outer.domain.high[j]:.6g} in the {second}, and from "
        f"{domain.low[j]:.6g} to {domain.high[j]:.6g} in the {first}. Do their units differ?"
    )
