"""Maps of weights as ROOT histograms: reading a user's, and writing ours."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.errors import InputError, JobError
from reweightkit.formats.provenance import Provenance
from reweightkit.formats.root.histograms import Histogram, read_histogram, write_histograms
from reweightkit.models.domain import Domain
from reweightkit.models.events import describe_category
from reweightkit.models.histogram import HistogramModel
from reweightkit.models.reweighter import Correction, ReweighterModel
from reweightkit.reweight.grid import Grid
from reweightkit.storage import remote
from reweightkit.storage.paths import Place


def read_map(
    place: Place, features: Sequence[str], invalid: float | None
) -> tuple[HistogramModel, str]:
    """The histogram as a model, and its checksum. `invalid` is the weight of unusable bins."""
    name, histogram = read_histogram(place)
    label, edges, contents = remote.redact(place.location), histogram.edges, histogram.values
    if len(edges) != len(features):
        raise JobError(f"{label}:{name} has {len(edges)} axes, but {len(features)} features")
    values = np.array(contents, np.float64).ravel()
    usable = np.isfinite(values) & (values >= 0)
    if not usable.any() or not all((np.diff(axis) > 0).all() for axis in edges):
        raise InputError(f"{label}:{name} has no usable bins")
    values[~usable] = invalid or 0.0
    errors = None
    if histogram.errors is not None:
        errors = np.where(usable, np.nan_to_num(histogram.errors.ravel(), posinf=0), 0.0)
    missing = [False] * len(edges)
    low, high = np.array([(axis[0], np.nextafter(axis[-1], -np.inf)) for axis in edges]).T
    model = HistogramModel(
        branch="rw",
        features=list(features),
        grid=Grid(
            n_features=len(edges), edges=[e[1:-1] for e in edges], missing=missing, values=values
        ),
        domain=Domain(low=low, high=high, missing=missing),
        unusable=np.flatnonzero(~usable).tolist() if invalid is None else [],
        name=name,
        errors=errors,
    )
    return model, hashlib.sha256(model.model_dump_json().encode()).hexdigest()


def write_maps(
    path: Path,
    name: str,
    model: ReweighterModel,
    errors: Sequence[Floats],
    given: Sequence[Sequence[float]],
    provenance: Provenance,
) -> None:
    """A histogram of `apply`'s weights for each category, whose values are added to its name.

    `errors` has one for each cell of each category's grid, and `given` are the user's edges.
    """
    histograms = {}
    for category, part, by_cell in zip(model.category_values, model.parts, errors, strict=True):
        edges = _edges(part, given or [[]] * len(model.features))
        corners = np.meshgrid(*(axis[:-1] for axis in edges), indexing="ij")
        x, shape = np.array([corner.ravel() for corner in corners]), corners[0].shape
        weights = part.evaluate(x, None).values[0]
        error = by_cell[cast(Grid, part.folds[0].predictor).cells(x)]
        error = np.where(np.isnan(error), weights, error)  # an empty cell's weight is a guess
        suffix = "".join(f"_{value:.15g}" for value in category)
        title = describe_category(model.categories, category) if category else model.branch
        histograms[name + suffix] = Histogram(
            edges, weights.reshape(shape), error.reshape(shape), model.features, title
        )
    write_histograms(path, histograms, provenance)


def _edges(part: Correction, given: Sequence[Sequence[float]]) -> list[Floats]:
    """The outer edges are the user's, else just enough to hold the training events."""
    grid = part.folds[0].predictor
    axes = zip(cast(Grid, grid).edges, part.domain.low, part.domain.high, given, strict=True)
    edges = []
    for inner, low, high, own in axes:
        low, high = np.clip([low, high], -1e300, 1e300)
        low = min(low, np.nextafter(inner.min(initial=np.inf), -np.inf))
        high = np.nextafter(inner.max(initial=max(low, high)), np.inf)
        edges.append(np.array(own) if own else np.r_[low, inner, high])
    return edges
