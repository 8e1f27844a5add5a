"""The language of cuts, weights and features: a closed grammar, evaluated without `eval`."""

from reweightkit.expr.functions import CONSTANTS
from reweightkit.expr.names import branches_behind, branches_needed, defines_behind, names_behind
from reweightkit.expr.parser import Expression, Formula, parse
from reweightkit.expr.rewrite import bracketed, quote, rename, substitute, with_prefix
from reweightkit.expr.scope import Scope

__all__ = [
    "CONSTANTS",
    "Expression",
    "Formula",
    "Scope",
    "bracketed",
    "branches_behind",
    "branches_needed",
    "defines_behind",
    "names_behind",
    "parse",
    "quote",
    "rename",
    "substitute",
    "with_prefix",
]
