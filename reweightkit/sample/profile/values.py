"""What the samples of a job show about their values: rounding, sentinels and uneven weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from reweightkit.arrays import Floats, Ints
from reweightkit.models.events import Events
from reweightkit.sample.account import Account
from reweightkit.sample.profile.assume import Assume
from reweightkit.sample.profile.excerpt import run_starts
from reweightkit.stats.special_values import (
    MOST_STEPS,
    SINGLE_PRECISION,
    Counted,
    counted,
    is_grid,
    pooled,
    rounded_values,
    sentinels_of,
)

if TYPE_CHECKING:
    from reweightkit.trees.binning import Binned, Binning

_ROWS_A_VALUE, _FEWEST_VALUES = 5, 10  # of a feature that a sample holds coarsely
_GROUPS_A_BIN = 20


@dataclass
class _Precision:
    """How to bring one feature of all samples to the coarsest one's values."""

    step: float = 0.0  # if the job states it
    twins: tuple[Floats, Floats] | None = None  # values that differ only as float and double do
    grid: Floats | None = None
    groups: Floats | None = None  # values that groups of rows share, as a run does its pile-up

    def coarsen(self, values: Floats) -> None:
        if self.step:
            values[:] = np.round(values / self.step) * self.step
        if self.twins:
            lower, upper = self.twins
            index = upper.searchsorted(values).clip(max=len(upper) - 1)
            np.copyto(values, lower[index], where=values == upper[index])
        if (grid := self.grid) is not None:  # values in a hole of the grid, or beyond it, stay
            gaps = np.diff(grid, prepend=-np.inf, append=np.inf)
            reach, index = np.minimum(gaps[:-1], gaps[1:]), _nearest(values, grid)
            np.copyto(values, grid[index], where=np.abs(values - grid[index]) < reach[index])

    def merge_groups(self, values: Floats) -> None:
        """Leave so few values that a bin holds both samples, and many groups of rows."""
        if (groups := self.groups) is not None:
            count = len(groups) // min(_GROUPS_A_BIN, len(groups) // 10)
            kept = groups[np.linspace(0, len(groups) - 1, count).astype(np.int64)][1:-1]
            inside = (values >= groups[1]) & (values <= groups[-2])  # the ends may be sentinels
            values[inside] = kept[_nearest(values[inside], kept)]


class Profile:
    """What the samples of a job show about its features."""

    def __init__(
        self,
        features: Sequence[str],
        samples: Mapping[str, Floats],
        assume: Assume | None = None,
        account: Account | None = None,
    ) -> None:
        """`samples` has each one's `one_row_an_event`. The `account` gets the conclusions."""
        self._assume, self._account = assume or Assume(), account or Account()
        self.sentinels: list[Floats] = []  # of each feature
        self._precisions: list[_Precision] = []
        for j, feature in enumerate(features):
            own = {name: counted(x[j]) for name, x in samples.items()}
            both = pooled(own.values())
            self._precisions.append(precision := self._find_precision(feature, own, both))
            if precision.step or precision.grid is not None or precision.groups is not None:
                both = pooled([_coarsened(precision, both)])  # or each coarse value is a spike
            self.sentinels.append(self._find_sentinels(feature, both))

    def coarsen(self, *samples: Floats) -> None:
        """Bring each (features, events) to the precision of the coarsest sample, in place.

        No weight can change a precision; but a test or a tree would tell a rounded value from an
        exact one, and 0.1 as a float from 0.1 as a double.
        """
        for x in samples:
            for precision, values in zip(self._precisions, x, strict=False):
                precision.coarsen(values)

    def for_edges(self, x: Floats) -> Floats:
        """A copy of (features, events), for bins in which no sample's precision shows."""
        self.coarsen(x := x[: len(self._precisions)].copy())
        for precision, values in zip(self._precisions, x, strict=True):
            precision.merge_groups(values)
        return x

    def marked(self, binning: "Binning") -> "Binning":
        """These bins, knowing their sentinels."""
        return replace(binning, sentinels=self.sentinels)

    def evened(self, *samples: "Binned") -> "Sequence[Binned] | None":
        """The samples with weights that no longer follow the features; None if they do not."""
        from reweightkit.trees.balance import evened

        even = evened(*samples) if self._assume.uneven_weights else None
        if even:
            self._conclude(
                "The size of the weights follows the features, so it is evened out, and light "
                "events count like heavy ones",
                "uneven_weights",
            )
        return even

    def _conclude(self, text: str, key: str) -> None:
        self._account.assumptions.append(f"{text} (`assume.{key}`).")

    def _find_precision(
        self, feature: str, own: Mapping[str, Counted], both: Counted
    ) -> _Precision:
        if (step := self._assume.step(feature)) is not None:
            return _Precision(step)
        if len(own) < 2 or both[1].max(initial=0) < 3:
            return _Precision()
        found = _Precision(twins=_twins(*both))
        if found.twins:
            text = f"Values of {feature} that differ only as a float and a double do count as equal"
            self._conclude(text, "rounding")
            own = {name: pooled([_coarsened(found, mine)]) for name, mine in own.items()}
        coarse = {
            name: mine[0][np.abs(mine[0]) < 1e300]
            for name, mine in own.items()
            if _is_coarser(mine, pooled(other for other in own.values() if other is not mine))
        }
        if not coarse:
            return found
        name = min(coarse, key=lambda name: (not is_grid(coarse[name]), len(coarse[name])))
        if is_grid(values := coarse[name]):
            step = float(np.median(np.diff(values)))
            text = (
                f"The {name} has {feature} in steps of {step:.3g}, so finer values count as rounded"
            )
            self._conclude(text, "rounding")
            return replace(found, grid=values)
        text = f"In the {name}, groups of rows share a value of {feature}, so a bin holds several"
        self._conclude(text, "rounding")
        return replace(found, groups=values)

    def _find_sentinels(self, feature: str, both: Counted) -> Floats:
        if (stated := self._assume.sentinels_of(feature)) is not None:
            return np.array(sorted(stated), np.float64)
        if len(found := sentinels_of(*both)):
            listed = ", ".join(f"{value:.7g}" for value in found)
            self._conclude(f"{feature} = {listed} is set apart from measured values", "sentinels")
        return found


