import random
from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from expr.test_properties import SYMBOLS, any_expression, random_tree
from reweightkit.errors import JobError
from reweightkit.expr import Scope, bracketed, parse, quote, rename, substitute, with_prefix
from reweightkit.expr.rewrite import to_text


def test_printed_text_is_read_as_the_same_tree():
    rng = random.Random(0)
    texts = [any_expression(rng, 4) for _ in range(200)]
    texts += [random_tree(rng, 4)[0] for _ in range(200)]
    texts += ["(x[i])[0]", "a ? b : (c ? d : e)", "np.inf * np.nan", "Entry$ % 2", "2^-x", "1e22"]
    for first, second in product(SYMBOLS, repeat=2):
        texts += [f"(a {first} b) {second} c", f"a {first} (b {second} c)"]
    trees = []
    for text in texts:
        with suppress(JobError):
            trees.append(parse(text).tree)
    assert len(trees) > 800
    for tree in trees:
        assert parse(to_text(tree)).tree == tree


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x * y", "(a + b) * x"),  # all at once: the new x stays
        ("log(x) + xx + x.y + 1e3", "log(a + b) + xx + x.y + 1000.0"),
        ("`x`^2 - x", "(a + b)^2 - (a + b)"),
        ("exp(e) + exp", "exp(e) + 2"),  # a function is no name
        ("TMath::Abs( z )", "TMath::Abs( z )"),
    ],
)
def test_substitute(text, expected):
    assert substitute(text, {"x": "a+b", "y": "x", "exp": "2"}) == expected


def test_rename_by_prefix():
    text = "K_PT / 1000 > DK_PT && log(`K_p (GeV)`) > K_hits[0]"
    renamed = rename(text, with_prefix(parse(text).names, "K_", "pi_"))
    assert renamed == "pi_PT / 1000 > DK_PT && log(`pi_p (GeV)`) > pi_hits[0]"


@pytest.mark.parametrize("name", ["a.b", "true", "and", "2x", "a b", "Entry$", "std::x", " x"])
def test_any_quoted_name_reads_its_branch(name):
    assert Scope({name: np.array([7.0])}, {}, 1).numbers(f"{quote(name)} + 1") == 8


def test_brackets_only_where_an_operator_could_split():
    texts = ["x", "f.g[0]", "log(a + b)", "log(a) + log(b)", "-x", "x^2"]
    assert [bracketed(text) == text for text in texts] == [True] * 3 + [False] * 3
