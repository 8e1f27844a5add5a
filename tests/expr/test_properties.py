"""Seeded random input: no text crashes, and random trees mean what plain Python says."""

import math
import operator
from contextlib import suppress

import awkward as ak
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from reweightkit.errors import JobError
from reweightkit.expr import Scope
from reweightkit.expr.functions import FUNCTIONS

nan = math.nan
EVENTS = [
    {"x": 1.5, "n": 3, "u": 2**64 - 1, "pt": [2.0, -1.0, 0.25]},
    {"x": nan, "n": 0, "u": 2**63, "pt": []},
    {"x": 0.0, "n": -5, "u": 6, "pt": [nan, 3.0]},
    {"x": -2.0, "n": 1, "u": 0, "pt": [0.0]},
]
COLUMNS = {
    "x": np.array([event["x"] for event in EVENTS], "f4"),
    "n": np.array([event["n"] for event in EVENTS], "i1"),
    "u": np.array([event["u"] for event in EVENTS], "u8"),
    "pt": ak.Array([event["pt"] for event in EVENTS]),
    "hits": ak.Array([[[1], []], [], [[2, 3]], [[]]]),
}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def evaluate_or_refuse(text):
    scope = Scope(COLUMNS, {}, len(EVENTS))
    with suppress(JobError):
        for result in (scope.numbers(text), scope.mask(text), scope.exact(text)):
            assert result.shape == (len(EVENTS),)


SYMBOLS = ["||", "&&", "==", "!=", "<", ">=", "|", "&", "<<", ">>", "+", "-", "*", "/", "%", "^"]
ATOMS = [*COLUMNS, "0", "1", "64", "0.5", "1e300", "0xFFFFFFFFFFFFFFFF", "true", "nan", "inf"]
WORDS = [*SYMBOLS, *ATOMS, *"()[],?:!~`.$ ", "not ", "Sum$(", "max(", "TMath::"]


@seeded
@given(st.text() | st.lists(st.sampled_from(WORDS)).map("".join))
def test_any_text_is_evaluated_or_refused(text):
    evaluate_or_refuse(text)


def any_expression(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(ATOMS)
    name = rng.choice(list(FUNCTIONS))
    call = f"{name}({', '.join(['{}'] * FUNCTIONS[name].arguments)})"
    binary = f"({{}} {rng.choice(SYMBOLS)} {{}})"
    others = ["(-{})", "(!{})", "({} ? {} : {})", "Alt$({}, {})", "Sum$({})", "MinIf$({}, {})"]
    form = rng.choice([call, binary, binary, rng.choice(others), "pt[{}]", "hits[][{}]"])
    return form.format(*(any_expression(rng, depth - 1) for _ in range(form.count("{}"))))


@seeded
@given(st.randoms(use_true_random=True))
def test_any_mixture_of_types_is_evaluated_or_refused(rng):
    for _ in range(10):
        evaluate_or_refuse(f"Max$({any_expression(rng, 3)})")
        evaluate_or_refuse(any_expression(rng, 2))


def strict(function):
    return lambda *values: nan if any(map(math.isnan, values)) else float(function(*values))


def either(a, b):
    if any(value != 0 and not math.isnan(value) for value in (a, b)):
        return 1.0
    return 0.0 if a == b == 0 else nan


def divide(a, b):
    return a / b if b else a * math.copysign(math.inf, b)


negation = strict(operator.not_)

# Each form with its level, the levels that its operands need to go unbracketed, and its meaning.
FORMS = [
    ("{} ? {} : {}", 0, (1, 0, 0), lambda c, a, b: nan if math.isnan(c) else a if c else b),
    ("{} || {}", 1, (1, 2), either),
    ("{} and {}", 2, (2, 3), lambda a, b: negation(either(negation(a), negation(b)))),
    ("not {}", 3, (3,), negation),
    ("{} < {}", 4, (5, 5), strict(operator.lt)),
    ("{} != {}", 4, (5, 5), strict(operator.ne)),
    ("{} + {}", 5, (5, 6), operator.add),
    ("{} - {}", 5, (5, 6), operator.sub),
    ("{} * {}", 6, (6, 7), operator.mul),
    ("{} / ({} + 0)", 6, (6, 5), lambda a, b: divide(a, b + 0)),
    ("-{}", 7, (7,), operator.neg),
    ("!{}", 7, (9,), negation),
    ("{}^2", 8, (9,), lambda a: a * a),
    ("abs({})", 9, (0,), abs),
    ("max({}, {})", 9, (0, 0), strict(max)),
    ("Alt$({}, {})", 9, (0, 0), lambda a, b: b if math.isnan(a) else a),
]
LEAVES = {
    "x": lambda event: event["x"],
    "n": lambda event: event["n"],
    "2": lambda event: 2,
    "0.1": lambda event: 0.1,
    "(u % 7)": lambda event: event["u"] % 7,
    "(n % 2)": lambda event: math.fmod(event["n"], 2),
    "(u >> 62 & 2)": lambda event: event["u"] >> 62 & 2,
    "pt[1]": lambda event: [*event["pt"], nan, nan][1],
    "Length$(pt)": lambda event: len(event["pt"]),
    "Sum$(pt > x)": lambda event: sum(pt > event["x"] for pt in event["pt"]),
}


def random_tree(rng, depth):
    """Its text with the fewest brackets, its level, and its value in each event."""
    if not depth or rng.random() < 0.15:
        text = rng.choice(list(LEAVES))
        return text, 9, [float(LEAVES[text](event)) for event in EVENTS]
    form, level, needs, meaning = rng.choice(FORMS)
    texts, levels, values = zip(*(random_tree(rng, depth - 1) for _ in needs), strict=True)
    texts = [t if has >= n else f"({t})" for t, has, n in zip(texts, levels, needs, strict=True)]
    return form.format(*texts), level, list(map(meaning, *values))


@seeded
@given(st.randoms(use_true_random=True))
def test_random_trees_equal_a_reference_in_plain_python(rng):
    scope = Scope(COLUMNS, {}, len(EVENTS))
    for _ in range(5):
        text, _, expected = random_tree(rng, 4)
        np.testing.assert_array_equal(scope.numbers(text), expected, err_msg=text)
