"""The numbers and the words that figures hold."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text
from scipy import stats

from check_calibration import side
from reweightkit.classify.performance import Scored
from reweightkit.report.plots import style, text, ticks
from reweightkit.report.plots.classifier import overtraining_test
from reweightkit.report.plots.closure import Compared, closure_plots, learned_weights
from reweightkit.report.plots.files import rendered
from reweightkit.report.plots.histograms import Axis, BinContents
from reweightkit.report.plots.replicas import MovedReplicas, Replicas
from reweightkit.report.plots.sculpting import efficiency_plot
from reweightkit.report.plots.settings import PlotSettings
from reweightkit.report.plots.splot import pulls

TEN_BINS = PlotSettings(original="MC", target="Data", axes={"x": {"range": [0, 1], "bins": 10}})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def overlay(x, weight, data, settings=TEN_BINS, name="x", **more):
    compared = Compared([name], replace(side([x]), weight=weight), side([data]), **more)
    return next(closure_plots(compared, settings)).figure


def points(axes, k=0):
    return np.array(axes.containers[k].lines[0].get_data(), float)


def steps(axes):
    return {p.get_label(): p.get_data() for p in axes.patches if hasattr(p, "get_data")}


def counts(x, weight=None):
    return np.histogram(x, 10, (0, 1), weights=weight)[0]


def test_a_transfer_factor_s_ratio_is_data_over_prediction(rng):
    x, data = rng.random(21_000), rng.random(1000) ** 0.5
    main, lower = overlay(x, np.ones(len(x)), data, correction=x / 10, yields=True).axes
    assert lower.get_ylabel() == "Data / MC"
    assert points(lower)[1] == pytest.approx(counts(data) / counts(x, x / 10))
    assert steps(main)["MC, before (\xd7 0.0476)"].values == pytest.approx(counts(x) / 21)


def test_blinded_bins_have_no_points_and_do_not_enter_the_normalisation():
    x = np.linspace(0, 1, 1000, endpoint=False) + 1e-4
    data, cuts = x[(x < 0.3) | (x > 0.6)], [("x < 0.3 || x > 0.6", {})]
    main, lower = overlay(x, np.full(1000, 7.0), data, cuts=cuts).axes
    expected = np.repeat([1, np.nan, 1], [3, 3, 4])
    assert points(main)[1] == pytest.approx(100 * expected, nan_ok=True)
    assert points(lower)[1] == pytest.approx(expected, nan_ok=True)


def test_the_band_is_the_spread_of_the_replicas_normalised_histograms(rng):
    x, weight = rng.random(2000), rng.random(2000)
    ratios = np.exp(rng.normal(0, 0.2, (20, 1)) * x)
    main, _ = overlay(x, weight, x, replicas=Replicas(np.arange(2000), ratios)).axes
    each = [counts(x, w) * 2000 / w.sum() for w in ratios * weight]
    band = steps(main)["Spread of the replicas"]
    assert (band.values - band.baseline) / 2 == pytest.approx(np.std(each, axis=0, ddof=1))


def test_a_morph_s_band_is_the_true_change_of_each_bin(rng):
    x, shifts, bins = (
        rng.normal(size=30_000),
        rng.normal(0, 0.02, 20),
        Axis("x", np.linspace(-2, 2, 17)),
    )
    moved, weight = MovedReplicas(np.arange(len(x)), x, x + shifts[:, None]), np.ones(len(x))
    spread = moved.vary(bins.fill(x, weight), bins, x, weight).spread
    true = len(x) * np.diff(stats.norm.cdf(bins.edges - shifts[:, None])).std(axis=0, ddof=1)
    assert spread[1:-1] == pytest.approx(true[1:-1], rel=0.3, abs=0.3 * true.max())


def test_the_learned_weight_and_the_counted_ratio_follow_the_true_one(rng):
    x, data = rng.random(40_000), rng.random(40_000) ** 0.5
    compared = Compared(["x"], side([x]), side([data]), correction=2 * x)
    (axes,) = next(learned_weights(compared, [0], TEN_BINS)).figure.axes
    centres, ratio = points(axes)
    assert steps(axes)["Mean learned weight"].values == pytest.approx(2 * centres, abs=0.005)
    assert ratio == pytest.approx(2 * centres, abs=0.1)
    central = steps(axes)["Central 68% of the events"]
    assert central.values - central.baseline == pytest.approx(0.68 * 0.2, abs=0.01)


def test_a_signal_does_not_pass_for_a_bump_in_the_background_s_efficiency(rng):
    mass = np.r_[rng.uniform(0.4, 0.6, 5000), rng.random(30_000)]
    score = np.r_[np.ones(5000), rng.random(30_000)]
    weight = np.where(abs(mass - 0.5) < 0.1, 1, -0.25)
    scored = Scored(score, weight, 1 - weight)
    (axes,) = efficiency_plot("x", mass, scored, {"cut": 0.7}, TEN_BINS, of="all").axes
    expected = np.repeat([0.3, np.nan, 0.3], [4, 2, 4])
    assert points(axes)[1] == pytest.approx(expected, abs=0.03, nan_ok=True)


def test_the_overtraining_test_is_kolmogorov_s(rng):
    a, b = rng.normal(size=3000), rng.normal(0.1, size=3000)
    expected = stats.ks_2samp(a, b)
    distance, p = overtraining_test(a, b, np.full(3000, 0.2))
    assert distance == pytest.approx(expected.statistic)
    assert p == pytest.approx(expected.pvalue, rel=0.02)
    assert overtraining_test(a, a, np.ones(3000)) == pytest.approx((0, 1))


def test_pulls_are_standard(rng):
    seen = rng.poisson(np.full(5000, 20.0)).astype(float)
    for data in (BinContents(seen, seen**0.5).as_counts(), BinContents(3 * seen, 3 * seen**0.5)):
        found = pulls(data, np.full(5000, 20.0 if data.is_counted else 60))
        assert (found.mean(), found.std()) == pytest.approx((0, 1), abs=0.08)


def test_expressions_stay_text_and_odd_features_are_drawn():
    names = ["Sum$(x)/Length$(x)", "../../x", "X"]
    sample = side([np.linspace(0, 1, 200), np.full(200, np.nan), np.full(200, 0.3)])
    labels = {"X": "$p_T$", "../../x": r"$\oops$"}
    settings = PlotSettings(labels=labels, units={"X": "MeV"}, target="_$5")
    plots = list(closure_plots(Compared(names, sample, sample), settings))
    assert [plot.stem for plot in plots] == ["feature_Sum_x_Length_x", "feature_x", "feature_X_2"]
    titles = [plot.figure.axes[-1].get_xlabel() for plot in plots]
    assert titles == [r"Sum\$(x)/Length\$(x)", r"\$\oops\$", "$p_T$ [MeV]"]
    assert plots[0].figure.axes[0].get_legend().get_texts()[0].get_text() == r" _\$5"
    for _, content in rendered(plots, settings):
        assert content.startswith(b"%PDF") and b"CreationDate" not in content
    assert text.label("Sum$(a) + Sum$(b)") == r"Sum\$(a) + Sum\$(b)"


@pytest.mark.parametrize("experiment", ["ATLAS", "CMS"])
def test_no_text_leaves_the_figure_or_overprints_another(rng, experiment):
    name, x = "a_very_long_branch_name * " * 8 + "1", rng.uniform(0, 5e5, 3000)
    settings = PlotSettings(
        experiment=experiment,
        status="Simulation Preliminary",
        luminosity=138,
        energy=13,
        units={name: "MeV"},
        original="A generator with a long name and its tune, too",
    )
    with style.look(settings):
        figure = overlay(x, np.ones(3000), x, settings, name, correction=x, category="year = 2018")
        ticks.tidy(figure)
        figure.draw_without_rendering()
        main, lower = figure.axes
        assert lower.get_xlabel().endswith(r"[$\mathrm{10^{3}}$ MeV]")
        words = [*main.texts, *main.get_legend().findobj(Text), main.yaxis.label]
        words += [lower.xaxis.label, lower.yaxis.label, lower.xaxis.offsetText]
        boxes = [one.get_window_extent() for one in words if one.get_text()]
    assert all(figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1) for box in boxes)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    highest = main.transData.transform(points(main).T)[:, 1].max()
    assert highest < main.get_legend().get_window_extent().y0
