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


def rounded(value: float, errors: Sequence[float]) -> tuple[list[str], int]:
    """A value and its errors, all to the last digit of the largest error.

    Returns their texts, and the power of ten that they are in units of.
    """
    numbers = [value, *errors]
    largest = max((abs(error) for error in errors if math.isfinite(error)), default=0)
    if not math.isfinite(value) or not largest:
        return [f"{n:.6g}" if math.isfinite(n) else "-" for n in numbers], 0
    digit, power = last_digit(largest), math.floor(math.log10(max(abs(value), largest)))
    digit = max(digit, power - 14)  # a double has no more
    power = power if power < -3 or power > 6 else 0
    return [_text(number, digit, power) for number in numbers], power


def _text(number: float, digit: int, power: int) -> str:
    if not math.isfinite(number):
        return "-"
    kept = Decimal(f"{number:.15g}").quantize(Decimal(1).scaleb(digit), ROUND_HALF_UP)
    return f"{kept.scaleb(-power):zf}"


def with_errors(value: float, *errors: float) -> str:
    """As in "0.827 ± 0.012" and "(1.23 ± 0.05)e-6"."""
    texts, power = rounded(value, errors)
    return f"({' ± '.join(texts)})e{power}" if power else " ± ".join(texts)
