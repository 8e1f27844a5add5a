"""Parquet files, through pyarrow: a table in, and friends and copies out."""

from reweightkit.errors import JobError

try:
    import pyarrow.parquet  # noqa: F401
except ImportError:
    raise JobError(
        "Parquet files need pyarrow: install reweightkit with its `parquet` extra, "
        "or run `pip install pyarrow`"
    ) from None

from reweightkit.formats.files import File
from reweightkit.formats.parquet.table import ParquetTable
from reweightkit.formats.parquet.writer import ParquetCopy, ParquetFriend
from reweightkit.formats.provenance import Provenance
from reweightkit.formats.sink import Sink
from reweightkit.formats.source import Contents, Source


def open_source(file: File, name: str | None, or_only: bool) -> Source:
    """A file holds one table, so any name means that one."""
    return ParquetTable(file)


def sink(mode: str) -> Sink:
    return ParquetCopy() if mode == "copy" else ParquetFriend()


def records(file: File) -> list[Provenance]:
    return list(filter(None, [ParquetTable(file).provenance]))


def contents(file: File, name: str | None) -> Contents:
    table = ParquetTable(file)
    return Contents(table.uuid, [table], {}, table.provenance)
