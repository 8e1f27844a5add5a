"""Start values from the data: fit the smooth species alone, and try the peaks that stand out."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.errors import JobError
from reweightkit.splot.density import FLOOR
from reweightkit.splot.goodness import judge
from reweightkit.splot.layout import Layout
from reweightkit.splot.likelihood import Likelihood
from reweightkit.splot.shapes import WIDTH, parameters_of

_SCAN_BINS = 3200
_TRIALS = 6
_HALF_WINDOW = 1.5  # in sigmas: about where a box finds a Gaussian best


@dataclass(frozen=True)
class Bump:
    position: float
    sigma: float
    gain: float
    """The rise of the log likelihood that a box of extra events there would bring."""


def find_bumps(edges: Floats, seen: Floats, smooth: Floats, at: float | None) -> list[Bump]:
    """The distinct windows with the largest excess; around `at` alone, if that is given."""
    count, expected = np.r_[0, np.cumsum(seen)], np.r_[0, np.cumsum(smooth)]
    expected *= count[-1] / expected[-1]
    bins, step = len(seen), edges[1] - edges[0]
    halves = np.unique(np.geomspace(1, bins / 2.5, 22).astype(int))
    if at is None:
        centres = [np.arange(0, bins + 1, max(1, half // 4)) for half in halves]
    else:
        centres = [np.array([np.clip(round((at - edges[0]) / step), 0, bins)])] * len(halves)
    centre, half = np.concatenate(centres), np.repeat(halves, [len(c) for c in centres])
    left, right = np.maximum(centre - half, 0), np.minimum(centre + half, bins)
    inside, due = count[right] - count[left], np.maximum(expected[right] - expected[left], 0.1)
    outside, rest = np.maximum(count[-1] - inside, 1e-9), np.maximum(count[-1] - due, 1e-9)
    gain = np.where(
        inside > due, inside * np.log(inside / due) + outside * np.log(outside / rest), 0
    )
    bumps: list[Bump] = []
    while len(bumps) < _TRIALS and (gain.max() > 0 or not bumps):
        i = gain.argmax() if gain.max() > 0 else np.abs(half - bins // 16).argmin()
        bumps.append(Bump(edges[centre[i]], half[i] * step / _HALF_WINDOW, gain[i]))
        alike = (half < 3 * half[i]) & (3 * half > half[i])
        gain[alike & (np.abs(centre - centre[i]) < half + half[i])] = 0
        gain[(half < half[i]) & (left >= left[i]) & (right <= right[i]) & (gain < gain[i] / 4)] = 0
    return bumps


def check_positions(layout: Layout, simulated: Collection[str]) -> None:
    """The data can show where the peaks are, but not which species is which."""
    for axis in range(len(layout.ranges)):
        peaks = [leaf for leaf in layout.peaks(axis) if leaf.species not in simulated]
        means = [layout.slots[leaf.slots[0]] for leaf in peaks]
        unplaced = {
            s.species: s.name for s in means if s.open and None in (s.given.min, s.given.max)
        }
        if len(unplaced) > 1:
            raise JobError(
                f"the data cannot tell which peak is which: give all but one of "
                f"{', '.join(unplaced.values())} a start value or a formula",
                key="species",
            )


def anchor_polynomials(layout: Layout, likelihood: Likelihood) -> list[int]:
    """A coefficient of each Bernstein polynomial to hold, as their common scale means nothing."""
    anchors = []
    for leaf in layout.leaves():
        if leaf.form.shape == "bernstein" and all(layout.slots[i].free for i in leaf.slots):
            tenths = likelihood.events.spectra[leaf.axis].rebinned(10).weight
            anchors.append(leaf.slots[0 if tenths[0] >= tenths[-1] else -1])
    return anchors


class Search:
    """Finds values near the best fit. The tails of peaks keep their start values."""

    def __init__(self, likelihood: Likelihood, free: list[int]) -> None:
        self.likelihood, self.layout, self.events = likelihood, likelihood.layout, likelihood.events
        self.free = [i for i in free if self.layout.slots[i].role != "tail"]

    def run(self) -> Floats:
        values = self._defaults()
        bumps = [self._bumps(values, axis) for axis in range(len(self.layout.ranges))]
        for axis, found in enumerate(bumps):
            values = self._place(values, axis, found[0])
        if not self.likelihood.is_possible(values):
            raise JobError(
                "the start values give no valid density in the range: check the species' numbers, "
                "their units and the formulas",
                key="species",
            )
        best = self._descend(values)
        for axis, found in enumerate(bumps):
            for bump in found[1:]:
                if bump.gain < found[0].gain / 2 and bump.gain < found[0].gain - 4:
                    if judge(self.layout.mixture(best), self.events, len(self.free)).p_value > 0.01:
                        break
                trial = self._descend(self._place(values, axis, bump))
                best = min(best, trial, key=self.likelihood)
        return best

    def _defaults(self) -> Floats:
        slots, events = self.layout.slots, self.events
        values = np.array([slot.start for slot in slots], float)
        for i in self.layout.yields:
            if slots[i].open:
                values[i] = np.clip(
                    events.total / len(self.layout.yields), slots[i].low, slots[i].high
                )
        for leaf in self.layout.leaves():
            if leaf.slots and (end := slots[leaf.slots[0]]).role == "end" and end.open:
                below, above = events.lowest[leaf.axis], events.highest[leaf.axis]
                margin = (above - below) / 200
                beyond = above + margin if leaf.form.shape == "argus" else below - margin
                values[leaf.slots[0]] = np.clip(beyond, end.low, end.high)
        return values

    def _smooth_spectrum(self, values: Floats, axis: int, edges: Floats) -> Floats:
        """The best that the species can do without the peaks that have yet to be placed."""
        slots = self.layout.slots
        absent = {
            leaf.species
            for leaf in self.layout.peaks(axis)
            if any(slots[i].open or slots[i].given.formula for i in leaf.slots[:2])
        }
        present = [i for i in self.layout.yields if slots[i].species not in absent]
        values = values.copy()
        values[[i for i in self.layout.yields if i not in present]] = 0
        moving = [i for i in self.free if slots[i].role in ("yield", "smooth")]
        moving = [i for i in moving if slots[i].species in self.layout.factors.keys() - absent]
        values = self.likelihood.minimise(self._share_out(values), moving, tolerance=50)
        if not present or not self.likelihood.is_possible(values) or not values[present].sum() > 0:
            return np.ones(len(edges) - 1)
        components = list(self.layout.mixture(values).species.values())
        coarse = edges[::16]
        shares = sum(
            components[i].events * components[i].factors[axis].shares(coarse) for i in present
        )
        return np.repeat(np.maximum(shares, FLOOR), 16)

    def _bumps(self, values: Floats, axis: int) -> list[Bump]:
        """The placements to try for the peak whose position, or else whose width, is open."""
        slots = self.layout.slots
        unknown = [
            x
            for x in self.layout.peaks(axis)
            if any(slots[i].open for i in x.slots[:3] if slots[i].role != "tail")
        ]
        if not unknown:
            return [Bump(0, 0, 0)]
        spectrum = self.events.spectra[axis].rebinned(_SCAN_BINS)
        edges, seen = spectrum.edges[0], spectrum.weight / self.events.unit
        smooth = self._smooth_spectrum(values, axis, edges)
        means = [x.slots[0] for x in unknown]
        if any(slots[i].open for i in means):
            return find_bumps(edges, seen, smooth, None)
        positions = np.nan_to_num(np.array(self.layout.resolve(values))[means])
        found = [find_bumps(edges, seen, smooth, position) for position in positions]
        clearest = max(found, key=lambda bumps: bumps[0].gain)
        # Neighbouring peaks look like one wide one, so a narrow start is always worth a try.
        return [replace(bump, gain=clearest[0].gain) for bump in clearest[:3]]

    def _place(self, values: Floats, axis: int, bump: Bump) -> Floats:
        values, slots, earlier = values.copy(), self.layout.slots, list[str]()
        for leaf in self.layout.peaks(axis):
            species = leaf.species
            widening = 2.0 ** earlier.count(species)  # for the parts of a sum
            earlier.append(species)
            for i, default in zip(
                leaf.slots, parameters_of(leaf.form.shape, 0).values(), strict=True
            ):
                if slots[i].open and default.role == "position":
                    values[i] = (
                        bump.position
                        if slots[i].low <= bump.position <= slots[i].high
                        else slots[i].start
                    )
                elif slots[i].open and default.role == "width":
                    width = bump.sigma * widening * default.start / WIDTH.start
                    values[i] = np.clip(width, slots[i].low, slots[i].high)
        return values

    def _share_out(self, values: Floats) -> Floats:
        """Set the free yields by expectation-maximisation."""
        likelihood, values = self.likelihood, values.copy()
        resolved, which = (
            self.layout.resolve(values),
            [i for i in self.layout.yields if i in self.free],
        )
        densities = np.array(likelihood.model.densities(resolved)) + FLOOR
        yields, seen = np.array(resolved[: len(densities)]), np.array(likelihood.seen(resolved))
        for _ in range(25):
            share = likelihood.points.weight / np.einsum("j,jk", yields, densities)
            yields[which] *= np.maximum(np.einsum("jk,k", densities, share) / seen, 0.5)[which]
        if np.isfinite(yields).all():
            values[which] = np.clip(yields[which], likelihood.low[which], likelihood.high[which])
        return values

    def _descend(self, values: Floats) -> Floats:
        """Settle the background under the peaks as placed, then let the peaks move."""
        level = [i for i in self.free if self.layout.slots[i].role in ("yield", "smooth")]
        values = self.likelihood.minimise(self._share_out(values), level, tolerance=50)
        return self.likelihood.minimise(values, self.free, tolerance=5)
