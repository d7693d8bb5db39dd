"""Thousands of records of one kind, kept as an array for each field.

A table of genes has a map and a domain for every column. Making and reading them one by one would
take longer than the fit, so they become records only when something asks for one.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from copulavb.arrays import Array

Record = TypeVar("Record")


class Columnar(Sequence[Record]):
    """Reads as a tuple of `kind`. Other fields than `arrays` are at their defaults.

    A field that is itself an array has a row for each record, padded with NaN. The records that
    are `spelled_out`, by position, stand in place of what the arrays say.
    """

    def __init__(
        self, kind: type[Record], arrays: Mapping[str, Array], spelled_out: Mapping[int, Record]
    ) -> None:
        self.kind, self.arrays = kind, dict(arrays)
        self.spelled_out = dict(sorted(spelled_out.items()))

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or "_records" in vars(self):
            return self._records[index]
        i = range(len(self))[index]
        return self.spelled_out.get(i) or self.kind(**fields_at(self.arrays, i))

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def __reduce__(self) -> tuple[Any, ...]:
        return Columnar, (self.kind, self.arrays, self.spelled_out)

    @cached_property
    def _records(self) -> tuple[Record, ...]:
        return tuple(self[i] for i in range(len(self)))


def fields_at(arrays: Mapping[str, Array], i: int) -> dict[str, Any]:
    return {name: a[i][a[i] == a[i]] if a.ndim > 1 else a.item(i) for name, a in arrays.items()}


def spelled_out(records: Sequence[Record]) -> Mapping[int, Record]:
    """By position, the only records that can have a field which no array holds."""
    return records.spelled_out if isinstance(records, Columnar) else dict(enumerate(records))


def field_of(records: Sequence[Any], name: str, dtype: type = float) -> Array:
    """One number or word of every record."""
    if not isinstance(records, Columnar):
        return np.array([getattr(record, name) for record in records], dtype)
    values: Array = np.empty(len(records), dtype)
    values[:] = records.arrays[name] if name in records.arrays else getattr(records.kind, name)
    values[list(records.spelled_out)] = [getattr(r, name) for r in records.spelled_out.values()]
    return values


def ragged_field_of(records: Sequence[Any], name: str) -> tuple[Array, Array, Array]:
    """An array of every record: all of them joined, and where each starts and ends."""
    whole, parts = spelled_out(records), [np.empty(0)]
    lengths = np.zeros(len(records), int)
    if isinstance(records, Columnar) and name in records.arrays:
        filled = ~np.isnan(records.arrays[name])
        parts, lengths = [records.arrays[name][filled]], filled.sum(1)
    ends, own = np.cumsum(lengths), [getattr(record, name) for record in whole.values()]
    lengths[list(whole)] = sizes = list(map(len, own))
    ends[list(whole)] = len(parts[0]) + np.cumsum(sizes)
    return np.concatenate(parts + own), ends - lengths, ends
