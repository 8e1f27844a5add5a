"""`check`: judge whether two samples agree, on events that the models never saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from reweightkit.compare.comparison import Comparison, compare
from reweightkit.compare.coverage import cancellation, uncovered, uncovered_share
from reweightkit.compare.samples import Reweighting
from reweightkit.compare.verdict import judge
from reweightkit.config.check import CheckJob
from reweightkit.errors import InputError
from reweightkit.jobs.workspace import RunOptions, Workspace
from reweightkit.models.events import describe_category
from reweightkit.report.base import Report
from reweightkit.report.check import CategoryCheck, CheckReport, ModelStatus, Stage, StageCheck
from reweightkit.report.coverage import Cancelled, Uncovered
from reweightkit.sample.profile.identity import Identities
from reweightkit.sample.profile.values import Profile
from reweightkit.stats.weighted import effective_size
from reweightkit.trees import balance
from reweightkit.trees.binning import Binned, Binning
from reweightkit.validation.evidence import Columns, Evidence, EvidenceReader
from reweightkit.validation.holdout import HeldOutModel
from reweightkit.validation.written_weights import written_weights

if TYPE_CHECKING:
    from reweightkit.report.plots.style import Plot

_BEST_FIRST = ("agree", "inconclusive", "differ")


@dataclass(frozen=True)
class _Case:
    """One category, with a reweighting and its comparison for each stage."""

    category: str
    original: Evidence
    target: Evidence
    reweightings: list[Reweighting]
    comparisons: list[Comparison]

    @property
    def where(self) -> str:
        return self.category and f" where {self.category}"


def run(job: CheckJob, options: RunOptions) -> Report:
    work = Workspace("check", job, job.output, options)
    chains = [[], *filter(None, [job.model]), *job.compare]
    entries = {entry.model_dump_json(): entry for chain in chains for entry in chain}
    models = [HeldOutModel(work.load(entry)) for entry in entries.values()]
    links = [[list(entries).index(entry.model_dump_json()) for entry in chain] for chain in chains]
    datasets = work.open(job.original, "original"), work.open(job.target, "target")
    doubts: set[str] = set()
    written = written_weights(work, datasets, doubts)
    below = range(len(models), len(models) + len(written))  # these are part of every stage
    columns = Columns(job, [*models, *written])
    readers = [EvidenceReader(dataset, columns) for dataset in datasets]
    work.check()
    if options.dry_run:
        return work.dry_run()

    Identities(datasets)
    originals, targets = (reader.read() for reader in readers)
    for category in sorted(originals.keys() ^ targets.keys()):
        lacking = "target" if category in originals else "original"
        raise InputError(f"the {lacking} has no events{readers[0].where(category)}")
    # A stage's yield is tested if its own models set it; the unweighted one's for comparison.
    yields = [any(models[i].is_transfer_factor for i in chain) for chain in links]
    yields = [any(yields), *yields[1:]] if job.yields is None else [job.yields] * len(links)
    cases, evened = [], {}
    for category, original in originals.items():
        name = describe_category(list(columns.categories), category)
        full_links = [[*below, *chain] for chain in links]
        cases.append(_case(job, name, original, targets[category], full_links, yields))
        if even := _evened(original.plain, targets[category].plain):
            evened[cases[-1].where] = _case(job, name, even[0], even[1], full_links, []).comparisons

    features = list(columns.features)
    stages = [
        Stage(
            name=name,
            models=[str(models[i].served.file) for i in chain],
            verdict=judge(
                {case.where: case.comparisons[index] for case in cases},
                features,
                job.tolerance,
                job.significance,
                sorted(doubts),
                {where: comparisons[index] for where, comparisons in evened.items()},
            ),
        )
        for index, (name, chain) in enumerate(zip(_names(job, models, links), links, strict=True))
    ]
    candidates = [1] if job.model else range(1, len(stages)) or [0]
    judged = min(candidates, key=lambda index: _BEST_FIRST.index(stages[index].verdict.outcome))
    verdict = stages[judged].verdict
    fails = verdict.outcome == "differ" or (job.strict and verdict.outcome == "inconclusive")
    summary = "the samples differ" if verdict.outcome == "differ" else "the check is inconclusive"
    report = CheckReport(
        failure=f"{summary}: {verdict.reasons[0]}" if fails else None,
        verdict=verdict.outcome,
        judged=stages[judged].name,
        tolerance=job.tolerance,
        classifier=job.classifier.name,
        stages=stages,
        models=[ModelStatus(file=str(m.served.file), status=dict(m.status)) for m in models],
        in_weight=[str(m.served.file) for m in written if len(m.each_fold) > 1],
        categories=[_category_check(c, evened.get(c.where, []), stages, features) for c in cases],
    )
    with work:
        if work.wants_plots:
            work.save_plots(_plots(job, cases, stages, judged, features), job.plots)
        return work.finish(report)


def _case(
    job: CheckJob,
    category: str,
    original: Evidence,
    target: Evidence,
    links: Sequence[Sequence[int]],
    yields: Sequence[bool],
) -> _Case:
    x = {"original": original.side.x, "target": target.side.x}
    Profile([""] * len(original.side.x), x).coarsen(*x.values())
    reweightings = []
    for chain in links:
        product = Reweighting.without_folds(np.ones(len(original.side)), len(target.side))
        for i in chain:
            product = Reweighting(original.factors[i], original.folds[i], target.folds[i]).after(
                product
            )
        reweightings.append(product)
    found = compare(
        original.side, target.side, reweightings, job.classifier, yields=yields, seed=job.seed
    )
    return _Case(category, original, target, reweightings, found)


def _evened(original: Evidence | None, target: Evidence | None) -> list[Evidence]:
    """Where the weights' size follows the features, both samples over one estimate of it.

    That leaves their ratio alone, and shows the tail of light events that the weights would hide.
    """
    samples = [one for one in (original, target) if one and one.side.weight.sum() > 0]
    if len(samples) < 2:
        return []
    sides = [one.side for one in samples]
    binning = Binning.from_sample(np.hstack([s.x[:, :: 1 + len(s) // 20_000] for s in sides]))
    even = balance.evened(*(Binned(binning.encode(side.x), side.weight) for side in sides))
    if not even or min(effective_size(sample.weight) for sample in even) < 100:
        return []
    return [
        replace(one, side=replace(one.side, weight=binned.weight))
        for one, binned in zip(samples, even, strict=True)
    ]


def _names(
    job: CheckJob, models: Sequence[HeldOutModel], links: Sequence[Sequence[int]]
) -> list[str]:
    """Before and after; among alternatives, the models' file names."""
    if not job.compare:
        return ["before", "after"] if job.model else ["none"]
    names: list[str] = []
    for chain in links:
        name = " + ".join(PurePath(str(models[i].served.file)).stem for i in chain) or "none"
        names.append(f"{name} ({len(names)})" if name in names else name)
    return names


