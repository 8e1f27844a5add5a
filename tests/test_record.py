import pytest
from pydantic import ValidationError

from reweightkit.record import FloatArray, IntArray, Record


class Arrays(Record):
    floats: FloatArray
    integers: IntArray


@pytest.mark.parametrize(
    "wrong", [{"floats": ["1.5", 2]}, {"floats": [True]}, {"integers": ["1"]}, {"integers": [1.0]}]
)
def test_an_array_takes_only_its_own_kind_of_number(wrong):
    right = {"floats": [1.5, 2], "integers": [1]}
    assert Arrays(**right).floats.tolist() == [1.5, 2]
    with pytest.raises(ValidationError, match="expected an array"):
        Arrays(**right | wrong)
