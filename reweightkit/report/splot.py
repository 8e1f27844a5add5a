"""What `splot` found."""

import math

from reweightkit.report.base import Block, Cell, Figures, Note, Report, Table
from reweightkit.report.branches import ModelSummary, status_notes
from reweightkit.report.dependence import FeatureDependence, SidebandClassifier


class FittedValue(Figures):
    value: float
    error: float | None
    state: str

    def row(self, name: str) -> list[Cell]:
        """Rounded to three digits of the error."""
        state = "" if self.state == "free" else self.state
        if not self.error:
            return [name, f"{self.value:.7g}", None, state]
        digits = max(0, 2 - math.floor(math.log10(self.error)))
        return [name, f"{self.value:.{digits}f}", f"{self.error:.{digits}f}", state]


class FitReport(Figures):
    parameters: dict[str, FittedValue]
    covariance: list[list[float]]  # of the parameters, in their order
    converged: bool
    chi2: float
    ndf: int
    p_value: float
    ks_distance: float

    def blocks(self, where: str, yields: bool) -> list[Block]:
        shown = {k: v for k, v in self.parameters.items() if yields or not k.endswith(".yield")}
        rows = [value.row(name) for name, value in shown.items()]
        goodness = Note(
            f"Fit{where}: chi2/ndf = {self.chi2:.1f}/{self.ndf}, p = {self.p_value:.2g}, "
            f"KS distance {self.ks_distance:.4f}."
        )
        header = ("parameter", "value", "error", "")
        return [Table(f"Parameters{where}", header, rows), goodness] if rows else [goodness]


class CategoryFit(Figures):
    category: str
    events: int
    yields: dict[str, FittedValue]  # the sums of the weights
    fit: FitReport | None
    sideband_scale: float | None
    in_use: list[str] = []  # the species whose bias decides
    dependence: list[FeatureDependence] = []
    classifiers: list[SidebandClassifier] = []
    notes: list[str]
    problem: str | None

    def biased(self, tolerance: float) -> dict[str, dict[str, float]]:
        """For each species whose weights are further off than this: the features, and how far."""
        found: dict[str, dict[str, float]] = {}
        for feature in self.dependence:
            for species, bias in feature.biases.items():
                if bias > tolerance:
                    found.setdefault(species, {})[feature.feature] = bias
        return found

    def blocks(self) -> list[Block]:
        where, blocks = f" ({self.category})" if self.category else "", list[Block]()
        if self.yields:
            rows = [value.row(name)[:3] for name, value in self.yields.items()]
            title = f"Yields of {self.events:,} events{where}"
            blocks.append(Table(title, ("species", "yield", "error"), rows))
        if self.fit:
            fitted = (v for name, v in self.fit.parameters.items() if name.endswith(".yield"))
            plain = all(value.state == "free" for value in fitted)
            is_repeat = plain and bool(self.yields) and self.sideband_scale is None
            blocks += self.fit.blocks(where, yields=not is_repeat)
        if self.sideband_scale is not None:
            blocks.append(Note(f"The sidebands are scaled by {self.sideband_scale:.5g}."))
        if self.dependence:
            header = ("feature", "correlation", "p", f"bias of {', '.join(self.in_use)}", "")
            rows = [feature.row() for feature in self.dependence]
            blocks.append(Table(f"Dependence on the fitted variable{where}", header, rows))
        blocks += [test.note() for test in self.classifiers]
        return blocks + [Note(f"{note}.", "warning") for note in self.notes]


class SplotReport(Report):
    command: str = "splot"
    method: str
    variables: list[str]
    simulation: dict[str, FitReport] = {}
    categories: list[CategoryFit] = []
    branches: list[ModelSummary] = []

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for name, fit in self.simulation.items():
            blocks += fit.blocks(f" (simulation of {name})", yields=False)
        for category in self.categories:
            blocks += category.blocks()
        for model in self.branches:
            blocks += status_notes(f"{model.branch}_status", model.status)
        return blocks
