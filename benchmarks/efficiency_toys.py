"""Probes whose efficiency is known: turn-ons, thresholds and cracks, also under a background."""

import numpy as np
from scipy.special import expit, ndtr

FEATURES = ["pt", "eta", "pileup", "phi", "activity"]


def kinematics(rng, n, background=False):
    """All five features. A background is softer, more forward and busier."""
    eta = np.clip(rng.normal(0, 1.9 if background else 1.4, 3 * n), -9, 9)
    eta = eta[np.abs(eta) < 2.5][:n]
    pt = 10 + rng.gamma(2, 9 if background else 14, n) * np.exp(-0.05 * eta**2)
    pileup = rng.poisson(rng.gamma(8, 4, n)).astype(float)
    activity = rng.lognormal(0.6 * background + 0.015 * (pileup - 32), 0.6)
    return np.array([pt, eta, pileup, rng.uniform(-np.pi, np.pi, n), activity])


def turn_on(pt, eta, pileup):
    """A trigger whose turn-on moves with the pseudorapidity and widens with the pile-up."""
    return (0.97 - 0.02 * eta**2) * ndtr((pt - 24 - 1.5 * eta**2) / (2.5 + 0.05 * pileup))


def threshold(pt, eta, pileup):
    """Exactly 0 below a threshold, which is higher in the endcaps."""
    plateau = 0.95 - 0.003 * pileup - 0.25 * np.exp(-pt / 25)
    return np.where(pt > np.where(np.abs(eta) > 1.5, 30, 22), plateau, 0)


def cracks(pt, eta, pileup, phi):
    """A slow rise, a crack between barrel and endcaps, and a dead sector."""
    crack = 1 - 0.7 * np.exp(-(((np.abs(eta) - 1.45) / 0.08) ** 2))
    sector = np.where((eta < -0.8) & (phi > -1.6) & (phi < -0.8), 0.3, 1)
    return 0.96 * (1 - np.exp(-pt / 12)) * crack * sector * (1 - 0.002 * pileup)


def identification(pt, eta, pileup, phi, activity):
    """A separation that fades with the momentum, and with everything that crowds the detector."""
    momentum = pt * np.cosh(eta)
    separation = 3.2 * expit((momentum - 22) / 3) / (1 + (momentum / 130) ** 2)
    return ndtr(separation - 0.4 - 0.012 * pileup - 0.35 * np.log(activity) + 0.1 * np.cos(phi))


def plateau(pt, eta, pileup):
    """Tracking: exactly 1 in the centre, with small losses elsewhere."""
    return 1 - 0.004 * pileup * np.clip(np.abs(eta) - 1, 0, None) ** 2 * (0.3 + 15 / pt)


def rare(pt, eta, pileup, phi):
    """A rate of misidentification of a few per cent."""
    return 0.008 * (1 + (pt / 40) ** 1.5) * (1 + 0.4 * eta**2) * (0.5 + pileup / 60)


def muon(pt, eta, pileup, phi):
    """A threshold in the momentum, a gap for services at the centre, and the detector's feet."""
    feet = np.where((np.abs(eta) < 1.1) & (np.abs(np.abs(phi + 1.57) - 0.4) < 0.15), 0.5, 1)
    gap = np.where(np.abs(eta) < 0.1, 0.2, 1)
    return np.where(pt * np.cosh(eta) > 28, 0.98 - 0.001 * pileup, 0) * feet * gap


def tagging(pt, eta, pileup):
    """A broad maximum in the transverse momentum, up to the end of the tracker."""
    broad = 0.8 * np.exp(-(np.log(pt / 55) ** 2) / 1.8) * np.exp(-0.004 * pileup)
    return broad * expit((2.2 - np.abs(eta)) / 0.12)


def isolation(pt, eta, pileup, phi, activity):
    """A cut on the activity over the momentum, behind a trigger, with a weak module."""
    module = 1 - 0.5 * np.exp(-((eta - 0.9) ** 2 + (phi - 2) ** 2) / 0.18)
    return expit((pt - 18) / 1.5) * module / (1 + (0.35 * activity * pileup / pt) ** 2)


def photon(pt, eta, pileup):
    """A sharp turn-on, and nothing in the transition between two calorimeters."""
    gap = (np.abs(eta) > 1.37) & (np.abs(eta) < 1.52)
    return np.where(gap, 0, expit((pt - 25) / 0.8) * (0.93 - 3 / pt - 0.0015 * pileup))


def tau(pt, eta, pileup, phi):
    """A threshold on a momentum less the pile-up's share, and a wheel of weak chambers."""
    wheel = 1 - 0.25 * (eta > 1.2) * (1 + np.cos(3 * phi))
    return 0.85 * ndtr((pt - 0.2 * pileup - 18) / 4) * wheel


TUNED = [turn_on, threshold, cracks, identification, plateau, rare, muon, tagging, isolation]
UNSEEN = [photon, tau]  # written after the method's last change


def in_data(truth, shift):
    """A simulation's efficiency as data have it: a few per cent lower, or with a shifted scale."""

    def lower(*x):
        return truth(*x) * (0.99 - 0.008 * x[1] ** 2 - 0.06 * np.exp(-x[0] / 30))

    def shifted(*x):
        return truth(10 + 0.93 * (x[0] - 10), *x[1:]) * (1 - 0.0008 * x[2])

    changed = shifted if shift else lower
    changed.width = width(truth)
    return changed


def width(truth):
    """How many of the features an efficiency takes."""
    return getattr(truth, "width", truth.__code__.co_argcount)


def probes(truth, n, seed, background=0.0):
    """The features, the outcomes and the weights of n probes, of which a share is background.

    The weights are exact sWeights of a Gaussian peak over a flat background.
    """
    rng = np.random.default_rng(seed)
    fakes = round(background * n)
    x = np.hstack([kinematics(rng, n - fakes), kinematics(rng, fakes, True)])[: width(truth)]
    chance = truth(*x)
    chance[n - fakes :] = 0.05 + 0.4 * chance[n - fakes :]
    weight = np.ones(n)
    if fakes:
        mass = np.r_[rng.normal(0, 1, n - fakes), rng.uniform(-8, 8, fakes)]
        densities = np.array([np.exp(-(mass**2) / 2) / np.sqrt(2 * np.pi), np.full(n, 1 / 16)])
        shares = densities / ([n - fakes, fakes] @ densities)
        weight = np.linalg.solve(shares @ shares.T, shares)[0]
    return x, rng.random(n) < chance, weight
