"""Bring the fields of an older model file to what they must say today to give the same values."""

from typing import Any

from reweightkit.expr.rewrite import rewrite, transform
from reweightkit.expr.tree import Call, Index, Node, Number

_EXPRESSIONS = "features", "categories", "cut", "define", "key"


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a model file of any format version, with today's meaning."""
    if fields["format_version"] > 1:
        return fields
    return fields | {key: _without_masks(fields[key]) for key in _EXPRESSIONS if key in fields}


def _without_masks(value: Any) -> Any:
    """Version 1 took conditions in brackets as the indices 0 and 1, and was trained on that."""
    if isinstance(value, dict):
        return {key: _without_masks(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_masks, value))
    return rewrite(value, _integer_indices) if isinstance(value, str) else value


def _integer_indices(node: Node) -> Node:
    if not isinstance(node, Index):
        return node
    indices = tuple(
        i
        if i is None or isinstance(i, Number)
        else Call("trunc", (transform(i, _integer_indices),))
        for i in node.indices
    )
    return Index(transform(node.lists, _integer_indices), indices)
