"""`Double32_t` and `Float16_t`: floats that ROOT stores in fewer bits."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import uproot

from reweightkit.arrays import Array

_RANGE = re.compile(r"\[([^\[\],]*),([^\[\],]*)(?:,([^\[\]]*))?\]")
_TRUNCATED = np.dtype([("exponent", "u1"), ("mantissa", ">u2")])
_MULTIPLES_OF_PI = {"2pi": 2, "2*pi": 2, "twopi": 2, "pi/2": 0.5, "pi/4": 0.25, "pi": 1}
_ARRAY, _POINTER = uproot.const.kOffsetL, uproot.const.kOffsetP  # added to the code of a type
_PACKED_TYPES = {uproot.const.kDouble32: np.float64, uproot.const.kFloat16: np.float32}


@dataclass(frozen=True)
class Packing:
    """A float as a step within a range or, without one, with a shortened mantissa."""

    dtype: type  # float64 for Double32_t, and float32 for Float16_t
    low: float = 0
    steps_per_unit: float = 0
    mantissa_bits: int = 0  # 0 for all of a float

    @classmethod
    def of(cls, dtype: type, title: str) -> "Packing":
        """From the `[low, high, bits]` in a title, by the rules of ROOT's TStreamerElement."""
        found = _RANGE.search(title)
        low, high, bits = map(_number, found.groups("32")) if found else (0, 0, 32)
        bits = int(bits) if 2 <= bits <= 32 else 32
        if low < high:
            return cls(dtype, low, min(2**bits, 2**32 - 1) / (high - low))
        kept = bits if bits < 15 else int(low)
        return cls(dtype, mantissa_bits=kept or (12 if dtype is np.float32 else 0))

    @property
    def stored(self) -> np.dtype[Any]:
        if self.steps_per_unit:
            return np.dtype(">u4")
        return _TRUNCATED if self.mantissa_bits else np.dtype(">f4")

    def unpack(self, stored: Array) -> Array:
        if self.steps_per_unit:
            stored = stored / self.steps_per_unit + self.low
        elif bits := self.mantissa_bits:
            exponent, mantissa = (stored[part].astype(np.uint32) for part in _TRUNCATED.names or ())
            size = (exponent << 23 | (mantissa % (2 << bits)) << (23 - bits)).view(np.float32)
            stored = np.where(mantissa & (2 << bits), -size, size)
        return stored.astype(self.dtype)


def _number(text: str) -> float:
    text = text.lower().replace(" ", "")
    for spelling, multiple in _MULTIPLES_OF_PI.items():
        if spelling in text:
            return math.pi * (-multiple if "-" in text else multiple)
    found = re.match(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text)
    return float(found[0]) if found else 0.0


def packing_of(branch: Any, leaf: Any) -> Packing | None:
    """How a leaf is packed; None if it is not."""
    if leaf.classname in ("TLeafD32", "TLeafF16"):
        dtype = np.float64 if leaf.classname == "TLeafD32" else np.float32
        return Packing.of(dtype, leaf.member("fTitle"))
    code = leaf.member("fType") if leaf.classname == "TLeafElement" else 0
    if 0 < code < _POINTER + _ARRAY and code % _ARRAY in _PACKED_TYPES:
        return Packing.of(_PACKED_TYPES[code % _ARRAY], branch.streamer.title)
    return None


def misread_member(file: Any, class_name: str) -> str | None:
    """A member, at any depth of an unsplit object, whose packing uproot does not heed."""
    classes, seen = [class_name], set()
    while classes:
        for name in set(re.findall(r"\w[\w:]*", text := classes.pop())) | {text}:
            if name in seen or name not in file.streamers:
                continue
            seen.add(name)
            for element in (e for info in file.streamers[name].values() for e in info.elements):
                kind = element.name if element.typename == "BASE" else element.typename
                if re.search("Double32_t|Float16_t", kind) and _RANGE.search(element.title):
                    return f"{name}::{element.name}"
                classes.append(kind)
    return None
