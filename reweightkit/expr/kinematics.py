"""Angles, distances and masses of objects that are given by pt, eta, phi and mass."""

import math

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.expr import lists
from reweightkit.expr.operators import on_floats
from reweightkit.expr.values import Value, aligned


def delta_phi(phi1: Floats, phi2: Floats) -> Floats:
    """phi1 - phi2, within [-pi, pi]."""
    difference = phi1 - phi2
    return difference - math.tau * np.rint(difference / math.tau)


def delta_r(eta1: Floats, phi1: Floats, eta2: Floats, phi2: Floats) -> Floats:
    """The distance of two objects in the plane of eta and phi."""
    distance: Floats = np.sqrt(np.square(eta1 - eta2) + np.square(delta_phi(phi1, phi2)))
    return distance


def invariant_mass(*objects: Floats) -> Floats:
    """The mass of several objects together, from pt, eta, phi and mass of each in turn."""
    momenta = [_four_momentum(*objects[k : k + 4]) for k in range(0, len(objects), 4)]
    return _mass(*(sum(parts[1:], parts[0]) for parts in zip(*momenta, strict=True)))


def invariant_mass_of_lists(*values: Value) -> Value:
    """The mass of an event's objects together, of those for which nothing is missing."""
    columns, offsets = aligned(*values)
    momentum = _four_momentum(*np.broadcast_arrays(*(column.floats for column in columns)))
    is_missing = np.isnan(sum(momentum))
    sums = (lists.total(Value(np.where(is_missing, 0, part), offsets)) for part in momentum)
    return on_floats(_mass, *sums)


def _four_momentum(pt: Floats, eta: Floats, phi: Floats, m: Floats) -> tuple[Floats, ...]:
    pz = pt * np.sinh(eta)
    return np.sqrt(pt * pt + pz * pz + m * m), pt * np.cos(phi), pt * np.sin(phi), pz


def _mass(e: Floats, px: Floats, py: Floats, pz: Floats) -> Floats:
    return np.sqrt(np.maximum(e * e - px * px - py * py - pz * pz, 0))  # below 0 only by rounding
