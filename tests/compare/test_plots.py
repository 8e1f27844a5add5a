import io

import numpy as np
import pytest

from check_calibration import side
from reweightkit.report.plots import style
from reweightkit.report.plots.closure import closure_plots
from reweightkit.report.plots.histograms import Histogram, choose_edges
from reweightkit.report.plots.settings import PlotSettings


def test_ranges_ignore_sentinels_and_outliers():
    values = np.random.default_rng(0).normal(50, 5, 10_000)
    values[:3000], values[3000:3005], values[3005:3007] = -999, 6e4, (np.nan, np.inf)
    edges = choose_edges(values)
    assert (edges[0], edges[-1]) == pytest.approx((36, 64), abs=3)


@pytest.mark.parametrize("mean", [0.05, 3, 5000])
def test_integers_get_whole_bins(mean):
    values = np.random.default_rng(1).poisson(mean, 5000).astype(float)
    edges = choose_edges(values)
    assert (edges % 1 == 0.5).all()
    assert len(set(np.diff(edges))) == 1
    assert ((values > edges[0]) & (values < edges[-1])).mean() > 0.99


def test_errors_come_from_squared_weights():
    histogram = Histogram.of(np.array([0.2, 0.4, 1.5]), np.array([4.0, -3, 2]), np.arange(3.0))
    assert (histogram.values.tolist(), histogram.errors.tolist()) == ([1, 2], [5, 2])


def test_expressions_stay_text_and_odd_features_are_drawn():
    names = ["Sum$(x)/Length$(x)", "../../x", "X"]
    sample = side([np.linspace(0, 1, 200), np.full(200, np.nan), np.full(200, 0.3)])
    settings = PlotSettings(labels={"X": "$p_T$", "../../x": r"$\oops$"}, units={"X": "MeV"})
    plots = dict(closure_plots(sample, sample, names, np.ones(200), settings))
    assert list(plots) == ["feature_Sum_x_Length_x", "feature_x", "feature_X_2", "weights"]
    titles = [figure.axes[-1].get_xlabel() for figure in plots.values()]
    assert titles[:3] == [r"Sum\$(x)/Length\$(x)", r"\$\oops\$", "$p_T$ [MeV]"]
    for figure in plots.values():
        style.save(figure, stream := io.BytesIO(), settings)
        assert stream.getvalue().startswith(b"%PDF")
        assert b"CreationDate" not in stream.getvalue()
