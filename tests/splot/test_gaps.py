import numpy as np
import pytest

from reweightkit.splot.gaps import gaps_of

VETO = [(5180, 5220)]


@pytest.mark.parametrize(
    ("variable", "cut", "defines", "expected"),
    [
        ("M", None, {}, []),
        ("M", "pt > 3 && abs(M - 5200) > 20", {}, VETO),
        ("M", "!(M > 5180 && M < 5220)", {}, VETO),
        ("M", "good", {"good": "pt > 3 && far", "far": "abs(M - 5200) > w", "w": "20"}, VETO),
        ("M", "M > 5100 && M < 5900 && M != 5500", {}, [(5000, 5100), (5900, 6000)]),
        ("M", "abs(M - 5200) > 20 || pt > 3", {}, []),
        ("M", "abs(MM - 5200) > 20 && Entry$ % 2 == 0", {}, []),
        ("M", "abs(M - 5200) > 20 && M + Entry$ > 9000", {}, VETO),
        ("fit_M[0]", "abs(fit_M[0]-5200) > 20 && fit_M[1] > 5500", {}, VETO),
        ("m", "abs(fit_M[0] - 5200) > 20", {"m": "fit_M[0]"}, VETO),
        ("A - B", "abs(A-B - 5200) > 20 && 5 - A - B > 0", {}, VETO),
        ("m", "abs(m - 5200) > 20", {"m": "sqrt(E^2 - P^2)"}, VETO),
        ("Max$(M)", "abs(Max$(M) - 5200) > 20 && Length$(M) > 1 && M[1] > 5100", {}, VETO),
        ("abs(M)", "M < 0", {}, []),
        ("1000 * M", "abs(M - 5.2) > 0.02", {}, VETO),
        ("M", "abs(M - 5200) > 20", {"M": "1000 * M"}, VETO),
    ],
)
def test_gaps_are_where_the_cut_fails_by_the_variable_alone(variable, cut, defines, expected):
    found = gaps_of([(cut, defines)], variable, (5000, 6000))
    assert np.ravel(found) == pytest.approx(np.ravel(expected), abs=1e-5)


def test_a_gap_is_what_all_parts_lack_and_spares_its_edges():
    parts = [("M <= 5180 || M >= 5300", {}), ("M <= 5100 || M >= 5220", {})]
    ((low, high),) = gaps_of(parts, "M", (5000, 6000))
    assert 5180 < low < 5180.001 and 5219.999 < high < 5220
