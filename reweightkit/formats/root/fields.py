"""Reading one field of an RNTuple, a range of entries at a time."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import awkward as ak
import numpy as np

from reweightkit.arrays import Array
from reweightkit.formats.files import decoding
from reweightkit.formats.nested import simplest
from reweightkit.formats.root.columns import Blocks
from reweightkit.formats.source import CHUNK_BYTES, Column

_LARGE_CLUSTER = 2 * CHUNK_BYTES


def column_of_field(label: str, field: Any) -> Column:
    whole = Field(label, field)
    is_large = max(whole.block_bytes(), default=0) > _LARGE_CLUSTER
    return PagedField(whole) if is_large and PagedField.suits(whole) else whole


class Field(Blocks):
    """Read by uproot, a cluster at a time."""

    def __init__(self, label: str, field: Any) -> None:
        self.field, self.ntuple = field, field.ntuple
        starts = [cluster.num_first_entry for cluster in self.ntuple.cluster_summaries]
        super().__init__(label, [*starts, self.ntuple.num_entries])
        self.form, path = field.to_akform()
        for name in path or [field.name]:  # down to the field, or to the list around it
            self.form = self.form.content(name) if self.form.is_record else self.form
        keys = " ".join(self.form.expected_from_buffers())
        self.columns = [int(n) for n in dict.fromkeys(re.findall(r"column-(\d+)", keys))]
        self.ntuple.file.source.checksummed.update(
            page.locator.offset
            for cluster in range(len(starts))
            for column in self.columns
            for page in self.pages(cluster, column)
            if page.has_checksum
        )

    def pages(self, cluster: int, column: int) -> Sequence[Any]:
        """None for a column that was added after this cluster."""
        columns = self.ntuple.page_link_list[cluster]
        return list(columns[column].pages) if column < len(columns) else []

    def _fetch(self, first: int, last: int) -> Any:
        start, stop = self.offsets[first], self.offsets[last]
        return self.typed(self.field.array(entry_start=start, entry_stop=stop, library="ak"))

    def typed(self, values: Any) -> Any:
        if re.search(r"(?<!unsigned )\bchar\b", self.field.typename):  # uproot drops its sign
            values = ak.values_astype(values, np.int8)
        return simplest(values)

    def block_bytes(self) -> Sequence[float]:
        return [
            8 * sum(page.num_elements for c in self.columns for page in self.pages(cluster, c))
            for cluster in range(len(self.offsets) - 1)
        ]


class PagedField(Column):
    """Numbers in lists or arrays, read a page at a time: a cluster of them can hold a gigabyte."""

    def __init__(self, whole: Field) -> None:
        self._whole, self.offsets = whole, whole.offsets
        self._cluster, self._borders = -1, np.zeros(1, np.int64)
        self._shape, form = [], whole.form.content if _is_list(whole.form) else whole.form
        while form.is_regular and not form.is_numpy:
            self._shape.append(form.size)
            form = form.content
        self._is_numbers = form.is_numpy and not form.parameter("__array__")

    @classmethod
    def suits(cls, whole: Field) -> bool:
        records = whole.ntuple.column_records
        fields = [records[column].field_id for column in whole.columns]
        is_stored_one_way = sum(record.field_id in fields for record in records) == len(fields)
        is_late = any(records[column].first_element_index for column in whole.columns)
        if not is_stored_one_way or is_late or not cls(whole)._is_numbers:
            return False
        return not whole.ntuple.get_field_metadata(whole.columns[-1]).delta  # as a list's length is

    def empty(self) -> Any:
        return self._whole.empty()

    def nbytes(self, start: int, stop: int) -> float:
        return self._whole.nbytes(start, stop)

    def read(self, start: int, stop: int) -> Any:
        with decoding(self._whole.label):
            pieces = [
                self._within(cluster, max(start, first) - first, min(stop, last) - first)
                for cluster, (first, last) in enumerate(itertools.pairwise(self.offsets))
                if max(start, first) < min(stop, last)
            ]
        return pieces[0] if len(pieces) == 1 else np.concatenate([self.empty(), *pieces])

    def _within(self, cluster: int, start: int, stop: int) -> Any:
        """These entries of a cluster."""
        whole, size = self._whole, math.prod(self._shape)
        if not _is_list(whole.form):
            numbers = self._numbers(cluster, start * size, stop * size)
            return whole.typed(ak.Array(numbers.reshape(-1, *self._shape)))
        if cluster != self._cluster:
            ends = whole.ntuple.read_cluster_range(whole.columns[0], cluster, cluster + 1)
            self._cluster, self._borders = cluster, ends.astype(np.int64)
        borders = self._borders[start : stop + 1]
        numbers = self._numbers(cluster, borders[0] * size, borders[-1] * size)
        return whole.typed(ak.unflatten(numbers.reshape(-1, *self._shape), np.diff(borders)))

    def _numbers(self, cluster: int, start: int, stop: int) -> Array:
        ntuple, column = self._whole.ntuple, self._whole.columns[-1]
        metadata = ntuple.get_field_metadata(column)
        borders = np.cumsum(
            [0, *(page.num_elements for page in self._whole.pages(cluster, column))]
        )
        first, last = np.searchsorted(borders, start, "right") - 1, np.searchsorted(borders, stop)
        borders -= (origin := borders[first])
        numbers = np.empty(borders[last], metadata.dtype)
        for page in range(first, last):
            ntuple.read_page(
                numbers[borders[page] : borders[page + 1]], cluster, column, page, metadata
            )
        ntuple.post_process(numbers, metadata)
        return numbers[start - origin : stop - origin]


def _is_list(form: Any) -> bool:
    return isinstance(form, ak.forms.ListOffsetForm)
