import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reweightkit.trees.binning import MISSING, Binning


def codes_of(sample, values):
    return Binning.from_sample(np.array([sample], float)).encode(np.array([values], float))[0]


@settings(deadline=None, max_examples=60)
@given(st.lists(st.floats(), min_size=1), st.lists(st.floats()), st.sampled_from([0, 300, 3000]))
def test_codes_count_the_edges_and_decode_into_their_own_bins(sample, others, bulk):
    column = np.r_[sample, np.random.default_rng(0).normal(size=bulk)]
    binning = Binning.from_sample(column[None])
    (edges,), (centres,) = binning.edges, binning.centres
    assert len(centres) == len(edges) + 1 <= MISSING
    assert np.isfinite(np.r_[edges, centres]).all() and (edges[1:] > edges[:-1]).all()

    x = np.r_[column, others, edges][None]
    codes = binning.encode(x)
    assert (codes == np.where(np.isnan(x), MISSING, np.searchsorted(edges, x, "right"))).all()
    assert (binning.encode(binning.decode(codes)) == codes).all()


@pytest.mark.parametrize("count", [5, 200, 100_000])
@pytest.mark.parametrize("special", [-999, 0, 999, -np.inf, np.inf])
def test_a_repeated_value_has_a_bin_of_its_own(special, count):
    ordinary = np.random.default_rng(0).normal(size=20_000)
    sample = np.r_[ordinary, np.full(count, special)]
    codes = codes_of(sample, sample)
    assert codes[-1] not in codes[: len(ordinary)]
    assert len(set(codes)) >= 245  # the codes that it does not use go to the others


def test_each_of_few_integers_has_a_bin_however_rare():
    sample = np.r_[np.zeros(50_000), np.arange(200)]
    assert (codes_of(sample, np.arange(200)) == np.arange(200)).all()
    assert (codes_of(sample, np.arange(200) - 1e-9) == np.arange(200)).all()


def test_bins_are_even_in_the_bulk_and_narrow_in_the_tails():
    sample = np.random.default_rng(0).exponential(size=100_000)
    counts = np.bincount(codes_of(sample, sample))
    assert len(counts) == MISSING
    assert max(counts[0], counts[-1]) < 30
    assert counts.max() < 1.05 * len(sample) / MISSING
