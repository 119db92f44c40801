"""Batches of rows, held as one NumPy array for each column."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
lazy import pandas as pd


@dataclass(frozen=True, kw_only=True)
class ColumnBatch:
    """Each field of a subclass is an array with one entry for each row, or None if unused."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}

    @classmethod
    def select(cls, source: ColumnBatch, rows: np.ndarray | slice, **columns: np.ndarray) -> Self:
        """Build a batch from `columns` and from the `rows` of the same-named columns of `source`.

        `rows` is indexes, a mask or a slice.
        """
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        names = {field.name for field in fields(cls)} - columns.keys()
        selected = {
            name: values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)
            for name, values in source.columns.items()
            if name in names
        }
        return cls(**selected, **columns)

    @classmethod
    def concat(cls, batches: Sequence[ColumnBatch]) -> Self:
        """Join one or more batches that have the columns of this class."""
        if len(batches) == 1:
            return cls.select(batches[0], slice(None))
        names = {field.name for field in fields(cls)} & batches[0].columns.keys()
        return cls(**{n: np.concatenate([getattr(b, n) for b in batches]) for n in names})

    def take(self, rows: np.ndarray | slice) -> Self:
        return self.select(self, rows)

    def split(self, max_rows: int) -> Iterator[Self]:
        """Yield views of at most `max_rows` rows."""
        return (self.take(slice(i, i + max_rows)) for i in range(0, len(self), max_rows))

    def count_bytes(self) -> int:
        return sum(
            values.nbytes + (sum(map(len, values)) if values.dtype == object else 0)
            for values in self.columns.values()
        )


@dataclass(frozen=True, kw_only=True)
class Points(ColumnBatch):
    coordinates: np.ndarray  # (n, d) float64, or float32 for the block filter; any time is last
    group: np.ndarray | None = None  # integer codes from 0, or encoded keys as bytes objects

    def narrow_coordinates(self) -> Self:
        """Return these points with float32 coordinates if that is lossless, else unchanged."""
        with np.errstate(over="ignore"):
            narrow = self.coordinates.astype(np.float32)
        return replace(self, coordinates=narrow) if (narrow == self.coordinates).all() else self

    def factorize_groups(self) -> np.ndarray | None:
        """Return integer codes from 0 that are equal exactly when the groups are."""
        return None if self.group is None else factorize_keys(self.group)


@dataclass(frozen=True, kw_only=True)
class InputPoints(Points):
    """The points of the user's rows, valid or not."""

    weight: np.ndarray | None = None
    group_hash: np.ndarray | None = None  # float64; the value on the tile tree's group axis
    tile: np.ndarray | None = None  # the owner tile, once it is assigned


def rebatch[Batch: ColumnBatch](batches: Iterable[Batch], max_rows: int) -> Iterator[Batch]:
    """Split and join `batches`, in order, into non-empty batches of at most `max_rows` rows."""
    buffered: list[Batch] = []
    row_count = 0
    for part in (part for batch in batches for part in batch.split(max_rows)):
        if row_count + len(part) > max_rows:
            yield part.concat(buffered)
            buffered, row_count = [], 0
        buffered.append(part)
        row_count += len(part)
    if buffered:
        yield buffered[0].concat(buffered)


def factorize_keys(keys: np.ndarray) -> np.ndarray:
    """Return integer `keys` as they are, and for bytes objects codes in order of appearance."""
    return pd.factorize(keys)[0] if keys.dtype == object else keys


def make_mask(length: int, true_indexes: np.ndarray) -> np.ndarray:
    mask = np.zeros(length, bool)
    mask[true_indexes] = True
    return mask


def group_indexes(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each of the small non-negative `keys` that occurs, with its ascending indexes."""
    keys = keys.astype(np.min_scalar_type(keys.max(initial=0)))  # narrow types get a radix sort
    order = keys.argsort(kind="stable")
    counts = np.bincount(keys)
    ends = counts.cumsum()
    for key in np.flatnonzero(counts).tolist():
        yield key, order[ends[key] - counts[key] : ends[key]]
