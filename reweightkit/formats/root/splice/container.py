"""The ROOT file around a tree: its header, directories, keys and class descriptions."""

import os
import struct
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import uproot

from reweightkit.formats.root.encoding import (
    METADATA_CODEC,
    TOBJECT,
    ByteReader,
    UnsafeError,
    compress,
    decompress,
    increase,
    string,
    versioned,
)

LARGE = 2_000_000_000  # beyond this position, ROOT stores positions in 64 bits
WIDE, WIDE_FILE = 1000, 1_000_000  # what that adds to the version of a record, and of the file
WIDENING = 8  # and to the length of a key
_KEY = {False: ">ihiIhhii", True: ">ihiIhhqq"}
_DIRECTORY = {False: ">hIIiiiii18s", True: ">hIIiiqqq18s"}
_HEADER = {False: ">4siiiiiiiBiii18s", True: ">4siiqqiiiBiqi18s"}


@dataclass(frozen=True)
class Key:
    """What stands before each record, and again in the list of its directory."""

    class_name: bytes
    name: bytes = b""
    title: bytes = b""
    cycle: int = 1
    version: int = WIDE + 4
    date: int = 0
    directory: int = 0
    position: int = 0
    length: int = 0  # of the key itself
    stored: int = 0  # the key and the compressed object
    unpacked: int = 0  # the object alone

    @property
    def wide(self) -> bool:
        return self.version > WIDE

    @classmethod
    def read(cls, reader: ByteReader) -> "Key":
        wide = ByteReader(reader.data, reader.position + 4).number(">h") > WIDE
        stored, version, unpacked, date, length, cycle, position, parent = reader.numbers(
            _KEY[wide]
        )
        kind, name, title = reader.string(), reader.string(), reader.string()
        return cls(
            kind, name, title, cycle, version, date, parent, position, length, stored, unpacked
        )

    def __bytes__(self) -> bytes:
        numbers = (self.stored, self.version, self.unpacked, self.date, self.length, self.cycle)
        head = struct.pack(_KEY[self.wide], *numbers, self.position, self.directory)
        return head + string(self.class_name) + string(self.name) + string(self.title)


def read_bytes(file: Any, position: int, length: int) -> bytes:
    """From a file that uproot has opened."""
    if not 0 <= position <= position + length <= file.fEND:
        raise UnsafeError("it is damaged (a record lies outside the file)")
    return bytes(file.source.chunk(position, position + length).raw_data)


def read_record(file: Any, position: int, stored: int) -> tuple[Key, bytes]:
    record = read_bytes(file, position, stored)
    key = Key.read(ByteReader(record))
    if (key.position, key.stored) != (position, stored):
        raise UnsafeError("it is damaged (a record is not where the file says)")
    return key, decompress(record[key.length :], key.unpacked)


class Directory:
    """A directory's list of keys, and the record that leads to the list."""

    def __init__(self, directory: Any) -> None:
        file, self.position = directory.file, directory.fSeekDir
        self._start = self.position + directory.fNbytesName
        room = self.position + ByteReader(read_bytes(file, self.position, 4)).number() - self._start
        if room < struct.calcsize(_DIRECTORY[True]) or file.fBEGIN < struct.calcsize(_HEADER[True]):
            raise UnsafeError("its file has the old layout of ROOT 3 or of Geant4's writer")
        record = ByteReader(read_bytes(file, self._start, struct.calcsize(_DIRECTORY[True])))
        wide = ByteReader(record.data).number(">h") > WIDE
        version, *self._dates, size, self._name_size, own, self._parent, seek, self.uuid = (
            record.numbers(_DIRECTORY[wide])
        )
        self._version = version % WIDE
        if (own, seek) != (self.position, directory.fSeekKeys):
            raise UnsafeError("it is damaged (a directory is not where the file says)")
        listing = ByteReader(read_bytes(file, seek, size))
        self._list_key = Key.read(listing)
        self.keys = [Key.read(listing) for _ in range(listing.number())]

    def write(self, out: "Appender") -> None:
        listing = struct.pack(">i", len(self.keys)) + b"".join(map(bytes, self.keys))
        key = out.append(replace(self._list_key, version=WIDE + 4), listing)
        wide = max(key.position, self.position, self._parent) > LARGE
        sizes, places = (key.stored, self._name_size), (self.position, self._parent, key.position)
        numbers = (self._version + WIDE * wide, *self._dates, *sizes, *places)
        out.overwrite(self._start, struct.pack(_DIRECTORY[wide], *numbers, self.uuid))


