"""Event keys: 64-bit hashes that decide folds, subsamples and bootstrap counts.

Model files rely on these functions to find an event's fold again, so their values never change.
"""

import math
from collections.abc import Iterable

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Keys
from reweightkit.jit import jit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NAN_BITS = np.uint64(0x7FF8000000000000)
# The Poisson(1) distribution function, on the scale of a 32-bit hash.
_POISSON_STEPS = tuple(
    np.uint64(2**32 * sum(math.exp(-1) / math.factorial(j) for j in range(k + 1))) for k in range(9)
)


@jit(inline="always")
def _mix(z: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit()
def _absorb(key: Keys, bits: Keys, is_float: bool) -> None:
    for i in range(len(key)):
        word = bits[i]
        if is_float:  # one pattern for every NaN, and one for both zeros
            magnitude = word & np.uint64(0x7FFFFFFFFFFFFFFF)
            word = _NAN_BITS if magnitude > np.uint64(0x7FF0000000000000) else word
            word = magnitude if magnitude == np.uint64(0) else word
        key[i] = _mix((key[i] + _GOLDEN) ^ word)


def hash_columns(columns: Iterable[Array], events: int) -> Keys:
    """Hash each event's values: floats by their value as doubles, integers exactly."""
    key = np.zeros(events, np.uint64)
    for column in columns:
        is_float = column.dtype.kind == "f"
        words = np.ascontiguousarray(column, np.float64 if is_float else np.uint64)
        _absorb(key, words.view(np.uint64), is_float)
    return key


def all_distinct(key: Keys) -> bool:
    return bool(np.diff(np.sort(key)).all())  # many times faster than `unique`, which hashes


def salted(key: Keys, *salts: int) -> Keys:
    """Keys that are independent of `key` and of those with other salts."""
    mixed = key.copy()
    salt = hash_columns((np.array([s % 2**64], np.uint64) for s in salts), 1)
    _absorb(mixed, np.full(len(key), salt[0]), False)
    return mixed


def uniform(key: Keys, *salts: int) -> Floats:
    """A number in [0, 1) for each event."""
    return (salted(key, *salts) >> np.uint64(11)) * 2.0**-53


def fold_of(key: Keys, folds: int, seed: int) -> Bytes:
    """The fold in which each event is held out."""
    if folds == 1:
        return np.zeros(len(key), np.uint8)
    return (uniform(key, seed, 1) * folds).astype(np.uint8)


@jit()
def _replica_counts(identity: Keys, counts: Bytes) -> None:
    for i in range(len(identity)):
        row = counts[i]
        for r in range(len(row)):  # SplitMix64's stream, with the identity as its seed
            draw = _mix(identity[i] + np.uint64(r + 1) * _GOLDEN) >> np.uint64(32)
            count = 0
            for k in range(len(_POISSON_STEPS)):
                count += int(draw >= _POISSON_STEPS[k])
            row[r] = count


def replica_counts(identity: Keys, replicas: int) -> Bytes:
    """How often each event occurs in each replica: Poisson(1) counts, (events, replicas).

    A count follows from the event's identity and the replica's number alone, so every job draws
    the same one.
    """
    counts = np.empty((len(identity), replicas), np.uint8)
    _replica_counts(np.ascontiguousarray(identity), counts)
    return counts
