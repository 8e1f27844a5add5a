"""What several candidates in one event do to the errors of `splot`."""

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.models.events import Events
from reweightkit.sample.dataset import Dataset
from reweightkit.sample.key_choice import event_numbers
from reweightkit.sample.reader import Query
from reweightkit.splot.analysis import Result


def may_share_events(dataset: Dataset, query: Query, first: Floats) -> bool:
    """A look that spares most fits the events' keys; `first` has the first rows' variables."""
    return (
        any(part.event_id for part in dataset.parts)
        or np.count_nonzero(first[:, 1:] == first[:, :-1]) > 0.01 * first.shape[1]
        or bool(event_numbers([dataset], query))
    )


def widen_errors(result: Result, events: Events) -> None:
    """A yield's variance sums the squared weights of whole events, and not of their candidates."""
    if result.problem or not (weights := result.weights):
        return
    event, factors = np.unique(events.key, return_inverse=True)[1], {}
    rows = weights(events.x[: weights.variables]) * events.weight
    for name, row in zip(weights.species, rows, strict=True):
        if (estimate := result.yields[name]).error and row.any():
            factor = float(np.sqrt(np.square(np.bincount(event, row)).sum() / np.square(row).sum()))
            result.yields[name] = estimate.model_copy(update={"error": estimate.error * factor})
            factors[name] = factor
    if listed := [f"{f:.2f} for {name}" for name, f in factors.items() if abs(f - 1) > 0.02]:
        result.notes.append(
            f"events have several candidates, so the yields' errors include a factor of "
            f"{', '.join(listed)}; the parameters' errors and the chi-squared count each candidate"
        )
