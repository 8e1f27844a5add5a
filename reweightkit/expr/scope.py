"""Evaluate expressions on one chunk of events."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, assert_never

import numpy as np

from reweightkit.arrays import Array, Floats, Ints, Mask
from reweightkit.errors import JobError
from reweightkit.expr import lists, operators
from reweightkit.expr.functions import CONSTANTS, FUNCTIONS
from reweightkit.expr.names import no_branch, uses
from reweightkit.expr.parser import parse
from reweightkit.expr.tree import Call, Chain, Choice, Index, Name, Node, Number, Unary
from reweightkit.expr.values import Refusal, Value, constant, from_column


class Scope:
    """Columns (NumPy or Awkward arrays) and defines, for one thread."""

    def __init__(
        self,
        columns: Mapping[str, Any],
        defines: Mapping[str, str],
        entries: int,
        first_entry: int = 0,
    ) -> None:
        self.columns = columns
        self.defines = defines
        self.entries = entries
        self.first_entry = first_entry
        self._branches: dict[str, Value] = {}
        self._defined: dict[str, Value] = {}

    def numbers(self, text: str) -> Floats:
        """A float64 for each event, NaN where missing. It may be shared: do not write to it."""
        with np.errstate(all="ignore"):
            return self._per_event(self._result(text).floats)

    def matrix(self, texts: Sequence[str], rows: slice | Ints, count: int) -> Floats:
        """`numbers` of each text at `count` rows; a plain branch is converted straight into it."""
        matrix = np.empty((len(texts), count))
        with np.errstate(all="ignore"):
            for text, out in zip(texts, matrix, strict=True):
                value = self._result(text)
                data = value.data if value.gaps is None else value.floats
                out[:] = data[rows] if data.ndim else data
        return matrix

    def mask(self, text: str) -> Mask:
        """Which events pass a cut: those whose value is neither zero nor missing."""
        with np.errstate(all="ignore"):
            return self._per_event(self._result(text).true).copy()

    def exact(self, text: str) -> Array:
        """As int64 or uint64 if the value is an integer that cannot be missing, else as float64."""
        with np.errstate(all="ignore"):
            value = self._result(text)
            is_exact = not value.is_float and value.gaps is None
            return self._per_event(value.integers if is_exact else value.floats).copy()

    def _per_event(self, array: Array) -> Array:
        return np.ascontiguousarray(array) if array.ndim else np.full(self.entries, array)

    def _result(self, text: str) -> Value:
        for name, is_define, holder in uses([text], self.defines, skip=self._defined):
            if is_define:
                self._defined[name] = self._evaluate_text(holder)
            elif name not in self.columns and name not in CONSTANTS:
                raise no_branch(name, holder, self.columns, self.defines)
        value = self._evaluate_text(text)
        if value.offsets:
            raise JobError(
                f"'{_brief(text)}' is a list in each event, not one number; "
                f"{self._ways_to_a_number(text)}",
                text=text,
            )
        return value

    def _ways_to_a_number(self, text: str) -> str:
        values = {name: self._lookup(name) for name in parse(text).names}
        name = max(values, key=lambda name: len(values[name].offsets))
        first = name + "[0]" * len(values[name].offsets)
        return f"pick an element, as in {first}, or use Sum$, Min$, Max$ or Length$"

    def _evaluate_text(self, text: str) -> Value:
        try:
            return self._evaluate(parse(text).tree)
        except Refusal as refusal:
            raise JobError(f"in '{_brief(text)}': {refusal}", text=text) from None

    def _lookup(self, name: str) -> Value:
        # A define is not yet here while it is being evaluated, so its own name finds the branch.
        if name in self._defined:
            return self._defined[name]
        if name not in self.columns:
            return constant(CONSTANTS[name])
        if name not in self._branches:
            self._branches[name] = from_column(name, self.columns[name])
        return self._branches[name]

    def _evaluate(self, node: Node) -> Value:
        evaluate = self._evaluate
        match node:
            case Number(number):
                return constant(number)
            case Name(name):
                return self._lookup(name)
            case Unary(operator, operand):
                return operators.UNARY[operator](evaluate(operand))
            case Chain(operands, symbols):
                value = evaluate(operands[0])
                for symbol, operand in zip(symbols, operands[1:], strict=True):
                    value = operators.BINARY[symbol](value, evaluate(operand))
                return value
            case Choice(conditions, values):
                value = evaluate(values[-1])
                for condition, chosen in zip(conditions[::-1], values[-2::-1], strict=True):
                    value = operators.choose(evaluate(condition), evaluate(chosen), value)
                return value
            case Call("Entry$"):
                return Value(np.arange(self.first_entry, self.first_entry + self.entries))
            case Call(function, arguments):
                return FUNCTIONS[function].evaluate(*map(evaluate, arguments))
            case Index(indexed, indices):
                positions = [None if index is None else evaluate(index) for index in indices]
                return lists.subscript(evaluate(indexed), positions)
        assert_never(node)


def _brief(text: str) -> str:
    return textwrap.shorten(text, 120, placeholder="...")
