"""The values that a variable can take: its bounds, its steps, its point masses and sentinels."""

import math

import numpy as np

from reweightkit.arrays import Floats, Ints
from reweightkit.morph.scale import Support
from reweightkit.sample.account import Account
from reweightkit.sample.profile.assume import Assume
from reweightkit.sample.profile.values import Profile
from reweightkit.stats.special_values import counted, distant_values, is_grid, pooled, step_of

Bounds = tuple[float | None, float | None]

_EDGE_EVENTS = 30  # whose distance from the end shows whether the density fades there
_MASS = 0.002  # the least share of a point mass


def support_of(
    name: str,
    samples: list[Floats],
    extremes: tuple[float, float],
    bounds: Bounds | None,
    assume: Assume,
    account: Account,
) -> Support:
    """From some values of each sample, and the `extremes` of all; `bounds` are the job's."""

    def conclude(text: str, key: str) -> None:
        account.assumptions.append(f"{text} (`{key}`).")

    distinct, counts = pooled(map(counted, samples))
    if (sentinels := assume.sentinels_of(name)) is None:
        sentinels = [x for x in distant_values(distinct, counts).tolist() if math.isfinite(x)]
        sentinels = sentinels or _lone_negative(distinct, counts)
        if sentinels:
            conclude(f"{name} = {_listed(sentinels)} is left as it is", "assume.sentinels")
    is_measured = (np.abs(distinct) < 1e300) & ~np.isin(distinct, sentinels)
    distinct, counts = distinct[is_measured], counts[is_measured]
    if len(distinct) < 2:
        return Support(sentinels=sentinels)

    stated = assume.step(name)
    step = _step(distinct, int(counts.sum())) if stated is None else stated
    if step and stated is None:
        conclude(f"{name} comes in steps of {step:.6g}, and keeps them", "assume.rounding")
    masses = [] if step else distinct[counts > max(_MASS * counts.sum(), 4)].tolist()
    if masses:
        conclude(
            f"Many events share {name} = {_listed(masses)}, so a random number orders them",
            "assume.sentinels",
        )

    if bounds is None:
        values = np.repeat(distinct, counts)
        ends = (
            e if abs(e) < 1e300 and e not in sentinels else own
            for e, own in zip(extremes, values[[0, -1]], strict=True)
        )
        first, last = map(float, ends)
        low, high = _bound(values, first, step), -_bound(-values[::-1], -last, step) + 0.0
        if (low, high) != (-math.inf, math.inf):
            conclude(f"{name} stays between {low:.7g} and {high:.7g}", "bounds")
    else:
        low = -math.inf if bounds[0] is None else bounds[0]
        high = math.inf if bounds[1] is None else bounds[1]
    return Support(low, high, step, masses, sentinels)


def given_sentinels(name: str, samples: list[Floats], assume: Assume, account: Account) -> Floats:
    """The values of a given feature that stand for no measurement."""
    return Profile([name], {"both": np.concatenate(samples)[None]}, assume, account).sentinels[0]


def _lone_negative(distinct: Floats, counts: Ints) -> list[float]:
    """A common value below 0, as -1 often is, where all others are positive and continuous."""
    is_lone = len(distinct) > 100 and -math.inf < distinct[0] < 0 <= distinct[1] and counts[0] >= 3
    return [float(distinct[0])] if is_lone else []


def _listed(values: list[float]) -> str:
    return ", ".join(f"{value:.7g}" for value in values[:6]) + ", ..." * (len(values) > 6)


def _step(distinct: Floats, rows: int) -> float:
    """That of integers, or of values that are rounded in both samples alike; else 0."""
    if (distinct == np.rint(distinct)).all() and np.abs(distinct).max() < 2**24:
        return float(np.gcd.reduce(np.diff(distinct).astype(np.int64)))
    if not (step := step_of(distinct, rows)) or not is_grid(distinct):
        return 0.0
    step = float(f"{step:.5g}")
    steps = (distinct - distinct[0]) / step
    return step if np.abs(steps - np.rint(steps)).max() < 0.05 else 0.0


def _bound(values: Floats, lowest: float, step: float) -> float:
    """The lower bound of rising values, of which the `lowest` of all may be missing."""
    edge = values[min(max(_EDGE_EVENTS, len(values) // 1000), len(values) // 20)]
    if lowest == edge or (step and lowest == 0):
        return lowest
    bulk = values[len(values) // 10]
    if not step and edge - lowest < (bulk - lowest) / (12 if len(values) > 3000 else 6):
        return _roundest(lowest - (edge - lowest), lowest)  # a cut, or the end of a range
    # A density that fades towards 0 or 1, as that of an energy or a probability does.
    for natural in (0.0, -1.0) if lowest >= -1 and values[-1] <= 1 else (0.0,):
        if 0 <= lowest - natural < (bulk - lowest) / 2:
            return natural
    return -math.inf


def _roundest(low: float, high: float) -> float:
    """The highest number in this range with the fewest digits."""
    if low <= 0 <= high:
        return 0.0
    first = -math.ceil(math.log10(max(-low, high)))
    for digits in range(first, first + 17):
        if low <= (found := round(math.floor(high * 10.0**digits) / 10.0**digits, digits)) <= high:
            return found
    return high
