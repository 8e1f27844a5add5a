"""Finds the references in the part of a TTree's record that new branches push back.

ROOT writes an object or a class name once, and afterwards its position in the record. Aliases,
the index, friends and UserInfo come after the branches, so references to them must move too.
"""

import re

from reweightkit.formats.root.encoding import (
    COUNTED,
    KNOWN_CLASS,
    MAP_OFFSET,
    NEW_CLASS,
    ByteReader,
    UnsafeError,
)

_WITHOUT_POINTERS = re.compile(
    rb"TNamed|TObjString|TTreeIndex|TFriendElement|TBasket|T(Parameter|VectorT|MatrixT(Sym)?)<.*>"
)
_CLASS_NAME = re.compile(rb"[A-Za-z_][\w:<>,*& ]*(?=\0)")
_MAYBE_POINTER = re.compile(rb"[\x40-\x7f]...[\x80-\xbf\xff]", re.DOTALL)


class References:
    """Follows pointers, and collects in `moving` the places that refer to `start` or beyond."""

    def __init__(self, record: bytes, key_length: int, start: int) -> None:
        self._record, self._origin, self._start = record, key_length + MAP_OFFSET, start
        self._objects: set[bytes] = set()  # what a reference to each object so far looks like
        self.moving: list[int] = []

    def follow(self, reader: ByteReader) -> None:
        """Pass one pointer, and all that it leads to."""
        place, word = reader.position, reader.number()
        if not word & COUNTED:
            self._refer(place, word)
            return
        self._objects.add((place + self._origin).to_bytes(4))
        end = reader.position + (word ^ COUNTED)
        if (name := self._class_name(reader.position)) is None:
            raise UnsafeError("it is damaged (an object has no class)")
        if (tag := reader.number()) == NEW_CLASS:
            reader.take(len(name) + 1)
        else:
            self._refer(place + 4, tag ^ KNOWN_CLASS)
        self._follow_members(reader, name, end)
        reader.expect(end)

    def _follow_members(self, reader: ByteReader, name: bytes, end: int) -> None:
        if name in (b"TList", b"THashList"):
            reader.enter_collection()
            for _ in range(reader.number()):
                self.follow(reader)
                reader.string()  # the item's drawing option
        elif name == b"TObjArray":
            reader.enter_collection()
            for _ in range(reader.numbers(">Ii")[0]):
                self.follow(reader)
        elif name == b"TMap":
            reader.enter_collection()
            for _ in range(2 * reader.number()):
                self.follow(reader)
        elif name == b"TRefTable":
            reader.enter()
            reader.skip_tobject()
            reader.number()  # fSize
            self.follow(reader)  # fParents
            self.follow(reader)  # fOwner
            reader.skip_object()  # fProcessGUIDs
        elif _WITHOUT_POINTERS.fullmatch(name):
            reader.take(end - reader.position)
        else:
            self._search(reader, name, end)

    def _search(self, reader: ByteReader, name: bytes, end: int) -> None:
        """Pass an object whose layout is unknown.

        An object inside it is known by its byte count and class. A bare reference cannot be told
        from a number of the same value, so anything that looks like one is refused.
        """
        while reader.position < end:
            inner = self._next_pointer(reader.position, end)
            between = reader.take(inner - reader.position)
            if any(reference in between for reference in self._objects):
                raise UnsafeError(
                    f"a {name.decode()} in its UserInfo seems to point to another object there"
                )
            if inner < end:
                self.follow(reader)

    def _next_pointer(self, position: int, end: int) -> int:
        while found := _MAYBE_POINTER.search(self._record, position, end):
            place = found.start()
            length = ByteReader(self._record, place).number() ^ COUNTED
            if length >= 4 and place + 4 + length <= end and self._class_name(place + 4):
                return place
            position = place + 1
        return end

    def _class_name(self, place: int) -> bytes | None:
        """The name that the class tag at `place` gives or refers to, if it is one."""
        tag = ByteReader(self._record, place).number()
        first = place if tag == NEW_CLASS else (tag ^ KNOWN_CLASS) - self._origin
        if not 0 <= first <= place or ByteReader(self._record, first).number() != NEW_CLASS:
            return None
        found = _CLASS_NAME.match(self._record, first + 4)
        return found[0] if found else None

    def _refer(self, place: int, reference: int) -> None:
        if reference - self._origin >= place:
            raise UnsafeError("it is damaged (a reference points ahead)")
        if reference - self._origin >= self._start:
            self.moving.append(place)
