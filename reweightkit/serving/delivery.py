"""Which input rows go to which output file, and writing them there."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reweightkit import __version__, progress
from reweightkit.arrays import Array
from reweightkit.config.common import BranchOutput
from reweightkit.errors import JobError
from reweightkit.formats.provenance import Provenance, Span
from reweightkit.formats.root.writer import write_copy, write_friend
from reweightkit.jobs.workspace import Workspace
from reweightkit.models.base import Model
from reweightkit.report.branches import ModelSummary
from reweightkit.sample.dataset import Dataset, Input, record_of
from reweightkit.sample.reader import Chunk, Reader
from reweightkit.serving.served import Served, Tally
from reweightkit.storage import paths, remote
from reweightkit.storage.staging import exists, provenance_at
from reweightkit.threads import blocks, parallel_map
from reweightkit.validation.guards import weights_in_use

_KEY = "output.file"


@dataclass(frozen=True)
class Piece:
    input: Input
    start: int = 0
    stop: int | None = None

    @property
    def span(self) -> Span:
        return self.input.span(self.start, self.stop)


class Delivery:
    """The ROOT outputs for one sample; none, if `output.file` is not named."""

    def __init__(self, work: Workspace, dataset: Dataset, output: BranchOutput) -> None:
        self._work, self._dataset, self._output = work, dataset, output
        self._weighted = any(part.weight for part in dataset.parts)
        self._readers: dict[Input, Reader] = {}
        self.targets = self._plan(output.file) if output.file else {}
        self.skipped: list[str] = []
        self.entries = 0
        for target in self.targets:
            work.plan(target, _KEY, is_root=True)

    def _plan(self, template: str) -> dict[str, list[Piece]]:
        inputs, copying = self._dataset.inputs, self._output.mode == "copy"
        shard = self._work.shard_label
        names = {i: paths.fill(template, i.location, i.part.base, shard=shard) for i in inputs}
        if paths.split_tree(names[inputs[0]]).tree:
            raise JobError("name the file alone; its tree has the input tree's name", key=_KEY)
        one_each = paths.is_template(template) or copying
        owners: dict[Any, Input] = {}
        for input in inputs:
            other = owners.setdefault(
                paths.identity(names[input]) if one_each else input.place, input
            )
            if other is not input and other.place == input.place:
                raise JobError(f"{input.label} is in two parts, so its rows have no one weight")
            if other is not input:
                raise JobError(
                    f"{other.label} and {input.label} would both be written to "
                    f"{remote.redact(names[input])}; tell them apart with {{stem}}, {{parent}} "
                    "or {path}",
                    key=_KEY,
                )
        divisible = not copying and (not one_each or "{shard}" in template)
        targets: dict[str, list[Piece]] = {}
        for piece in _share(inputs, *self._work.options.shard or (0, 1), divisible):
            targets.setdefault(names[piece.input], []).append(piece)
        return targets if targets or one_each else {names[inputs[0]]: [Piece(inputs[0], 0, 0)]}

    def check_names(self, names: Sequence[str]) -> None:
        """Refuse branch names that clash. A trainer can ask before it has a model."""
        names = [*names, *filter(None, [self._output.product])]
        for name in (name for name, count in Counter(names).items() if count > 1):
            raise JobError(f"two branches would be named '{name}'; give each model its `branch`")
        for pieces in self.targets.values() if self._output.mode == "copy" else ():
            from reweightkit.formats.root.splice import check_extendable

            tree = pieces[0].input.tree
            if tree.exists:
                check_extendable(tree.directory, tree.name, names)
                self._dataset.release(tree)

    def prepare(self, served: Sequence[Served]) -> None:
        """Look up all that the models need."""
        self.check_names([name for s in served for name, _ in s.types(self._weighted)])
        if self._output.product and not any(s.named("correction") for s in served):
            raise JobError("there is no correction to multiply", key="output.product")
        for target, pieces in self.targets.items():
            self._check_shard(target)
            for piece in pieces:
                self._readers[piece.input] = Reader(piece.input, [s.query for s in served])
                piece.input.check_defines()
        for input in [input for input in self._readers if input.tree.entries][:1]:
            for one in served:
                one.check_defines(input)

    def _check_shard(self, target: str) -> None:
        options = self._work.options
        if options.shard and not options.force and exists(target):
            earlier = provenance_at(target)
            index, count = options.shard
            if (
                earlier
                and earlier.shard
                and earlier.shard[1] == count
                and earlier.shard[0] != index
            ):
                raise JobError(
                    f"{remote.redact(target)} holds shard {earlier.shard[0]}; "
                    "put {shard} in its name",
                    key=_KEY,
                )

    def write_trained(self, model: Model) -> list[ModelSummary]:
        """A trainer's last step: save the model, and write what `apply` would for its sample."""
        served = [Served(*self._work.save_model(model), self._work.model_name)]
        if not self.targets:
            return []
        self.prepare(served)
        return self.write(served)

    def write(self, served: Sequence[Served], *, one_by_one: bool = False) -> list[ModelSummary]:
        """Stage every output or, `one_by_one`, put each in place as soon as it is whole."""
        types = dict(pair for s in served for pair in s.types(self._weighted))
        if self._output.product:
            types[self._output.product] = np.dtype("f8")
        width = 4 * sum(math.prod(dtype.shape) for dtype in types.values())
        tallies = [Tally(s) for s in served]
        job = self._work.job_record()
        due = {target: self._provenance(target, served, job) for target in self.targets}
        if self._work.options.skip_existing:
            self.skipped = [target for target, record in due.items() if _is_done(target, record)]
        for target in self.skipped:
            del due[target]
        self.entries = sum(s.stop - s.start for record in due.values() for s in record.inputs)

        def rows(pieces: Sequence[Piece]) -> Iterator[dict[str, Array]]:
            for piece in pieces:
                reader = self._readers[piece.input]
                for chunk in reader.chunks(piece.start, piece.stop, width=width):
                    for columns in self._evaluate(chunk, served):
                        for tally in tallies:
                            tally.add(columns)
                        yield columns
                    advance(chunk.entries)

        with progress.task("writing branches", self.entries) as advance:
            for target, record in due.items():
                pieces = self.targets[target]
                trees = [piece.input.tree for piece in pieces]
                like = next((tree for tree in trees if tree.exists), trees[0])
                copying = self._output.mode == "copy" and like.exists
                with self._work.staging.file(target) as path:
                    (write_copy if copying else write_friend)(
                        path, like, types, rows(pieces), record
                    )
                if one_by_one:
                    self._check_shard(target)  # again, as shards run side by side
                    self._work.staging.commit()
        return [tally.summary() for tally in tallies]

    def _evaluate(self, chunk: Chunk, served: Sequence[Served]) -> list[dict[str, Array]]:
        """A thread takes a block from branches to weights, so that it stays in its cache."""

        def columns_of(block: Chunk) -> dict[str, Array]:
            columns: dict[str, Array] = {}
            for one in served:
                columns |= one.columns(block, self._weighted)
            if self._output.product:
                factors = (columns[name] for s in served for name in s.named("correction"))
                columns[self._output.product] = math.prod(factors, start=block.weight)
            return columns

        categories = max(len(one.model.category_values) for one in served)
        if categories > 1:  # each would get few of a block's events; a model sorts them itself
            return [columns_of(chunk)]
        return parallel_map(columns_of, [chunk[rows] for rows in blocks(chunk.entries)])

    def _provenance(self, target: str, served: Sequence[Served], job: dict[str, Any]) -> Provenance:
        inputs = [piece.input for piece in self.targets[target]]
        first = next((input for input in inputs if input.tree.entries), inputs[0])
        models = [one.record(first) for one in served]
        for one, record in zip(served, models, strict=True):
            if self._output.product and one.named("correction"):
                record.branches.append(self._output.product)
        # A product with sWeights is bound by their rules, and a copy keeps the branches it had.
        products = [*(n for s in served for n in s.totals()), *filter(None, [self._output.product])]
        models += [m.model_copy(update={"branches": products}) for m in weights_in_use(first)]
        if self._output.mode == "copy" and first.tree.provenance:
            models += first.tree.provenance.models
        friends = {m.tree.uuid: record_of(m.tree) for input in inputs for m in input.members[1:]}
        return Provenance(
            version=__version__,
            job=job,
            mode=self._output.mode,
            models=models,
            inputs=[piece.span for piece in self.targets[target]],
            friends=list(friends.values()),
            shard=None if paths.is_template(self._output.file or "") else self._work.options.shard,
        )


def _is_done(target: str, record: Provenance) -> bool:
    earlier = provenance_at(target) if exists(target) else None
    return earlier is not None and earlier.same_work(record)


def _share(inputs: Sequence[Input], index: int, count: int, divisible: bool) -> list[Piece]:
    """A shard's run of the files or, where there are fewer files than shards, of their entries."""
    if len(inputs) >= count or not divisible:
        first, last = (len(inputs) * i // count for i in (index, index + 1))
        return [Piece(input) for input in inputs[first:last]]
    total = sum(input.tree.entries for input in inputs)
    start, stop = (total * i // count for i in (index, index + 1))
    pieces = []
    for input in inputs:
        entries = input.tree.entries
        if max(start, 0) < min(stop, entries):
            pieces.append(Piece(input, max(start, 0), min(stop, entries)))
        start, stop = start - entries, stop - entries
    return pieces
