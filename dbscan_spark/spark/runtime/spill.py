"""A buffer that spills to the executor's local disk."""

import os
import pickle
from collections.abc import Iterator, Sized
from tempfile import SpooledTemporaryFile
from typing import Self


class SpillBuffer[Batch: Sized]:
    """Add all batches first, and then iterate any number of times. Use it as a context manager."""

    def __init__(self, memory_bytes: int = 8 << 20) -> None:
        directory = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
        self._file = SpooledTemporaryFile(  # noqa: SIM115
            memory_bytes, dir=directory if os.path.isdir(directory) else None
        )
        self._batch_count = self.row_count = 0

    def add(self, batch: Batch) -> None:
        pickle.dump(batch, self._file, pickle.HIGHEST_PROTOCOL)
        self._batch_count += 1
        self.row_count += len(batch)

    def __iter__(self) -> Iterator[Batch]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._batch_count))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
