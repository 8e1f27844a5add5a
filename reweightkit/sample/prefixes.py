"""One model for several objects of a flat tree, whose branches differ by a prefix."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from reweightkit.errors import JobError
from reweightkit.expr import branches_needed, quote, substitute
from reweightkit.sample.applied import AppliedModel
from reweightkit.sample.chunk import SAMPLE_ALONE, Query
from reweightkit.sample.dataset import Input


def by_prefix(applied: AppliedModel, query: Query, input: Input) -> dict[str, Query]:
    """The model's query for each of its prefixes.

    A name takes the prefixes if the sample has it with one, in place of one that it has already.
    """
    prefixes, defines = applied.prefixes, SAMPLE_ALONE.defines(input)
    if not input.tree.entries:
        return dict.fromkeys(prefixes, query)
    # The sample's define wins over the model's, and is then one object's, as a branch is.
    carried = {name: text for name, text in query.define.items() if name not in input.part.define}
    query, stems = replace(query, define=carried), {}
    for name in branches_needed(query.texts(input), {**query.define, **query.override}):
        stem = min((name.removeprefix(prefix) for prefix in prefixes), key=len)
        if any(prefix + stem in input or prefix + stem in defines for prefix in prefixes):
            stems[name] = stem
    if not stems:
        raise JobError(
            f"{input.label} has no input of {applied.file} with the prefix {prefixes[0]}; "
            "say what follows the prefix with `define`, as in {probe_P: P}",
            text=prefixes[0],
        )
    return {
        prefix: _renamed(query, {name: quote(prefix + stem) for name, stem in stems.items()})
        for prefix in prefixes
    }


def _renamed(query: Query, branches: dict[str, str]) -> Query:
    """The query on other branches. A define's name is no branch, except within that define."""
    # Under another name, the model's `K_P: K_P / 1000` does not hide the sample's K_P.
    own = {n: f"{n} of the model" for n in (*query.define, *query.override) if n in branches}
    free = {name: new for name, new in branches.items() if name not in own}
    free |= {name: quote(new) for name, new in own.items()}

    def renamed(texts: Iterable[str]) -> list[str]:
        return [substitute(text, free) for text in texts]

    def redefined(defines: Mapping[str, str]) -> dict[str, str]:
        return {
            own.get(name, name): substitute(text, free | {n: branches[n] for n in {name} & {*own}})
            for name, text in defines.items()
        }

    key = query.key
    return replace(
        query,
        features=renamed(query.features),
        categories=renamed(query.categories),
        cut=query.cut and substitute(query.cut, free),
        key=key and key.model_copy(update={"values_behind": renamed(key.values_behind)}),
        define=redefined(query.define),
        override=redefined(query.override),
    )
