"""A cut, taken apart into the conditions that must all hold."""

from collections.abc import Mapping

from reweightkit.expr.parser import parse
from reweightkit.expr.rewrite import to_text
from reweightkit.expr.tree import Chain, Name


def conditions(cut: str, defines: Mapping[str, str]) -> list[str]:
    """The terms between the outermost `&&`, also within a define that stands as a term."""
    pending, entered, found = [parse(cut).tree], set(), []
    while pending:
        match node := pending.pop():
            case Chain(operands, ("&&", *_)):
                pending += operands
            case Name(name) if name in defines and name not in parse(defines[name]).names:
                if name not in entered:
                    entered.add(name)
                    pending.append(parse(defines[name]).tree)
            case _:
                found.append(to_text(node))
    return found
