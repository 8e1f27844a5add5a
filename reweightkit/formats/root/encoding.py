"""How ROOT streams strings and objects. Numbers are big-endian."""

import struct
from collections.abc import Sequence
from typing import Any

import uproot

from reweightkit.errors import InputError

COUNTED = 0x40000000  # marks a word as the number of bytes that follow it
NEW_CLASS = 0xFFFFFFFF  # a class's name follows
KNOWN_CLASS = 0x80000000  # marks a word as a reference to a name given earlier
MAP_OFFSET = 2  # a reference is a position, counted from the start of the key, plus this
TOBJECT = struct.pack(">HII", 1, 0, 0x03000000)
_IS_REFERENCED = 0x10

METADATA_CODEC = uproot.ZLIB(1)


class UnsafeError(InputError):
    """The reason why a tree cannot be extended safely."""


def compress(data: bytes, codec: Any) -> bytes:
    return bytes(uproot.compression.compress(data, codec))


def decompress(data: bytes, length: int) -> bytes:
    if len(data) == length:
        return data
    chunk, cursor = uproot.source.chunk.Chunk.wrap(None, data), uproot.source.cursor.Cursor(0)
    return bytes(uproot.compression.decompress(chunk, cursor, {}, len(data), length).raw_data)


def string(text: bytes) -> bytes:
    return (bytes([len(text)]) if len(text) < 255 else struct.pack(">BI", 255, len(text))) + text


def counted(body: bytes) -> bytes:
    return struct.pack(">I", COUNTED | len(body)) + body


def versioned(version: int, body: bytes) -> bytes:
    return counted(struct.pack(">H", version) + body)


def pointer(class_name: bytes, streamed: bytes) -> bytes:
    """An object behind a pointer. It names its class in full, so it can stand anywhere."""
    return counted(struct.pack(">I", NEW_CLASS) + class_name + b"\0" + streamed)


def named(name: bytes, title: bytes) -> bytes:
    return versioned(1, TOBJECT + string(name) + string(title))


def object_array(items: Sequence[bytes]) -> bytes:
    return versioned(3, TOBJECT + string(b"") + struct.pack(">ii", len(items), 0) + b"".join(items))


def increase(data: bytearray, position: int, amount: int, layout: str = ">I") -> None:
    struct.pack_into(layout, data, position, struct.unpack_from(layout, data, position)[0] + amount)


class ByteReader:
    """A position in some bytes, which never leaves them."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def take(self, length: int) -> bytes:
        start, self.position = self.position, self.position + length
        if not 0 <= start <= self.position <= len(self.data):
            raise UnsafeError("it is damaged (a record ends too early)")
        return self.data[start : self.position]

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def number(self, layout: str = ">I") -> int:
        return int(self.numbers(layout)[0])

    def peek(self) -> int:
        return ByteReader(self.data, self.position).number()

    def string(self) -> bytes:
        length = self.number("B")
        return self.take(length if length < 255 else self.number())

    def enter(self) -> tuple[int, int]:
        """Pass an object's byte count and version; return the version and where the object ends."""
        count, version = self.numbers(">IH")
        if not count & COUNTED:
            raise UnsafeError("it holds an object without a byte count")
        return version, self.position - 2 + (count ^ COUNTED)

    def skip_object(self) -> None:
        _, end = self.enter()
        self.take(end - self.position)

    def skip_tobject(self) -> None:
        _, _, bits = self.numbers(">HII")
        self.take(2 if bits & _IS_REFERENCED else 0)

    def enter_collection(self) -> int:
        """Go to the item count of a TList, TObjArray or TMap; return where the collection ends."""
        _, end = self.enter()
        self.skip_tobject()
        self.string()
        return end

    def expect(self, position: int) -> None:
        if self.position != position:
            raise UnsafeError("it is damaged (a record's parts do not add up to its length)")
