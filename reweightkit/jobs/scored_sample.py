"""The `output.file` of a selection: a row for each row of its samples."""

from collections.abc import Sequence

from reweightkit.config.common import Output
from reweightkit.errors import JobError
from reweightkit.io.dataset import Dataset
from reweightkit.io.sample import Part
from reweightkit.jobs.delivery import Delivery
from reweightkit.jobs.selection import Source
from reweightkit.jobs.workspace import Workspace

IS_SIGNAL = "reweightkit_is_signal"  # a define that tells labelled rows apart


def plan_delivery(
    work: Workspace, source: Source, output: Output, more: Sequence[str] = ()
) -> Delivery:
    """Check every target, and the names of the score's branches and of `more`."""
    if output.product and not more:
        raise JobError("there is no correction to multiply", key="output.product")
    dataset = next(iter(source.datasets.values()))
    if output.file and len(source.datasets) > 1:
        dataset = Dataset(_joined(*(d.parts for d in source.datasets.values())), "samples")
    delivery = Delivery(work, dataset, output)
    work.check()
    branch = output.branch or "score"
    delivery.check_names([branch, f"{branch}_status", *more])
    return delivery


def _joined(signal: Sequence[Part], background: Sequence[Part]) -> list[Part]:
    """Parts with the same files become one, which keeps the rows that any of them keeps."""
    joined: dict[tuple[str | None, ...], Part] = {}
    for label, parts in (("1", signal), ("0", background)):
        for part in parts:
            part = part.model_copy(update={"define": part.define | {IS_SIGNAL: label}})
            place = (*part.files, part.tree)
            joined[place] = _either(joined[place], part) if place in joined else part
    return list(joined.values())


def _either(first: Part, second: Part) -> Part:
    def choice(a: str, b: str) -> str:
        return a if a == b else f"({first.cut or 1}) ? ({a}) : ({b})"

    define = first.define | second.define
    for name in first.define.keys() & second.define.keys():
        define[name] = choice(first.define[name], second.define[name])
    weighted = first.weight or second.weight
    changes = {
        "cut": f"({first.cut}) || ({second.cut})" if first.cut and second.cut else None,
        "weight": choice(first.weight or "1", second.weight or "1") if weighted else None,
        "friends": list(dict.fromkeys([*first.friends, *second.friends])),
        "define": define,
    }
    return first.model_copy(update=changes)
