"""Adds fields to an RNTuple: new pages, longer page lists, and a footer that extends the schema.

It follows ROOT's RNTuple Binary Format Specification 1.0. Only the anchor is big-endian.
"""

import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from reweightkit.arrays import Array
from reweightkit.formats.root.codec import DATA_CODEC
from reweightkit.formats.root.encoding import (
    METADATA_CODEC,
    ByteReader,
    UnsafeError,
    compress,
    decompress,
)
from reweightkit.formats.root.splice.container import WIDE, Appender, Container, Key, read_bytes
from reweightkit.formats.root.splice.rows import BLOCK_BYTES, PendingRows
from reweightkit.formats.sink import ListOf, Types, element_type

_HEADER, _FOOTER, _PAGE_LIST = 1, 2, 3
_ANCHOR = struct.Struct(">4H7Q")  # format version; header's and footer's place; largest record
_LINK = "<QiQ"  # length unpacked, length stored, position
_COLUMNS = {np.dtype(np.float64): ("double", 0x0D), np.dtype(np.int32): ("std::int32_t", 0x07)}
_REPETITIVE, _COLLECTION, _INDEX64 = 0x01, 0x01, 0x0F  # a flag, a role and a column type


@dataclass
class _Cluster:
    entries: int
    columns: list[bytes]  # the pages of each, as list frames


@dataclass
class _Group:
    span: bytes  # first entry, entries, clusters
    summaries: list[bytes]
    clusters: list[_Cluster]


class NTupleRecord:
    """An RNTuple's anchor, schema and page lists."""

    models: Sequence[Any] = ()

    def __init__(self, container: Container, file: Any) -> None:
        self._key, self._anchor, self._file = container.key, container.content, file
        if len(self._anchor) != 6 + _ANCHOR.size + 8:
            raise UnsafeError("its anchor has an unknown layout")
        self._numbers = numbers = _ANCHOR.unpack_from(self._anchor, 6)
        if numbers[0] != 1:
            raise UnsafeError(f"its format is of epoch {numbers[0]}; only 1 is known")
        if 0 < numbers[10] < 64 * BLOCK_BYTES:
            raise UnsafeError("it was written with a small limit on the size of a record")

        header, footer = self._open(_HEADER, *numbers[4:7]), self._open(_FOOTER, *numbers[7:10])
        if header.number("<Q") or footer.number("<Q"):
            raise UnsafeError("it uses features of a newer format")
        for _ in ("name", "description", "writer"):
            header.take(header.number("<I"))
        fields, columns = _items(header), _items(header)
        self._header_checksum = footer.take(8)
        extension = ByteReader(_frame(footer), 8)
        self._fields, self._columns = _items(extension), _items(extension)
        self._rest_of_extension = extension.data[extension.position :]
        self._field_count = len(fields) + len(self._fields)
        self._column_count = len(columns) + len(self._columns)
        self._groups = [self._read_group(ByteReader(frame, 8)) for frame in _items(footer)]
        self._rest_of_footer = footer.data[footer.position :]

    def _open(self, kind: int, position: int, stored: int, length: int) -> ByteReader:
        """A reader on what an envelope holds."""
        data = decompress(read_bytes(self._file, position, stored), length)
        if data != _envelope(kind, data[8:-8]):
            raise UnsafeError("it is damaged (a checksum does not match)")
        return ByteReader(data[8:-8])

    def _read_group(self, group: ByteReader) -> _Group:
        span = group.take(20)
        length, stored, position = group.numbers(_LINK)
        pages = self._open(_PAGE_LIST, position, stored, length)
        pages.take(8)  # the header's checksum
        summaries = _items(pages)
        entries = [ByteReader(summary, 16).number("<Q") for summary in summaries]
        if any(count >> 56 for count in entries):
            raise UnsafeError("its clusters use features of a newer format")
        columns = [_items(ByteReader(frame)) for frame in _items(pages)]
        if any(len(listed) != self._column_count for listed in columns):
            # Ours would need empty columns before them, and hadd garbles those.
            raise UnsafeError("it gained fields after its first cluster was written")
        pages.expect(len(pages.data))
        return _Group(span, summaries, [_Cluster(*c) for c in zip(entries, columns, strict=True)])

    def extend(self, out: Appender, rows: PendingRows) -> Key:
        """Write the pages, the page lists, the footer and the anchor, and return its key."""
        first_entry, groups, elements = 0, [], Counter[str]()
        for group in self._groups:
            clusters = []
            for summary, cluster in zip(group.summaries, group.clusters, strict=True):
                if ByteReader(summary, 8).number("<Q") != first_entry:
                    raise UnsafeError("its clusters are out of order")
                added = _write_cluster(out, rows, first_entry, cluster.entries, elements)
                clusters.append(_list(cluster.columns + added))
                first_entry += cluster.entries
            page_list = self._header_checksum + _list(group.summaries) + _list(clusters)
            position, stored, length = _write_envelope(out, _PAGE_LIST, page_list)
            groups.append(_record(group.span + struct.pack(_LINK, length, stored, position)))

        fields, columns = _schema(rows.types, self._field_count)
        schema = _list(self._fields + fields) + _list(self._columns + columns)
        footer = bytes(8) + self._header_checksum + _record(schema + self._rest_of_extension)
        place = _write_envelope(out, _FOOTER, footer + _list(groups) + self._rest_of_footer)
        numbers = _ANCHOR.pack(*self._numbers[:7], *place, self._numbers[10])
        anchor = self._anchor[:6] + numbers + struct.pack(">Q", checksum(numbers))
        return out.append(replace(self._key, version=WIDE + 4), anchor)


