"""Somebody else's correction, evaluated by correctionlib."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from reweightkit.arrays import Floats
from reweightkit.errors import InputError, JobError
from reweightkit.models.base import Evaluation, Model, Output, Status
from reweightkit.models.events import Events


class ExternalCorrection(Model):
    """The weight is the library's value; 1 where there is no object to look up.

    The `features` are those of the `inputs` that are numbers.
    """

    kind: Literal["correctionlib"] = "correctionlib"
    inputs: list[str]  # for each of the correction's: an expression, or the text itself
    correction: Any = Field(exclude=True)

    def outputs(self) -> list[Output]:
        return [Output()]

    def _evaluate(self, part: int, events: Events, out_of_fold: bool) -> Evaluation:
        missing = np.isnan(events.x).any(axis=0)
        weights, name = np.ones(len(events)), self.correction.name
        arguments = self._arguments(events.x[:, ~missing])
        try:
            weights[~missing] = self.correction.evaluate(*arguments)
        except (RuntimeError, IndexError, ValueError) as error:
            raise InputError(
                f"{name} has no value for some rows: {error!s:.300}; check the `inputs`, "
                "leave those rows out with `cut`, or bring them into range with clip(x, low, high)"
            ) from None
        for row in np.flatnonzero(~np.isfinite(weights))[:1]:
            at = ", ".join(map("{} = {:g}".format, self.features, events.x[:, row]))
            raise InputError(f"the correction {name} is {weights[row]} at {at}")
        return Evaluation([weights], np.int32(Status.MISSING) * np.asarray(missing))

    def _arguments(self, x: Floats) -> list[Any]:
        arguments, columns = [], iter(x)
        for text, variable in zip(self.inputs, self.correction.inputs, strict=True):
            value: Any = text if variable.type == "string" else next(columns)
            if variable.type == "int":
                for wrong in value[(value != np.trunc(value)) | (np.abs(value) >= 2**53)][:1]:
                    problem = f"{variable.name} takes whole numbers, and {text} is {wrong:g}"
                    raise JobError(problem, text=text)
                value = value.astype(np.int64)
            arguments.append(value)
        return arguments
