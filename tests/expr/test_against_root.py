"""Real ROOT's TTreeFormula is the judge of what an expression means."""

import json
from itertools import product

import awkward as ak
import numpy as np
import pytest
import uproot

from reweightkit.errors import JobError
from reweightkit.expr import Scope, parse
from support import write_tree

ENTRIES = 40
EXPRESSIONS = """
x > 0 && y < 1; x > 0 || y < 1 && n == 2; !(x > 0); !flag; !!n; !n + 1; !n == 1; x && n
(x > 0) & (y < 1); (x > 0) | (y < 1); (x > 1) + (y > 1); (x > 0) - (y > 0); -(x > 0); flag + flag
x^2; x**2; -x^2; -2^2; 2^-n; 2^n * 3; 3 * 2^n; (2^n)^2; p^0.5; p^x; 1 / p^2; x^2 + y^2
n / 2; 7 / 2; x / p * y; x / p / p; x - y + n; x - y - n; x * -y; x - -y
big * big; small * small; u - 2; -u; u > -1; f == 0.1; f > 0.1; f * 3; small == 300
i % 3; -i % 3; (i % 3) * 2; 2 * i % 3; n + i % 3; u % 2 == 0
u & 4; u | 8; (u & 6) == 2; u & 1 && flag; u | 1 & n; u & n + 1; 1 << n; u >> 1 & 1; u << n * 2
evt % 2; evt % 1000; evt & 1; (evt >> 1) & 1; (evt & 0xFF) == 3; evt == 1152921504606846979
x > 0 ? x : y; n ? 1 : flag ? 2 : 3; (x > 0 ? 1 : -1) * y; x > 0 && flag ? y + 1 : y - 1
0x1F; 1e-3 * x; 1E+2; .5 + 5.; 010; pi; TMath::Pi()
sqrt(p); log(p); log10(p); exp(-x); abs(i); fabs(x); sq(x); sign(x); pow(p, y); fmod(x, 0.3)
sin(x); cos(x); tan(x); atan(x); asin(x / 9); acos(x / 9); atan2(y, x); sinh(x); cosh(x); tanh(x)
asinh(x); acosh(p + 1); atanh(x / 9); min(x, y); max(x, n); int(3 * x); floor(x); ceil(x)
round(i / 2); TMath::Nint(i / 2); TMath::Abs(x); TMath::Sqrt(p); TMath::Log(p); TMath::Log2(p)
TMath::Power(p, 2); TMath::ATan2(y, x); TMath::Max(x, y); TMath::Hypot(x, y); TMath::Sign(p, x)
TMath::Erf(x); TMath::Erfc(x); TMath::Gamma(p); TMath::LnGamma(p); TMath::Prob(x, n)
TMath::CosH(x); TMath::Floor(x); TMath::IsNaN(x); TMath::Finite(x); TMath::TwoPi(); TMath::E()
TMath::DegToRad(); TMath::RadToDeg(); TMath::PiOver2(); TMath::PiOver4(); TMath::C()
pt[0]; pt[2]; pt[0] + pt[1]; pt[0] > 20; !(pt[1] > 20); pt[0] != 1; charge[0] * charge[1] < 0
Alt$(pt[1], -1); Alt$(pt[2], x); Alt$(pt[0], 0) + Alt$(pt[1], 0); Length$(pt); Length$(x); Entry$
Entry$ % 2; Sum$(pt); Sum$(pt > 20); Sum$(pt * (pt > 20)); Sum$(pt * charge); Sum$(pt * x)
Sum$(pt > 10 && charge > 0); Sum$(pt[1]); Sum$(x); Length$(pt[1]); Min$(pt); Max$(pt); Max$(-pt)
Min$(abs(pt - 20)); MinIf$(pt, charge > 0); MaxIf$(pt, pt < 20); Sum$(pt > Max$(pt) / 2)
vec[1]; vec[n % 3]; Sum$(vec^2); Length$(vec); cov[1][2]; Sum$(cov); Sum$(cov[1]); Sum$(cov[][2])
Length$(cov); Max$(cov[0]); tau * 2; lambda + 1; acos(1 + p * 1e-7); vec[x > 0]
""".strip()
EXPRESSIONS = [text.strip() for text in EXPRESSIONS.replace("\n", ";").split(";")]

SCRIPT = """
import json, sys, ROOT
file = ROOT.TFile(sys.argv[1])
tree = file.Get("events")
results = {}
for text in json.loads(sys.argv[2]):
    formula = ROOT.TTreeFormula("formula", text, tree)
    # Only its integer evaluation keeps all the digits of an event number.
    evaluate = formula.EvalInstance64 if "evt" in text else formula.EvalInstance
    results[text] = []
    for entry in range(tree.GetEntries()):
        tree.LoadTree(entry)
        results[text].append(evaluate(0) if formula.GetNdata() else float("nan"))
print(json.dumps(results))
"""


def unbracketed():
    """Every pair of operators that we accept without brackets, where nothing is divided by 0."""
    operators = "|| && == != < <= > >= | & << >> + - * / % ^"
    for first, second in product(operators.split(), repeat=2):
        text = f"a {first} b {second} c"
        try:
            parse(text)
        except JobError:
            continue
        yield text


