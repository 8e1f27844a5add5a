import numpy as np
from scipy.stats import chisquare, poisson

from reweightkit.stats.keys import hash_columns, replica_counts


def test_replica_counts_are_independent_poisson_numbers():
    counts = replica_counts(hash_columns([np.arange(20_000)], 20_000), 20)
    observed = np.bincount(np.minimum(counts.ravel(), 5))
    expected = counts.size * np.r_[poisson.pmf(range(5), 1), poisson.sf(4, 1)]
    assert chisquare(observed, expected).pvalue > 0.001
    between_replicas = np.corrcoef(counts.T) - np.eye(20)
    assert np.abs(between_replicas).max() < 4.5 / np.sqrt(20_000)


def test_a_count_depends_on_the_event_and_the_replica_alone():
    identity = hash_columns([np.arange(100)], 100)
    assert (replica_counts(identity, 70)[::3, :9] == replica_counts(identity[::3], 9)).all()
