"""Numbers as a paper prints them: rounded by the Particle Data Group's rule."""

import math
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal


def last_digit(error: float) -> int:
    """The power of ten to round to.

    An error that begins with 100 to 354 keeps two digits, and one with 355 to 949 keeps one.
    From 950 it is rounded up to 1000, and keeps two.
    """
    mantissa, exponent = f"{error:.2e}".split("e")
    return int(exponent) - (float(mantissa) < 3.55)


def rounded(
    numbers: Sequence[float], error: float, *, two_digits: bool = False
) -> tuple[list[str], str]:
    """Numbers to the last digit that `error` keeps by the rule, or to its second digit.

    Returns their texts, and the power of ten that they share, as "e-6" or "".
    """
    if not 0 < error < math.inf:
        return [f"{number:.6g}" if math.isfinite(number) else "-" for number in numbers], ""
    power = math.floor(math.log10(max([error, *(abs(n) for n in numbers if math.isfinite(n))])))
    digit = math.floor(math.log10(error)) - 1 if two_digits else last_digit(error)
    digit = max(digit, power - 14)  # a double has no more
    power = power if power < -3 or power > 6 else 0
    return [_text(number, digit, power) for number in numbers], f"e{power}" if power else ""


def _text(number: float, digit: int, power: int) -> str:
    if not math.isfinite(number):
        return "-"
    kept = Decimal(f"{number:.15g}").quantize(Decimal(1).scaleb(digit), ROUND_HALF_UP)
    return f"{kept.scaleb(-power):zf}"


def with_error(value: float, error: float) -> str:
    """As in "0.827 ± 0.012" and "(1.23 ± 0.05)e-6"."""
    texts, power = rounded([value, error], error)
    return f"({' ± '.join(texts)}){power}" if power else " ± ".join(texts)