def _category_check(
    case: _Case, evened: Sequence[Comparison], stages: Sequence[Stage], features: list[str]
) -> CategoryCheck:
    gaps = uncovered(case.original.side, case.target.side)
    return CategoryCheck(
        category=case.category,
        original_events=case.original.events,
        target_events=case.target.events,
        target=case.comparisons[0].target,
        uncovered_share=uncovered_share(gaps, case.target.side),
        uncovered=[Uncovered.of(gap, features) for gap in gaps],
        cancelled=Cancelled.of(cancellation(case.original.side, case.target.side), features),
        stages=[
            StageCheck.of(stage.name, comparison, features)
            for stage, comparison in zip(stages, case.comparisons, strict=True)
        ],
        evened=[StageCheck.of(s.name, c, features) for s, c in zip(stages, evened, strict=False)],
    )


def _plots(
    job: CheckJob, cases: Sequence[_Case], stages: Sequence[Stage], judged: int, features: list[str]
) -> Iterator["Plot"]:
    from reweightkit.report.plots.check import check_plots
    from reweightkit.report.plots.style import stems

    for case, prefix in zip(cases, stems(case.category for case in cases), strict=True):
        plots = check_plots(
            case.original.side,
            case.target.side,
            features,
            case.reweightings[judged].held_out() if judged else None,
            {stage.name: c.classifier for stage, c in zip(stages, case.comparisons, strict=True)},
            job.plots,
            yields=case.comparisons[judged].yields is not None,
        )
        for stem, figure in plots:
            yield f"{prefix}_{stem}" if case.category else stem, figure