def _schema(types: Types, first_field: int) -> tuple[list[bytes], list[bytes]]:
    """The descriptions of the new fields and of their columns."""
    fields: list[bytes] = []
    columns = []
    for name, kind in types.items():
        dtype = element_type(kind)
        number, column_type = _COLUMNS[dtype.base]
        # From the outside in: each level's type, role, repetitions, and column if any.
        levels = [(number, 0, 0, (column_type, 8 * dtype.base.itemsize))]
        for length in dtype.shape:
            levels.insert(0, (f"std::array<{levels[0][0]},{length}>", 0, length, (0, 0)))
        if isinstance(kind, ListOf):
            levels.insert(0, (f"std::vector<{levels[0][0]}>", _COLLECTION, 0, (_INDEX64, 64)))
        for depth, (type_name, role, repeats, column) in enumerate(levels):
            own = first_field + len(fields)
            parent, own_name = (own - 1, "_0") if depth else (own, name)
            fields.append(_field(parent, own_name, type_name, role, repeats))
            if any(column):
                columns.append(_record(struct.pack("<HHIHH", *column, own, 0, 0)))
    return fields, columns


def _field(parent: int, name: str, type_name: str, role: int, repeats: int) -> bytes:
    head = struct.pack("<IIIHH", 0, 0, parent, role, _REPETITIVE if repeats else 0)
    texts = (name.encode(), type_name.encode(), b"", b"")  # no alias, no description
    strings = b"".join(struct.pack("<I", len(text)) + text for text in texts)
    return _record(head + strings + (struct.pack("<Q", repeats) if repeats else b""))


def _write_cluster(
    out: Appender, rows: PendingRows, first_entry: int, entries: int, numbers: Counter[str]
) -> list[bytes]:
    """Return each column's pages. `numbers` counts those that each field has so far."""
    pages: dict[str, list[bytes]] = {name: [] for name in rows.types}
    ends: dict[str, list[bytes]] = {name: [] for name in rows.types}
    before, elements = numbers.copy(), Counter[str]()
    for block in rows.blocks(entries):
        for name, values in block.items():
            if values.counts is not None:  # where each list ends, within the cluster
                ends[name].append(_write_page(out, elements[name] + np.cumsum(values.counts)))
            if values.elements.size:
                pages[name].append(_write_page(out, values.elements))
            elements[name] += len(values.elements)
            numbers[name] += values.elements.size
    columns = []
    for name, kind in rows.types.items():
        columns += [_pages(ends[name], first_entry)] if isinstance(kind, ListOf) else []
        columns.append(_pages(pages[name], before[name]))
    return columns


def _write_page(out: Appender, values: Array) -> bytes:
    page = compress(values.astype(values.dtype.newbyteorder("<")).tobytes(), DATA_CODEC)
    position = _write_blob(out, page + struct.pack("<Q", checksum(page)))
    return struct.pack("<iiQ", -values.size, len(page), position)  # negative: it has a checksum


def _pages(pages: list[bytes], first_element: int) -> bytes:
    return _list(pages, struct.pack("<qI", first_element, DATA_CODEC.code))


def _write_envelope(out: Appender, kind: int, payload: bytes) -> tuple[int, int, int]:
    """Return its position, and its lengths stored and unpacked."""
    envelope = _envelope(kind, payload)
    packed = compress(envelope, METADATA_CODEC)
    return _write_blob(out, packed), len(packed), len(envelope)


def _write_blob(out: Appender, data: bytes) -> int:
    key = out.append(Key(b"RBlob"), data)
    return key.position + key.length


def _envelope(kind: int, payload: bytes) -> bytes:
    data = struct.pack("<Q", kind | (len(payload) + 16) << 16) + payload
    return data + struct.pack("<Q", checksum(data))


def _record(payload: bytes) -> bytes:
    return struct.pack("<q", 8 + len(payload)) + payload


def _list(items: list[bytes], trailer: bytes = b"") -> bytes:
    payload = b"".join(items) + trailer
    return struct.pack("<qI", -(12 + len(payload)), len(items)) + payload


def _frame(reader: ByteReader) -> bytes:
    """The next frame, whole. A list's size is negative."""
    size = reader.take(8)
    return size + reader.take(abs(int.from_bytes(size, "little", signed=True)) - 8)


def _items(reader: ByteReader) -> list[bytes]:
    """The frames in the next list frame."""
    frame = ByteReader(_frame(reader), 8)
    return [_frame(frame) for _ in range(frame.number("<I"))]