def one_row_an_event(events: Events) -> Floats:
    """The features of rows in order of identity, without the values that candidates repeat."""
    starts = run_starts(events.identity)
    return events.x if len(starts) == len(events) else events.x[:, starts]


def stored_values(
    variable: str,
    chunks: Iterable[Floats],
    limits: tuple[float, float],
    assume: Assume,
    account: Account,
) -> Floats:
    """The values that a rounded variable takes in and near these limits; none, if it is exact."""
    if (step := assume.step(variable)) is None:
        if len(values := rounded_values(chunks, limits)):
            account.assumptions.append(
                f"{variable} comes in steps of {np.median(np.diff(values)):.3g}, so its ranges "
                "end midway between two values (`assume.rounding`)."
            )
        return values
    if not step or (limits[1] - limits[0]) / step > MOST_STEPS:
        return np.empty(0)
    return step * np.arange(limits[0] // step - 1, limits[1] // step + 3)


def _coarsened(precision: _Precision, own: Counted) -> Counted:
    precision.coarsen(values := own[0].copy())
    precision.merge_groups(values)
    return values, own[1]


def _twins(values: Floats, counts: Ints) -> tuple[Floats, Floats] | None:
    """The pairs of frequent values that differ by the rounding of single precision alone."""
    frequent = (counts >= 3) & np.isfinite(values)
    values, shares = values[frequent], counts[frequent] / counts.sum()
    gaps = np.diff(values / 2, prepend=-np.inf, append=np.inf)  # halves cannot overflow
    is_twin = gaps[1:-1] < SINGLE_PRECISION * np.abs(values[1:] / 2)
    is_twin &= gaps[1:-1] < np.minimum(gaps[:-2], gaps[2:]) / 100  # and not a fine grid
    # A continuous feature has a few such pairs by chance, of next to no events.
    return (values[:-1][is_twin], values[1:][is_twin]) if shares[1:][is_twin].sum() > 1e-4 else None


def _is_coarser(own: Counted, other: Counted) -> bool:
    """Whether a sample repeats its values, while the other sample lies between them."""
    finite = np.abs(own[0]) < 1e300
    values, counts = own[0][finite], np.sort(own[1][finite])[:-2]  # without two sentinels
    if len(values) < _FEWEST_VALUES or counts[counts >= _ROWS_A_VALUE].sum() <= counts.sum() / 2:
        return False
    between = other[1] * ((other[0] >= values[0]) & (other[0] <= values[-1]))
    return bool(between[np.isin(other[0], values)].sum() < between.sum() / 2)


def _nearest(values: Floats, grid: Floats) -> Ints:
    return np.searchsorted((grid[:-1] + grid[1:]) / 2, values, side="right")
