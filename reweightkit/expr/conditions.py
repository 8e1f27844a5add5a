"""A cut, taken apart into the conditions that must all hold."""

from collections.abc import Mapping
from typing import assert_never

from reweightkit.expr.parser import parse
from reweightkit.expr.tree import Call, Chain, Choice, Index, Name, Node, Number, Unary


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
                found.append(_text(node))
    return found


def _text(node: Node) -> str:
    match node:
        case Number(value):
            return str(value).lower().replace("inf", "1e999")
        case Name(name):
            return f"`{name}`"
        case Unary(operator, operand):
            return operator + _operand(operand)
        case Chain(operands, operators):
            return _alternating(operands, operators)
        case Choice(tests, values):
            pairs = [part for pair in zip(tests, values, strict=False) for part in pair]
            return _alternating((*pairs, values[-1]), ("?", ":") * len(tests))
        case Call(function, arguments):
            return f"{function}({', '.join(map(_text, arguments))})" if arguments else function
        case Index(lists, indices):
            return _operand(lists) + "".join(f"[{_text(i) if i else ''}]" for i in indices)
    assert_never(node)


def _operand(node: Node) -> str:
    return f"({_text(node)})" if isinstance(node, Unary | Chain | Choice) else _text(node)


def _alternating(operands: tuple[Node, ...], operators: tuple[str, ...]) -> str:
    rest = (f" {op} {_operand(node)}" for op, node in zip(operators, operands[1:], strict=True))
    return _operand(operands[0]) + "".join(rest)