@pytest.fixture(scope="module")
def judged(pyroot, tmp_path_factory):
    rng = np.random.default_rng(1)
    counts = rng.integers(0, 4, ENTRIES)

    def integers(low, high, dtype):
        return rng.integers(low, high, ENTRIES).astype(dtype)

    columns = {
        **{name: rng.normal(size=ENTRIES) for name in ("x", "y", "tau", "lambda")},
        "p": rng.uniform(0.1, 5, ENTRIES),
        "f": rng.choice([0.1, 0.5], ENTRIES).astype("f4"),
        "flag": integers(0, 2, "?"),
        "n": integers(0, 4, "i4"),
        "i": integers(-9, 9, "i4"),
        "u": integers(0, 16, "u4"),
        "small": integers(20, 127, "i1"),
        "big": integers(2**30, 2**31, "i4"),
        "evt": 2**60 + np.arange(ENTRIES),
        "a": 6 * integers(1, 3, "i4"),
        "b": integers(2, 4, "i4"),  # b - c >= 0: ROOT's bit operators are unsigned
        "c": integers(1, 3, "i4"),
        "vec": rng.normal(size=(ENTRIES, 3)),
        "cov": rng.normal(size=(ENTRIES, 2, 3)).astype("f4"),
        "pt": ak.unflatten(rng.exponential(20, counts.sum()).astype("f4"), counts),
        "charge": ak.unflatten(rng.choice([-1, 1], counts.sum()).astype("i4"), counts),
    }
    path = write_tree(tmp_path_factory.mktemp("root") / "events.root", columns)
    expected = json.loads(pyroot(SCRIPT, path, json.dumps([*EXPRESSIONS, *unbracketed()])))
    with uproot.open(path) as file:
        return Scope(file["events"].arrays(how=dict), {}, ENTRIES), expected


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_agrees_with_root(judged, text):
    scope, expected = judged
    np.testing.assert_allclose(scope.numbers(text), expected[text], rtol=1e-12)


def test_every_accepted_pair_of_operators_binds_as_in_root(judged):
    scope, expected = judged
    compared = 0
    for text in unbracketed():
        try:
            ours = scope.numbers(text)
        except JobError as error:
            assert "whole numbers" in str(error)
            continue
        np.testing.assert_allclose(ours, expected[text], rtol=1e-12, err_msg=text)
        compared += 1
    assert compared > 200


# Ours, and the same in RDataFrame. Its -1 stands for a missing value.
VECTOR_OPERATIONS = {
    "Sum$(pt[pt > 20])": "",
    "Length$(pt[good])": "pt[good].size()",
    "Sum$(eta[(pt > 20) * (abs(eta) < 1)])": "",
    "Sum$(eta[good && pt > 10])": "",
    "Alt$(eta[pt > 20][1], -1)": "eta[pt > 20].at(1, -1)",
    "Prod$(eta)": "Product(eta)",
    "Prod$(eta[!good])": "Product(eta[!good])",
    "Alt$(ArgMax$(pt), -1)": "pt.empty() ? -1 : int(ArgMax(pt))",
    "Alt$(ArgMin$(round(eta)), -1)": "eta.empty() ? -1 : int(ArgMin(round(eta)))",
    "Alt$(pt[ArgMaxIf$(pt, good)], -1)": "Any(good) ? Max(pt[good]) : -1",
    "Sum$(deltaPhi(phi, 9 * x))": "Sum(DeltaPhi(9 * x, phi))",
    "deltaPhi(9 * x, 1)": "TVector2::Phi_mpi_pi(9 * x - 1)",
    "Sum$(deltaR(eta, phi, x, 3))": "Sum(DeltaR(eta, 0 * eta + x, phi, 0 * phi + 3))",
    "InvariantMass$(pt, eta, phi, m)": "InvariantMass(pt, eta, phi, m)",
    "Sum$(invariantMass(pt, eta, phi, m, 30, x, 1, 0.1))": (
        "Sum(InvariantMasses(pt, eta, phi, m, 0 * m + 30, 0 * m + x, 0 * m + 1, 0 * m + 0.1))"
    ),
}
DATA_FRAME = """
import json, sys, ROOT
texts = ", ".join(f"double({text})" for text in json.loads(sys.argv[2]))
frame = ROOT.RDataFrame("events", sys.argv[1]).Define("all", "ROOT::RVecD{%s}" % texts)
print(json.dumps([list(row) for row in frame.AsNumpy(["all"])["all"]], default=float))
"""


def test_masks_and_collider_functions_agree_with_rdataframe(pyroot, tmp_path):
    rng = np.random.default_rng(2)
    counts = rng.integers(0, 6, ENTRIES)
    n = counts.sum()
    flat = {"pt": rng.exponential(30, n), "eta": rng.normal(size=n), "phi": rng.uniform(-3, 3, n)}
    flat |= {"m": rng.uniform(1, 9, n), "good": rng.random(n) < 0.5}
    columns = {name: ak.unflatten(values, counts) for name, values in flat.items()}
    columns["x"] = rng.normal(size=ENTRIES)
    theirs = [text or ours.replace("$", "") for ours, text in VECTOR_OPERATIONS.items()]
    rows = pyroot(DATA_FRAME, write_tree(tmp_path / "a.root", columns), json.dumps(theirs))
    scope = Scope(columns, {}, ENTRIES)
    for text, expected in zip(VECTOR_OPERATIONS, np.transpose(json.loads(rows)), strict=True):
        np.testing.assert_allclose(scope.numbers(text), expected, 1e-9, 1e-12, err_msg=text)
