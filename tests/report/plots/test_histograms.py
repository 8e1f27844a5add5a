import numpy as np
import pytest
from scipy import stats

from reweightkit.errors import JobError
from reweightkit.report.plots.histograms import Axis
from reweightkit.report.plots.settings import PlotSettings


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def bins_of(x, weight=None, cuts=(), least=0, **axis):
    weight = np.ones(len(x)) if weight is None else weight
    return Axis.choose("x", PlotSettings(axes={"x": axis}), (x, weight), cuts=cuts, least=least)


def test_outliers_go_to_the_overflow_and_sentinels_to_a_note(rng):
    x = rng.normal(50, 5, 10_000)
    x[:3000], x[3000:3002], x[3002:3004] = -999, 6e4, (np.nan, np.inf)
    bins = bins_of(x)
    assert bins.edges[[0, -1]] == pytest.approx([34, 66], abs=3)
    filled = bins.fill(x, np.ones(len(x)))
    assert filled.values.sum() == 6998
    assert filled.overflow[1] == np.count_nonzero(x[3004:] > bins.edges[-1]) / 1e4 + 2e-4
    assert list(filled.omitted.values()) == [0.3, 2e-4, 0]


@pytest.mark.parametrize("overflow", [True, False])
def test_stated_edges_hold_what_numpy_s_do(rng, overflow):
    x, weight, edges = rng.normal(size=2000), rng.normal(1, 2, 2000), [-1, 0, 0.3, 2]
    bins = bins_of(x, edges=edges, overflow=overflow)
    filled, values = bins.fill(x, weight), x.clip(-1, 2) if overflow else x
    assert filled.values == pytest.approx(np.histogram(values, edges, weights=weight)[0])
    assert filled.errors**2 == pytest.approx(np.histogram(values, edges, weights=weight**2)[0])
    title, factor = bins.per_bin("Events", PlotSettings(units={"x": "GeV"}))
    assert title == "Events / GeV" and factor == pytest.approx(1 / np.diff(edges))


@pytest.mark.parametrize(("mean", "step"), [(0.05, 1), (3, 1), (5000, 1), (300, 0.1)])
def test_every_bin_holds_equally_many_rounded_values(rng, mean, step):
    x = rng.poisson(mean, 5000) * float(step)
    edges = bins_of(x).edges
    assert edges / step % 1 == pytest.approx(0.5) and np.ptp(np.diff(edges)) < 1e-9
    assert ((x > edges[0]) & (x < edges[-1])).mean() > 0.99


def test_axes_suit_cuts_codes_and_decades(rng):
    cut = bins_of(20 + rng.exponential(15, 20_000))
    assert cut.edges[0] == 20 and set(np.diff(cut.edges)) in ({2}, {2.5}) and not cut.log_x
    assert bins_of(rng.lognormal(0, 2, 5000)).log_x
    assert not bins_of(rng.lognormal(0, 2, 5000), log_x=False).log_x
    codes = np.repeat([-211.0, 11, 2212], [30, 20, 10])
    assert bins_of(codes).fill(codes, np.ones(60)).values.tolist() == [30, 20, 10]


def test_only_ranges_that_a_cut_removes_are_blind(rng):
    x = rng.uniform(0, 10, 5000)
    blinded = bins_of(x[abs(x - 5) > 1.5], cuts=[("abs(x - 5) > 1.5", {})], range=[0, 10], bins=10)
    assert np.flatnonzero(blinded.is_blind).tolist() == [3, 4, 5, 6]
    cuts = [("abs(x - 5) > 1.23", {})]
    joined = bins_of(x[abs(x - 5) > 1.23], cuts=cuts, least=200)
    assert np.diff(joined.edges)[joined.is_blind] == pytest.approx([2.46])
    assert not bins_of(x[x > 2], cuts=[("x > 2", {})]).is_blind.any()
    assert not bins_of(np.tile([2.0, 3], 50), cuts=[("x == 2 || x == 3", {})]).is_blind.any()


def test_sparse_bins_are_joined(rng):
    x = rng.exponential(size=10_000)
    counts = bins_of(x, least=300).fill(x, np.ones(len(x))).values
    assert counts.min() >= 300 and counts.sum() == len(x) and len(counts) > 8


def test_counts_and_efficiencies_have_the_textbook_intervals():
    n, level = np.array([1, 2, 5, 100]), 2 * stats.norm.cdf(1) - 1
    x, bins = np.repeat(np.arange(4.0), n), Axis("x", np.arange(5) - 0.5)
    garwood = [n - stats.gamma.ppf(0.5 - level / 2, n), stats.gamma.ppf(0.5 + level / 2, n + 1) - n]
    assert bins.fill(x, np.ones(len(x))).interval == pytest.approx(np.array(garwood), rel=0.01)
    passed = np.arange(len(x)) % 4 == 0
    found = bins.efficiency(x, passed, np.full(len(x), 0.3))
    for k in (1, 2, 3):
        test = stats.binomtest(int(passed[x == k].sum()), int(n[k]))
        ends = found.values[k] + found.interval[:, k] * [-1, 1]
        assert ends == pytest.approx(test.proportion_ci(level, "wilson"))


@pytest.mark.parametrize(
    "axis", [{"range": [2, 1]}, {"edges": [0, 1], "bins": 3}, {"range": [0, 1], "log_x": True}]
)
def test_impossible_axes_are_refused(axis):
    with pytest.raises((JobError, ValueError), match="must|not both"):
        PlotSettings(axes={"x": axis})
