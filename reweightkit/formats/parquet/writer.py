"""New columns, as a Parquet file of their own or beside those of the input."""

import json
import math
import os
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reweightkit.arrays import Array
from reweightkit.errors import JobError
from reweightkit.formats.files import decoding
from reweightkit.formats.parquet.batches import RowCursor
from reweightkit.formats.parquet.table import ParquetTable
from reweightkit.formats.provenance import KEY, Provenance
from reweightkit.formats.sink import (
    Columns,
    ListOf,
    Sink,
    Types,
    counts_and_elements,
    element_type,
    joined,
    refuse_other_format,
)
from reweightkit.formats.source import Source

_GROUP_ROWS, _GROUP_BYTES = 2**18, 2**24
_AWKWARD_KEY = b"awkward_array_metadata"
_CODEC = "SNAPPY"  # every reader has it, and it gives up quickly on weights


class ParquetFriend(Sink):
    """A row for each of the input's, with the new columns alone."""

    def write(
        self,
        path: Path,
        like: Source,
        types: Types,
        chunks: Iterable[Columns],
        provenance: Provenance,
    ) -> None:
        _write(
            path,
            _schema(types),
            _as_batches(types, chunks),
            provenance,
            _CODEC,
            [],
            statistics=False,
        )


class ParquetCopy(Sink):
    """The input's columns, with their types, codecs and metadata, and then the new ones."""

    def check(self, like: Source, names: Collection[str]) -> None:
        if not isinstance(like, ParquetTable):
            refuse_other_format(like)
        for name in (name for name in names if name in like):
            raise JobError(
                f"{like.label} already has a column '{name}'. Choose another `output.branch`; "
                "or `mode: friend` writes the new columns to a file of their own"
            )

    def write(
        self,
        path: Path,
        like: Source,
        types: Types,
        chunks: Iterable[Columns],
        provenance: Provenance,
    ) -> None:
        table = cast(ParquetTable, like)
        schema = _extended(table.footer.schema, _schema(types))
        new = RowCursor(_as_batches(types, chunks))
        width = sum(math.prod(element_type(kind).shape) for kind in types.values())

        def rows() -> Iterator[Any]:
            for old in _all_columns(table, width):
                added = pa.Table.from_batches(new.take(len(old)))
                yield pa.Table.from_arrays([*old.columns, *added.columns], schema=schema)
            new.expect_end()

        codec, dictionaries = _encoding_of(table)
        with table.file:
            _write(path, schema, rows(), provenance, codec, dictionaries, statistics=True)


def _extended(old: Any, new: Any) -> Any:
    """A schema with the fields of both, and the first one's metadata."""
    metadata = {key: text for key, text in (old.metadata or {}).items() if key != KEY.encode()}
    if _AWKWARD_KEY in metadata:  # Awkward refuses a file with a column that this leaves out
        with decoding("the metadata that Awkward wrote"):
            known = json.loads(metadata[_AWKWARD_KEY])
            metadata[_AWKWARD_KEY] = json.dumps(known | {f.name: _for_awkward(f) for f in new})
    return pa.schema([*old, *new], metadata)


def _for_awkward(field: Any) -> dict[str, Any]:
    inner = [_for_awkward(field.type.field(i)) for i in range(field.type.num_fields)]
    unset = "mask_type", "node_type", "mask_parameters", "node_parameters", "record_is_tuple"
    described = {"field_name": field.name, "subfield_metadata": inner, "record_is_scalar": False}
    return dict.fromkeys(unset) | described


def _all_columns(table: ParquetTable, extra_values: int) -> Iterator[Any]:
    with decoding(table.label):
        footer, leaves = table.footer, range(table.width)
        values = sum(
            map(footer.values, leaves), extra_values * np.diff(footer.offsets).astype(float)
        )
        yield from footer.batches(leaves, values)


def _encoding_of(table: ParquetTable) -> tuple[str, list[str]]:
    """Its first column's codec, and the columns that it stores with a dictionary."""
    if not table.entries or not table.width:
        return _CODEC, []
    with decoding(table.label):
        stored = [next(table.footer.chunks(leaf)) for leaf in range(table.width)]
        codec = stored[0].compression.replace("UNCOMPRESSED", "NONE")
        names = [column.path_in_schema for column in stored if column.has_dictionary_page]
    return codec if codec in ("NONE", "GZIP", "BROTLI", "LZ4", "ZSTD") else _CODEC, names


def _write(
    path: Path,
    schema: Any,
    groups: Iterator[Any],
    provenance: Provenance,
    codec: str,
    dictionaries: list[str],
    *,
    statistics: bool,
) -> None:
    options = {"compression": codec, "use_dictionary": dictionaries, "write_page_checksum": True}
    options["write_statistics"] = statistics  # they let readers skip rows, which no friend can
    with (
        pa.OSFile(os.fspath(path), "wb") as file,
        pq.ParquetWriter(file, schema, **options) as writer,
    ):
        # Awkward cannot open a file without any row group.
        for group in chain([next(groups, None) or pa.Table.from_batches([], schema)], groups):
            writer.write(group)
        # Not in the schema, from where it would pass into any selection or sorting of the table.
        writer.add_key_value_metadata({KEY: provenance.model_dump_json()})


def _schema(types: Types) -> Any:
    fields = []
    for name, kind in types.items():
        dtype = element_type(kind)
        arrow = pa.from_numpy_dtype(dtype.base)
        for size in [*reversed(dtype.shape), *[-1] * isinstance(kind, ListOf)]:
            arrow = pa.list_(pa.field("element", arrow, nullable=False), size)
        fields.append(pa.field(name, arrow, nullable=False))
    return pa.schema(fields)


def _as_batches(types: Types, chunks: Iterable[Columns]) -> Iterator[Any]:
    schema = _schema(types)
    for chunk in joined(chunks, _GROUP_ROWS, _GROUP_BYTES):
        arrays = []
        for field, kind in zip(schema, types.values(), strict=True):
            values, dtype = chunk[field.name], element_type(kind).base
            if isinstance(kind, ListOf):
                counts, elements = counts_and_elements(values)
                offsets = pa.py_buffer(np.r_[0, np.cumsum(counts)].astype(np.int32))
                inner = _as_array(np.ascontiguousarray(elements, dtype), field.type.value_type)
                arrays.append(
                    pa.Array.from_buffers(
                        field.type, len(counts), [None, offsets], children=[inner]
                    )
                )
            else:
                arrays.append(_as_array(np.ascontiguousarray(values, dtype), field.type))
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _as_array(values: Array, kind: Any) -> Any:
    """From its buffers, since `pa.array` would import pandas."""
    if isinstance(kind, pa.FixedSizeListType):
        inner = _as_array(values.ravel(), kind.value_type)
        return pa.Array.from_buffers(kind, len(values), [None], children=[inner])
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
