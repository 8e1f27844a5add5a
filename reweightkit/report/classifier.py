"""The report of `train-classifier`."""

from reweightkit.classify.cuts import Cut
from reweightkit.classify.performance import CalibrationBin
from reweightkit.report.base import Block, Cell, Figures, Note, Table, brief
from reweightkit.report.branches import ModelSummary, branch_blocks
from reweightkit.report.selection import SelectionReport


class Importance(Figures):
    feature: str
    share: float  # of what the trees gained


class Revealing(Figures):
    name: str
    correlation: float  # of its rank with the variables, within a species; null without them
    tells_weights: bool  # a class's weight is negative in some range of it


class SidebandTest(Figures):
    """A classifier of the background's lower half in a variable against its upper half."""

    variable: str
    auc: float
    error: float
    revealing: list[str]  # what it leans on, if it succeeds


class ClassifierReport(SelectionReport):
    command: str = "train-classifier"
    method: str
    folds: int
    labelled: bool
    signal: float
    background: float
    trees: list[int]
    auc: float
    auc_error: float
    training_auc: float
    roc: list[list[float]]  # pairs of the background's and the signal's efficiency
    calibration_error: float
    calibration: list[CalibrationBin]
    importance: list[Importance]
    background_under_peak: float  # the share of the background that the scan counts
    window: str  # where the scan counts; empty for everywhere
    figure_of_merit: str
    best_cut: Cut | None
    why_no_best_cut: str | None
    scan: list[Cut]
    variables: list[str]
    revealing: list[Revealing]
    sideband_tests: list[SidebandTest]
    score_dependence: Revealing | None
    branches: list[ModelSummary] = []

    def revealing_features(self) -> list[str]:
        together = (name for test in self.sideband_tests for name in test.revealing)
        return list(dict.fromkeys([*(found.name for found in self.revealing), *together]))

    def is_no_probability(self, tolerance: float) -> str | None:
        """Why, if the score comes from a subtraction and follows the mass beyond the tolerance."""
        if self.labelled or not (found := self.score_dependence) or tolerance >= 1:
            return None
        if found.correlation > tolerance:
            fault = (
                f"the score follows {' and '.join(self.variables)} (correlation "
                f"{found.correlation:.2f}, above the `tolerance` {tolerance:g})"
            )
        elif found.tells_weights:
            fault = "the score tells which events were subtracted"
        else:
            return None
        names = brief(self.revealing_features(), 20) or "the features that reveal the mass"
        return f"{fault}, so it is no probability: leave out {names}, or train on labelled samples"

    def _best_cut(self) -> list[Block]:
        if not self.best_cut:
            return [Note(f"No best cut: {self.why_no_best_cut}.")]
        cuts = [("none", self.scan[0]), (f"score > {self.best_cut.cut!r}", self.best_cut)]
        rows = [(name, cut.signal, cut.background, cut.significance) for name, cut in cuts]
        table = Table("The best cut", ("cut", "signal", "background", self.figure_of_merit), rows)
        return [table, Note(f"It counts the events {self.window}.")] if self.window else [table]

    def blocks(self) -> list[Block]:
        figures: list[tuple[str, Cell]] = [
            ("AUC", f"{self.auc:.4f} ± {self.auc_error:.4f}"),
            ("AUC on events that were trained on", f"{self.training_auc:.4f}"),
            ("mean calibration error", f"{self.calibration_error:.4f}"),
            ("trees in a fold", round(sum(self.trees) / self.folds)),
        ]
        shares = [(i.feature, f"{i.share:.1%}") for i in self.importance[:10] if i.share]
        return [
            Table(
                f"{self.events:,} events, held out in {self.folds} folds",
                ("figure", "value"),
                figures,
            ),
            *[Table("What the score leans on", ("feature", "share"), shares)] * bool(shares),
            *self._best_cut(),
            *branch_blocks(self.branches),
            *self.size_notes(),
            *self._notes(),
        ]

    def _notes(self) -> list[Note]:
        notes, mass = [], " and ".join(self.variables) or "the variable behind the weights"
        if abs(self.auc - 0.5) <= 3 * self.auc_error + 1e-9:
            notes.append(Note("The features do not tell signal from background.", "warning"))
        if names := self.revealing_features():
            harm = "" if self.labelled else "bias the training and "
            notes.append(
                Note(
                    f"Features that reveal {mass}: {brief(names, 20)}. They can {harm}sculpt a "
                    "peak; leave them out, or see `decorrelate`.",
                    "warning",
                )
            )
        if self.score_dependence:
            notes.append(Note(f"The score depends on {mass}: a cut changes its shape.", "warning"))
        elif self.sideband_tests and not names:
            notes.append(Note(f"No feature was found to reveal {mass}.", "good"))
        return notes
