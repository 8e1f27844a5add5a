"""From the sums to results with their covariance, by source.

Statistical errors are propagated linearly. Replica r changes a result by a_r, as it resamples the
measured events, and by b_r, as it retrains the models on the same resampling. The statistical
error is the spread of a + b, which holds their correlation where a measured sample was trained on.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Floats, Mask
from reweightkit.measure.tally import Tally


@dataclass(frozen=True)
class Shift:
    """How a variation moves the results. With one side only, the other is its mirror image."""

    up: Floats
    down: Floats

    @property
    def size(self) -> Floats:
        """The larger of the two, with the sign of the way up."""
        larger = np.maximum(np.abs(self.up), np.abs(self.down))
        return np.asarray(np.copysign(larger, self.up - self.down))


@dataclass(frozen=True)
class Results:
    """The first axis runs over the results: of all categories together, then of each in turn."""

    value: Floats
    own: Floats  # the covariance from the measured samples' fluctuations
    sample_errors: Mapping[str, Floats]  # from each of them alone
    resampled: Floats  # a, (results, replicas), less its mean
    retrained: Mapping[str, Floats]  # each model's part of b, likewise
    shifts: Mapping[str, Shift]
    without_events: Mask  # where a count of zero stands behind the error

    @property
    def trainings(self) -> Floats:
        """b: the models' replicas belong together, so their changes add."""
        return sum(self.retrained.values(), np.zeros_like(self.resampled))

    @property
    def follows_own(self) -> Floats:
        """The slope of a + b against a: 1, unless the measured events were trained on."""
        a, b = self.resampled, self.trainings
        spread = (a * a).sum(axis=1)
        return np.asarray(1 + (a * b).sum(axis=1) / np.where(spread > 0, spread, 1))

    def statistical(self) -> Floats:
        """The covariance from the samples and the trainings together.

        The covariance of a is known better than the replicas tell it. So the part of a + b that
        follows a takes the known value, as with any control variate.
        """
        if not self.retrained:
            return self.own
        a, slope = self.resampled, self.follows_own
        known = np.outer(slope, slope) * (self.own - covariance_of(a))
        return np.asarray(covariance_of(a + self.trainings) + known)

    def systematic(self) -> Floats:
        """Each variation is independent of the others, and moves all results together."""
        sizes = np.reshape([shift.size for shift in self.shifts.values()], (-1, len(self.value)))
        return np.asarray(sizes.T @ sizes)


def covariance_of(deviations: Floats) -> Floats:
    """From (results, replicas) deviations from the mean, the results' covariance."""
    return np.asarray(deviations @ deviations.T / (deviations.shape[1] - 1))


def spread_of(deviations: Floats) -> Floats:
    """From (results, replicas) deviations from the mean, each result's standard deviation."""
    return np.asarray(np.sqrt((deviations**2).sum(axis=1) / (deviations.shape[1] - 1)))


def errors_of(covariance: Floats) -> Floats:
    """The roots of the diagonal; a variance below zero counts as zero."""
    return np.asarray(np.sqrt(np.diag(covariance).clip(0)))


def correlation_of(covariance: Floats) -> Floats:
    """NaN for a result without an error."""
    errors = errors_of(covariance)
    with np.errstate(all="ignore"):
        return np.asarray((covariance / np.outer(errors, errors)).clip(-1, 1))


def _exact_where_alone(covariance: Floats, sample_errors: Floats) -> Floats:
    """A result of one sample has that sample's error, whatever others share its events."""
    errors = errors_of(covariance)
    is_alone = (np.count_nonzero(sample_errors, axis=0) == 1) & (errors > 0)
    scale = np.divide(sample_errors.sum(axis=0), errors, out=np.ones(len(errors)), where=is_alone)
    return np.asarray(covariance * np.outer(scale, scale))


def propagate(tally: Tally, replicas: int) -> Results:
    """The results of a finished pass, in which the models had so many replicas."""
    measurement, categories = tally.measurement, tally.categories
    # Each row adds up some categories: all of them and then, if the job has any, each alone.
    views = np.ones((1, len(categories)))
    if categories != [()]:
        views = np.vstack([views, np.eye(len(categories))])

    def evaluate(sums: Floats) -> Floats:
        return measurement.evaluate((views @ sums).T).T.ravel()

    sums, covariance = tally.of_nominal(lambda sums: sums.total), tally.covariance()
    errors = np.sqrt(views @ np.diag(covariance).reshape(sums.shape))
    # Categories together lack events only where each of them does.
    unseen = tally.errors_of_empty_sums()
    unseen = np.where(errors == 0, (views[:, :, None] * unseen).max(axis=1), 0)
    slopes = [
        measurement.jacobian(*view) for view in zip(views @ sums, errors + unseen, strict=True)
    ]
    jacobian = np.vstack([np.kron(view, slope) for view, slope in zip(views, slopes, strict=True)])

    def deviations(changes: Floats) -> Floats:
        moved = jacobian @ changes.reshape(sums.size, replicas)
        return np.asarray(moved - moved.sum(axis=1, keepdims=True) / max(replicas, 1))

    unseen = np.vstack([slope * error for slope, error in zip(slopes, unseen, strict=True)])
    own = jacobian @ covariance @ jacobian.T + np.diag((unseen**2).sum(axis=1))
    sample_errors, apart = {}, tally.covariance(apart=True)
    for k, (sample, place) in enumerate(measurement.sums_of.items()):
        mine = jacobian * np.equal(tally.owner(), k)
        variance = (mine @ apart * mine).sum(axis=1) + (unseen[:, place] ** 2).sum(axis=1)
        sample_errors[sample] = np.sqrt(variance.clip(0))

    value = evaluate(sums)
    sides = {key: evaluate(sums + tally.gather(by)) - value for key, by in tally.varied.items()}
    shifts = {
        name: Shift(up, sides.get((name, "down"), -up))
        for (name, side), up in sides.items()
        if side == "up"
    }
    return Results(
        value=value,
        own=_exact_where_alone(own, np.array(list(sample_errors.values()))),
        sample_errors=sample_errors,
        resampled=deviations(tally.gather(tally.resampled, replicas)),
        retrained={m: deviations(tally.gather(by, replicas)) for m, by in tally.retrained.items()},
        shifts=shifts,
        without_events=np.asarray(unseen.any(axis=1)),
    )