class Appender:
    """Writes records at the end of a file."""

    def __init__(self, stream: BinaryIO, date: int, directory: int) -> None:
        self._stream, self._date, self._directory = stream, date, directory
        self.end = stream.seek(0, os.SEEK_END)

    def append(self, key: Key, body: bytes, codec: Any = None, extra: bytes = b"") -> Key:
        """Return the key as it was written. `extra` counts as a part of it."""
        packed, length = compress(body, codec), len(bytes(key)) + len(extra)
        key = replace(key, date=self._date, directory=key.directory or self._directory)
        key = replace(key, position=self.end, length=length)
        key = replace(key, stored=length + len(packed), unpacked=len(body))
        self._stream.writelines([bytes(key), extra, packed])
        self.end += key.stored
        return key

    def overwrite(self, position: int, data: bytes) -> None:
        self._stream.seek(position)
        self._stream.write(data)
        self._stream.seek(self.end)

    def discard(self, key: Key) -> None:
        """Mark a record as a gap, so that ROOT's recovery of a file does not bring it back."""
        self.overwrite(key.position, struct.pack(">i", -key.stored))


class Container:
    """What must change around one object when it is replaced; all is read before any writing."""

    def __init__(self, top: Any, path: str) -> None:
        self._file = file = top.file
        folder, _, name = path.strip("/").rpartition("/")
        parent = top[folder] if folder else top
        self._top = Directory(top)
        self._parent = Directory(parent) if folder else self._top
        position = parent.key(name).fSeekKey
        (self.key,) = (key for key in self._parent.keys if key.position == position)
        own_key, self.content = read_record(file, position, self.key.stored)
        if own_key.length != self.key.length:
            raise UnsafeError("it is damaged (its key differs from the directory's)")

        self.classes = {(name, v) for name, versions in file.streamers.items() for v in versions}
        self._classes_key = Key(b"TList", b"StreamerInfo", directory=file.fBEGIN)
        self._class_list = versioned(5, TOBJECT + string(b"") + struct.pack(">i", 0))
        if file.fSeekInfo:
            self._classes_key, self._class_list = read_record(
                file, file.fSeekInfo, file.fNbytesInfo
            )
        reader = ByteReader(self._class_list)
        self._class_list = ByteReader(reader.data).take(reader.enter_collection())  # uproot pads it
        self._class_count_at = reader.position

    def appender(self, stream: BinaryIO) -> Appender:
        return Appender(stream, self.key.date, self._parent.position)

    def replace_object(self, out: Appender, key: Key) -> None:
        self._parent.keys[self._parent.keys.index(self.key)] = key
        out.discard(self.key)

    def set_note(self, out: Appender, name: str, text: str) -> None:
        """Put a TObjString in the top directory, in place of any of that name."""
        key = Key(b"TObjString", name.encode(), b"Collectable string class")
        keys = [k for k in self._top.keys if (k.class_name, k.name) != (key.class_name, key.name)]
        namesakes = [index for index, other in enumerate(keys) if other.name == key.name]
        cycle = 1 + max((keys[index].cycle for index in namesakes), default=0)
        key = replace(key, cycle=cycle, directory=self._top.position)
        key = out.append(key, versioned(1, TOBJECT + string(text.encode())), METADATA_CODEC)
        keys.insert(min(namesakes, default=len(keys)), key)  # ROOT takes the first of a name
        self._top.keys = keys

    def finish(self, out: Appender, models: Iterable[Any]) -> None:
        """Describe the classes of uproot's `models`, and write the directories and the header."""
        file, identity = self._file, struct.pack(">H", 1) + uuid.uuid4().bytes
        classes = self._describe(out, [*models, uproot.models.TObjString.Model_TObjString])
        self._top.uuid = identity  # ROOT reads this one, and uproot the header's
        for directory in dict.fromkeys([self._parent, self._top]):
            directory.write(out)

        # The list of free space gets one segment, from the end of the file onwards.
        free = Key(b"TFile", directory=file.fBEGIN)
        end = out.end + len(bytes(free)) + struct.calcsize(">hqq")
        limit = max(LARGE, (end // 10**9 + 1) * 10**9)
        free = out.append(free, struct.pack(">hqq", WIDE + 1, end, limit))

        wide = end > LARGE or file.fVersion >= WIDE_FILE
        header = struct.pack(
            _HEADER[wide],
            *(b"root", file.fVersion % WIDE_FILE + WIDE_FILE * wide, file.fBEGIN, end),
            *(free.position, free.stored, 1, file.fNbytesName, 8 if wide else 4, file.fCompress),
            *(classes.position, classes.stored, identity),
        )
        out.overwrite(0, header)

    def _describe(self, out: Appender, models: Iterable[Any]) -> Key:
        """Add the class descriptions that the file lacks: other versions of ROOT need them."""
        missing = {
            (name, version): streamed
            for model in models
            for _, streamed, name, version in model.class_rawstreamers
            if (name, version) not in self.classes
        }
        key = self._classes_key
        if not missing:
            return key
        added = b"".join(missing.values())
        content = bytearray(self._class_list + added)
        increase(content, 0, len(added))
        increase(content, self._class_count_at, len(missing))
        if out.end > LARGE and not key.wide:
            # The list refers to positions behind its key, so the title gives up what the key gains.
            key = replace(key, version=key.version + WIDE, title=key.title[:-WIDENING])
        if key.position and len(bytes(key)) != key.length:
            raise UnsafeError("the key of its class descriptions has an unknown layout")
        return out.append(key, bytes(content), METADATA_CODEC)
