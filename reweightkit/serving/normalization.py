"""`normalize: input`: the factors with which corrections keep a sample's total weight."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reweightkit import progress
from reweightkit.arrays import Floats
from reweightkit.errors import InputError, JobError
from reweightkit.models.base import Status
from reweightkit.sample.applied import AppliedModel
from reweightkit.sample.dataset import Dataset
from reweightkit.sample.reader import Reader
from reweightkit.sample.step import ModelStep, as_rows


def keep_total(
    dataset: Dataset, models: Sequence[AppliedModel], chosen: Sequence[int], *, chained: bool
) -> list[AppliedModel]:
    """The models, with the `chosen` ones scaled so that the whole sample keeps its total weight.

    Each keeps it by itself or, `chained`, on top of the corrections before it. A model of objects
    keeps the total weight of those objects.
    """
    used = [i for i, m in enumerate(models) if m.named("correction") and (chained or i in chosen)]
    before, after = np.zeros((2, len(models)), np.longdouble)
    with progress.task("summing the weights", dataset.entries) as advance:
        for input in dataset.inputs:
            steps = {i: ModelStep(models[i].among(input.part.each), input) for i in used}
            if chained and any(step.applied.event_products() for step in steps.values()):
                raise JobError(
                    "with models of objects, `normalize: input` cannot keep the total of "
                    "`product`; find each factor without `product`, and give it as a number",
                    key="output.product",
                )
            reader = Reader(input, [], steps=list(steps.values()))
            for chunk in reader.chunks(width=16):
                earlier: Floats | float = 1.0
                for i, step in steps.items():
                    rows, passed = step.rows(chunk)
                    weight, columns = rows.weight_where(passed) * earlier, step.columns(chunk)
                    for prefix in step.queries:
                        branch = prefix + step.applied.branch
                        correction = as_rows(columns[branch])[0]
                        counts = as_rows(columns[f"{branch}_status"])[0] != Status.CUT.value
                        before[i] += weight[counts].sum(dtype=np.longdouble)
                        after[i] += (weight * correction).sum(dtype=np.longdouble)
                    earlier = earlier * correction if chained else 1.0
                advance(chunk.entries)

    scaled = list(models)
    for i in chosen:
        if not (before[i] > 0 and after[i] > 0):
            raise InputError("the input has no positive total weight to keep")
        # Rounded, so that it depends neither on the chunks nor on how it is typed into a job.
        scaled[i] = replace(models[i], factor=float(f"{before[i] / after[i]:.12g}"))
    return scaled
