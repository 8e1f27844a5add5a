"""What is published from the default reweighter's weights: efficiencies, and their errors."""

from dataclasses import replace

import numpy as np
import pytest

from auto_coverage import Setup, study, summary
from reweightkit import AutoReweighter
from reweightkit.reweight.auto import Auto
from reweightkit.reweight.method import Pair
from reweightkit.stats.resampling import Resampling
from reweightkit.trees.binning import Binned


def test_effects_of_any_size_are_corrected_and_covered():
    """Without the ramps, most of these effects would stay, with a quoted error of zero."""
    setups = [Setup(folds=1), Setup(folds=1, as_yield=True), Setup(folds=2, out_of_fold=True)]
    kinds = ["one feature", "two features", "derived"]
    outcomes = [
        outcome
        for seed, (setup, kind) in enumerate(zip(setups, kinds, strict=True))
        for outcome in dict(study("decay", setup._replace(replicas=20), 14, seed, [kind]))[kind]
    ]
    error, quoted, within_one, within_two = summary(outcomes)
    assert error < 1.3
    assert 0.9 < quoted < 1.5
    assert within_one >= 55
    assert within_two >= 85


def test_a_variation_that_is_held_as_a_weight_is_learned_with_its_own_small_error():
    """Independent samples of this size could not tell the variation from none."""
    rng = np.random.default_rng(0)
    x = np.c_[rng.exponential(60, 10_000), rng.normal(size=10_000)]
    varied = 1 + 0.0002 * (x[:, 0] - 60) + rng.normal(0, 0.02, 10_000)
    reweighter = AutoReweighter(replicas=30).fit(x, x, None, varied)
    tail = x[x[:, 0] > 200]
    error = 0.02 / np.sqrt(len(tail))
    true = 1 + 0.0002 * (tail[:, 0].mean() - 60)
    assert reweighter.predict_weights(tail).mean() == pytest.approx(true, abs=3 * error)
    assert 0.7 * error < reweighter.predict_replicas(tail).mean(axis=0).std() < 2 * error


def test_the_weight_that_the_cap_takes_goes_to_events_nearby(monkeypatch):
    """3% of the target lies where the original has about fifteen events."""
    rng = np.random.default_rng(0)
    original, target = rng.normal(size=(2, 40_000))
    target[:1200] = rng.uniform(3.4, original.max(), 1200)

    def shortfall():
        weight = AutoReweighter(folds=2).fit(original, target).predict_weights(original)
        assert weight.sum() ** 2 / (weight @ weight) > 30_000
        return np.mean(target > 1) - np.average(original > 1, weights=weight)

    raked = shortfall()
    monkeypatch.setattr(Auto, "make_up_for_cap", lambda *_: None)
    assert 0 < raked < 0.75 * shortfall()


def test_events_beyond_a_cut_get_no_more_noise_than_those_near_it():
    rng = np.random.default_rng(0)
    original, target = 30 * (1 + rng.pareto(3.5, (2, 8000)))
    replicas = AutoReweighter(replicas=50).fit(original, target).predict_replicas([25.0, 32.0])
    beyond, near = replicas.std(axis=1)
    assert beyond < 2 * near


def parts_of(originals, targets):
    binning = Auto().binning(originals[0], targets[0])
    sides = [
        [Binned(binning.encode(x), np.ones(x.shape[1])) for x in s] for s in (originals, targets)
    ]
    return [Pair(binning, *both) for both in zip(*sides, strict=True)]


def fit_to(parts):
    first, *others = parts
    return Auto().fit_to_parts(first, [lambda part=part: part for part in others], 0).predictor


def test_a_term_that_no_single_part_shows_is_found_in_all():
    originals, targets = np.random.default_rng(0).normal(size=(2, 16, 2, 2000))
    targets[:, 1] += 0.08  # 2.5 standard errors in a part
    parts, x = parts_of(originals, targets), np.array([[0, 0], [-1.0, 1]])
    assert np.ptp(fit_to(parts[:1]).parts[0].predict(x)) == 0
    assert np.diff(fit_to(parts).parts[0].predict(x)) == pytest.approx(0.16, abs=0.05)


def test_a_small_sample_that_is_in_every_part_counts_once():
    """The parts must give the weights that the whole samples give, with no more noise."""
    rng = np.random.default_rng(0)
    originals, target = rng.normal(size=(16, 4, 2000)), rng.normal(size=(4, 2000))
    parts = [replace(part, repeats=(1, 16)) for part in parts_of(originals, [target] * 16)]
    predictor = fit_to(parts)
    assert len(predictor.parts[0].terms) == 1
    resampled = [(part, Resampling.bootstrap(0, part.identity)) for part in parts]
    found = predictor.with_coefficients(Auto().refit_to_parts(predictor, resampled)[0])
    whole = fit_to(parts_of([np.hstack(originals)], [target]))
    noise = [np.abs(one.predict(originals[1])).mean() for one in (found, whole)]
    assert noise[0] < 1.3 * noise[1]
