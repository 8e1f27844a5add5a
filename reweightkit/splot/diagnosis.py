"""What is wrong with a fit, or worth knowing about it, and what to do."""

from functools import partial

import numpy as np

from reweightkit.splot.bumps import find_bumps
from reweightkit.splot.events import MassEvents
from reweightkit.splot.fit import MassFit
from reweightkit.splot.layout import WIDE, Layout
from reweightkit.splot.likelihood import MassLikelihood
from reweightkit.splot.minimise import minimise

_FIX_THE_SHAPE = "fix the shape of a weak peak (`fixed: true`, or from `simulation`)"
_PLAIN_PEAK = 18  # a gain in log likelihood: six standard deviations
_NEEDED = 8  # likewise: four


def _empty_ends(events: MassEvents) -> str:
    """A range that reaches past the events is the commonest cause of a bad fit."""
    for (low, high), first, last in zip(events.ranges, events.lowest, events.highest, strict=True):
        if max(first - low, high - last) > (high - low) * max(0.01, 20 / events.count):
            return f" (the events span only {first:.6g} to {last:.6g})"
    return ""


def fit_problem(found: MassFit, tolerance: float, events: MassEvents) -> str | None:
    goodness = found.goodness
    if goodness.is_bad(tolerance):
        return (
            f"the fit describes the events badly (p = {goodness.p_value:.2g}, KS distance "
            f"{goodness.ks_distance:.3f} above `tolerance.fit`, {tolerance:g}): see its plot; "
            "add a missing species, choose a shape with tails or a more flexible background, "
            f"narrow the range{_empty_ends(events)}, or {_FIX_THE_SHAPE}"
        )
    if not found.converged:
        return (
            "the fit did not converge: give start values, use fewer parameters or species of less "
            f"alike shapes, or {_FIX_THE_SHAPE}"
        )
    return None


def _stray_peak(found: MassFit, layout: Layout) -> str | None:
    """A peak that has left for another species' place takes that species' events."""
    for axis in range(len(layout.ranges)):
        means = [layout.slots[leaf.slots[0]] for leaf in layout.peaks(axis)]
        for leaf, mine in zip(layout.peaks(axis), means, strict=True):
            if not mine.free or mine.open:
                continue
            end = found.parameters[mine.name].value
            widths = (layout.slots[i].name for i in layout.with_role(leaf, "width"))
            moved = abs(end - mine.start)
            if moved < 2 * min(found.parameters[name].value for name in widths):
                continue
            for other in (slot for slot in means if slot.species != mine.species):
                is_placed = not other.open and not other.given.formula
                place = other.start if is_placed else found.parameters[other.name].value
                if abs(end - place) < moved / 4 and _is_significant(found, mine.species):
                    return (
                        f"the peak of {mine.species} has moved to that of {other.species}: give "
                        f"{mine.name} a `min` and a `max`, or {_FIX_THE_SHAPE}"
                    )
    return None


def _is_significant(found: MassFit, species: str) -> bool:
    events = found.parameters[f"{species}.yield"]
    return events.value > 3.5 * (events.error or 0)


def _missed_peak(found: MassFit, layout: Layout, events: MassEvents) -> str | None:
    """No peak was found where the job's start value led, though there is a plain one elsewhere."""
    for axis in range(len(layout.ranges)):
        means = [layout.slots[leaf.slots[0]] for leaf in layout.peaks(axis)]
        floating = [slot.name for slot in means if slot.free]
        if floating and not any(_is_significant(found, slot.species) for slot in means):
            with np.errstate(all="ignore"):
                bump = find_bumps(events, axis, partial(found.mixture.projection, axis))[0]
            if bump.gain > _PLAIN_PEAK:
                return (
                    f"the fit found no peak, but the events have one at {bump.position:.5g}: start "
                    f"{floating[0]} there, add a species for it, or {_FIX_THE_SHAPE}"
                )
    return None


def _gain(found: MassFit, layout: Layout, events: MassEvents, species: str) -> float:
    """How much the log likelihood loses when the other species must do without this one."""
    likelihood, values = MassLikelihood(layout, events), found.values
    others = [i for i, slot in enumerate(layout.slots) if slot.free and slot.species != species]
    heirs, mine = [i for i in others if i in layout.yields], layout.index[f"{species}.yield"]
    if not heirs or not layout.slots[mine].free:
        return np.inf
    without = values.copy()
    without[heirs], without[mine] = values[heirs] + values[mine] / len(heirs), 0
    with np.errstate(all="ignore"):
        without = minimise(likelihood, without, others)
        return likelihood(without) - likelihood(values)


def _idle_peak(found: MassFit, layout: Layout, events: MassEvents) -> str | None:
    """A very wide peak can take the background's events, and with a small error."""
    values = found.values
    for leaf in (leaf for axis in range(len(layout.ranges)) for leaf in layout.peaks(axis)):
        floats = any(layout.slots[i].free for i in layout.with_role(leaf, "width"))
        if (
            floats
            and layout.breadth(leaf, values) > WIDE
            and _is_significant(found, leaf.species)
            and _gain(found, layout, events, leaf.species) < _NEEDED
        ):
            return (
                f"the peak of {leaf.species} is so wide that the other species describe its "
                f"events nearly as well: widen the range, or {_FIX_THE_SHAPE}"
            )
    return None


def peak_problem(found: MassFit, layout: Layout, events: MassEvents) -> str | None:
    """What a good fit overall can hide when the peaks are small."""
    problem = _stray_peak(found, layout) or _missed_peak(found, layout, events)
    return problem or _idle_peak(found, layout, events)


def fit_notes(found: MassFit, layout: Layout) -> list[str]:
    notes = []
    for name, estimate in found.parameters.items():
        if estimate.state == "at bound":
            notes.append(
                f"{name} is at its bound {estimate.value:.6g}, and held there for the errors"
            )
        elif estimate.state == "undetermined":
            notes.append(f"the events do not determine {name}, which is held for the errors")
    for name in layout.factors:
        floats = any(s.species == name and s.role == "position" and s.free for s in layout.slots)
        if floats and not _is_significant(found, name):
            notes.append(f"the peak of {name} may be a fluctuation: {_FIX_THE_SHAPE}")
    return notes
