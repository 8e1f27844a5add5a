"""Measured histograms and their variations, under the names that Combine and pyhf expect."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from reweightkit.errors import JobError
from reweightkit.formats.root.histograms import RootHistogram
from reweightkit.measure.measurement import Measurement
from reweightkit.measure.templates import templates
from reweightkit.measure.uncertainty import Results, Shift


def named_templates(
    measurement: Measurement,
    results: Results,
    categories: Sequence[Mapping[str, float]],
    eigenvectors: int,
) -> dict[str, RootHistogram]:
    """`NAME`, `NAME_VARIATIONUp` and `NAME_VARIATIONDown`; those of a category in its folder."""
    places = [
        (folder + name, name, measurement.place(name, view))
        for view, folder in enumerate(["", *map(_folder, categories)])
        for name in measurement.axes
    ]
    found = templates(results, [bins for _, _, bins in places], eigenvectors)
    shapes = [(f"eigen{k + 1}", Shift(v, -v)) for k, v in enumerate(found.eigenvectors)]
    histograms: dict[str, RootHistogram] = {}
    for path, name, bins in places:
        axis, nominal = measurement.axes[name], np.nan_to_num(results.value[bins])
        # A fit cannot take the negative yield that a mirrored shift may give.
        floor = np.where((nominal >= 0) & (name in measurement.measured), 0, -np.inf)
        variants = [(path, nominal)]
        for source, shift in (*results.shifts.items(), *shapes):
            for side, change in (("Up", shift.up), ("Down", shift.down)):
                moved = np.maximum(nominal + np.nan_to_num(change[bins]), floor)
                variants.append((f"{path}_{source}{side}", moved))
        for key, values in variants:
            if key in histograms:
                raise JobError(f"two histograms would be named {key}", key="output.histograms")
            errors = found.bin_errors[bins]
            histograms[key] = RootHistogram(
                [np.array(axis.edges)], values, errors, [axis.expression]
            )
    return histograms


def _folder(category: Mapping[str, float]) -> str:
    """`year_2016/`, and `charge_m1/` or `energy_13p6/` for a sign or a point."""
    spelling = str.maketrans({"-": "m", ".": "p", "+": ""})
    words = (f"{name}_{f'{value:.15g}'.translate(spelling)}" for name, value in category.items())
    return re.sub(r"[^A-Za-z0-9]+", "_", "_".join(words)).strip("_") + "/"
