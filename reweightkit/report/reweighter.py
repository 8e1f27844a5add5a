"""The report of `train-reweighter`."""

from reweightkit.report.base import Block, Figures, Note, Report, Table
from reweightkit.report.branches import status_notes
from reweightkit.report.coverage import Cancelled, Uncovered


class FeatureClosure(Figures):
    feature: str
    ks_before: float
    ks_after: float


class Driver(Figures):
    features: list[str]
    share: float


class CategoryReport(Figures):
    category: str  # empty for a job without categories
    original_events: int
    target_events: int
    original_weight: float
    target_weight: float
    normalization: float  # the mean correction
    effective_size_before: float
    effective_size: float
    effective_share: float  # of what it was before
    largest_weight: float
    status: dict[str, int]
    closure: list[FeatureClosure]
    uncovered: list[Uncovered]
    cancelled: Cancelled | None


class ReweighterReport(Report):
    command: str = "train-reweighter"
    method: str
    folds: int
    normalize: str
    closure: list[FeatureClosure]  # the largest of the categories
    drivers: list[Driver]
    categories: list[CategoryReport]

    def blocks(self) -> list[Block]:
        events = "held-out events" if self.folds > 1 else "the training events (no folds)"
        worst = ", largest of the categories" if len(self.categories) > 1 else ""
        rows = [(c.feature, f"{c.ks_before:.4f}", f"{c.ks_after:.4f}") for c in self.closure]
        blocks: list[Block] = [
            Table(f"KS distance on {events}{worst}", ("feature", "before", "after"), rows)
        ]
        if self.drivers:
            shown = [d for d in self.drivers if d.share >= 0.005][:10]
            shares = [(" & ".join(d.features), f"{d.share:.0%}") for d in shown]
            blocks.append(Table("What drives the correction", ("features", "share"), shares))
        header = ("", "original", "target", "effective size", "of before", "largest", "mean")
        weights = [
            (
                c.category or "all",
                c.original_events,
                c.target_events,
                round(c.effective_size),
                f"{c.effective_share:.0%}",
                c.largest_weight,
                c.normalization,
            )
            for c in self.categories
        ]
        title = f"Events and weights ({self.method}, normalised to the {self.normalize})"
        blocks.append(Table(title, header, weights))
        for c in self.categories:
            blocks += status_notes(c.category or "Events of the original", c.status)
            blocks += [
                Note(
                    f"{c.category + ': ' if c.category else ''}{gap.share:.2%} of the target lies "
                    f"where {gap.describe()}. The original has next to no events there, so no "
                    "weight can mend it.",
                    "warning",
                )
                for gap in c.uncovered[:5]
            ]
            if c.cancelled:
                where = c.category and f"{c.category}: "
                blocks.append(Note(where + c.cancelled.describe(), "warning"))
        return blocks
