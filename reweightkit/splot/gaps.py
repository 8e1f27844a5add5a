"""The parts of a fit's range that a cut removes: a veto, or a blind region."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from reweightkit.arrays import Floats, Mask
from reweightkit.expr import CONSTANTS, Scope, defines_behind, names_behind, parse
from reweightkit.expr.conditions import conditions
from reweightkit.expr.rewrite import rewrite, transform
from reweightkit.expr.tree import Call, Chain, Index, Name, Node, walk
from reweightkit.splot.density import MAX_GAPS
from reweightkit.splot.formulas import Interval
from reweightkit.splot.shapes import Gaps

_VARIABLE = "the variable"  # a name that no branch has
_PROBES = 2**16
_MARGIN = 1e-9  # of the range: an event on the cut's edge stays outside the gap

Selection = tuple[str | None, Mapping[str, str]]  # a cut, and the defines that it may use


def gaps_of(selections: Sequence[Selection], variable: str, limits: Interval) -> Gaps:
    """Where every selection fails by the variable alone, whatever else an event has."""
    tests = [_on_variable(cut or "1", defines, variable) for cut, defines in selections]

    def passes(x: Floats) -> Mask:
        return np.asarray(np.any([test(x) for test in tests], axis=0))

    x = np.linspace(*limits, _PROBES + 1)
    passed = passes(x)
    steps = np.flatnonzero(passed[1:] != passed[:-1])
    below, above = x[steps], x[steps + 1]
    for _ in range(30 if len(steps) else 0):
        middle = (below + above) / 2
        is_like_below = passes(middle) == passed[steps]
        below, above = np.where(is_like_below, [middle, above], [below, middle])
    margin = _MARGIN * (limits[1] - limits[0])
    edges = below + np.where(passed[steps], margin, -margin)
    ends = np.r_[x[:1][~passed[:1]], edges, x[-1:][~passed[-1:]]].tolist()
    gaps = tuple((a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b)
    return gaps if len(gaps) <= MAX_GAPS // 2 else ()  # so fine a comb thins all parts alike


def _on_variable(cut: str, defines: Mapping[str, str], variable: str) -> Callable[[Floats], Mask]:
    """The conditions of a cut that involve nothing but the variable, as a function of it."""
    spellings = [parse(variable).tree]
    while isinstance(last := spellings[-1], Name) and last.name in defines:
        if last.name in parse(defines[last.name]).names:  # there it means the branch
            break
        spellings.append(parse(defines[last.name]).tree)

    def change(node: Node) -> Node:
        if node in spellings:
            return Name(_VARIABLE)
        if isinstance(node, Chain) and isinstance(last, Chain):
            # Operators work from the left, so the variable may be the start of a longer chain.
            n = len(last.operators)
            if Chain(node.operands[: n + 1], node.operators[:n]) == last:
                rest = (transform(operand, change) for operand in node.operands[n + 1 :])
                return Chain((Name(_VARIABLE), *rest), node.operators[n:])
        return Name("the rest") if _is_beyond_one_value(node) else node

    def replaced(text: str) -> str:
        return rewrite(text, change)

    known = {name: replaced(defines[name]) for name in defines_behind([cut], defines)}
    known |= _inverse(variable, defines)
    terms = [
        term
        for term in map(replaced, conditions(cut, defines))
        if set(names_behind([term], known)) - CONSTANTS.keys() == {_VARIABLE}
    ]
    alone = " && ".join(f"({term})" for term in terms) or "1"
    return lambda x: Scope({_VARIABLE: x}, known, len(x)).mask(alone)


def _is_beyond_one_value(node: Node) -> bool:
    """Whether a node takes the entry's number, or a list."""
    return isinstance(node, Index) or (isinstance(node, Call) and node.function.endswith("$"))


def _inverse(variable: str, defines: Mapping[str, str]) -> dict[str, str]:
    """A define for the branch of which the variable is a multiple, as in other units."""
    names = set(names_behind([variable], defines)) - CONSTANTS.keys()
    texts = variable, *(defines[name] for name in defines_behind([variable], defines))
    is_plain = not any(_is_beyond_one_value(n) for t in texts for n, _ in walk(parse(t).tree))
    if len(names) != 1 or (name := names.pop()) in defines or not is_plain:
        return {}
    at = Scope({name: np.array([0.0, 1.0, -3.0])}, defines, 3).numbers(variable).tolist()
    is_linear = math.isfinite(sum(at)) and math.isclose(at[0] - at[2], 3 * (at[1] - at[0]))
    if not is_linear or at[1] == at[0]:
        return {}
    return {name: f"(`{_VARIABLE}` - ({at[0]})) / ({at[1] - at[0]})"}
