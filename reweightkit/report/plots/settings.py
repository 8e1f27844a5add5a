"""What a job may say about its plots."""

from typing import Literal

from pydantic import Field

from reweightkit.record import Record


class PlotSettings(Record):
    format: Literal["pdf", "png"] = Field("pdf", description="The plots' file format.")
    labels: dict[str, str] = Field(
        {}, description="Axis titles, by expression; `$p_T$` is set as mathematics."
    )
    units: dict[str, str] = Field({}, description="Units for the axis titles, by expression.")
    original: str = Field("Original", max_length=200, description="The original's legend entry.")
    target: str = Field("Target", max_length=200, description="The target's legend entry.")
