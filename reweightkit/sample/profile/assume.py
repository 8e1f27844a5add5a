"""The job keys that state what would otherwise be inferred about values and weights."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from reweightkit.errors import JobError, suggest
from reweightkit.record import OneOrMany, Record


class Assume(Record):
    """Each is inferred by default, and `false` turns it off."""

    rounding: bool | dict[str, Annotated[float, Field(ge=0)]] = Field(
        True, description="The step in which a variable is stored, by its name; 0 if it is exact."
    )
    sentinels: bool | dict[str, Annotated[list[float], OneOrMany]] = Field(
        True, description="The values that stand for no measurement, by the feature's name."
    )
    uneven_weights: bool = Field(
        True, description="Whether to even out weights whose size follows the features."
    )

    def check_names(self, variables: Sequence[str]) -> None:
        """Refuse a statement about anything but these."""
        for key, stated in (("rounding", self.rounding), ("sentinels", self.sentinels)):
            for name in stated if isinstance(stated, dict) else ():
                if name not in variables:
                    problem = f"the job has no variable '{name}'{suggest(name, variables)}"
                    raise JobError(problem, key=f"assume.{key}")

    def step(self, variable: str) -> float | None:
        """None if it is to be inferred."""
        if isinstance(self.rounding, dict):
            return self.rounding.get(variable)
        return None if self.rounding else 0.0

    def sentinels_of(self, variable: str) -> list[float] | None:
        """None if they are to be inferred."""
        if isinstance(self.sentinels, dict):
            return self.sentinels.get(variable)
        return None if self.sentinels else []
