"""The report of `decorrelate`: on held-out events, with the samples' own weights."""

import math

from reweightkit.decorrelate.sculpting import CutEffect
from reweightkit.report.base import Block, Cell, Figures, Note, Table, brief
from reweightkit.report.branches import ModelSummary, branch_blocks
from reweightkit.report.selection import SelectionReport

_SCULPTED = 6.0  # standard deviations above the value by chance: three times it, for 20 bins


class MethodReport(Figures):
    method: str
    auc: float = math.nan  # null with only one class
    auc_error: float = math.nan
    auc_within_bins: float = math.nan
    cuts: list[CutEffect]
    roc: list[list[float]] = []  # pairs of the background's and the signal's efficiency


class DecorrelateReport(SelectionReport):
    command: str = "decorrelate"
    controls: list[str]
    flat_for: str
    bins: int  # in which sculpting is measured
    dropped: list[str]  # features that the method left out
    peaks: list[tuple[float, float]]  # where the signal lies in each control
    methods: list[MethodReport]  # the job's own comes first
    branches: list[ModelSummary] = []

    def blocks(self) -> list[Block]:
        own = self.methods[0]
        blocks: list[Block] = [self._overview(), *map(self._cuts, range(len(self.controls)))]
        blocks += [*branch_blocks(self.branches), *self.size_notes()]
        if self.dropped:
            blocks.append(Note(f"Left out: {brief(self.dropped, 20)}."))
        most = 1 + _SCULPTED * math.sqrt(2 / max(self.bins - 1, 1))
        if sculpted := [f"{cut.efficiency:.4g}" for cut in own.cuts if cut.sculpting > most]:
            text = f"Cuts change the {self.flat_for}'s shape at the efficiencies {brief(sculpted)}."
            blocks.append(Note(text, "warning"))
        if any(cut.kept < 0.8 * cut.efficiency for cut in own.cuts):
            text = "Many events share a score, so some cuts keep too few; `quantile` parts them."
            blocks.append(Note(text, "warning"))
        return blocks

    def _overview(self) -> Table:
        rows: list[list[Cell]] = []
        for method in self.methods:
            areas = [_shown(f"{a:.4f}") for a in (method.auc, method.auc_within_bins)]
            sculpting = [c.sculpting for c in method.cuts if not math.isnan(c.sculpting)]
            rows.append([method.method, *areas, _shown(f"{max(sculpting, default=math.nan):.1f}")])
        header = ("method", "AUC", "AUC within bins", "worst sculpting (1 by chance)")
        return Table(f"{self.events:,} events, held out", header, rows)

    def _cuts(self, axis: int) -> Table:
        other = "signal" if self.flat_for == "background" else "background"
        rows = []
        for cut in self.methods[0].cuts:
            shape = cut.shapes[axis]
            cells = (
                f"{cut.cut:.4g}",
                f"{cut.kept:.1%}",
                f"{cut.other_kept:.1%}",
                f"{cut.sculpting:.1f}",
                f"{100 * shape.excess:+.1f} ± {100 * shape.excess_error:.1f}",
                f"{100 * shape.slope:+.2g} ± {100 * shape.slope_error:.2g}",
            )
            rows.append([_shown(cell) for cell in cells])
        header = ("score >", self.flat_for, other, "sculpting", "excess [%]", "slope [%/unit]")
        return Table(
            f"What cuts keep, and the {self.flat_for} in {self.controls[axis]}", header, rows
        )


def _shown(text: str) -> str | None:
    return None if "nan" in text else text
