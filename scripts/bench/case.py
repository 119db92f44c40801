"""One input with its parameters, and its files, which are written once and cached."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench import workloads
from bench.workloads import WORKLOADS, Arrays

_ROWS_PER_FILE = 1_250_000
_WORKLOADS_HASH = hashlib.sha256(Path(workloads.__file__).read_bytes()).hexdigest()[:8]


@dataclass(frozen=True)
class Case:
    workload: str
    size: int  # 0 for a public file
    cache: Path
    public_data: Path
    seed: int = 0
    eps_factor: float = 1.0
    min_samples: int | None = None
    is_sorted: bool = False
    extra_column_count: int = 0
    has_string_column: bool = False
    uses_scratch: bool = False

    @property
    def options(self) -> dict:
        workload = WORKLOADS[self.workload]
        return {
            "eps": workload.eps * self.eps_factor,
            "min_samples": self.min_samples or workload.min_samples,
            "metric": workload.metric,
            "time_eps": workload.time_eps,
        }

    @property
    def variation(self) -> str:
        """A description of how the case differs from its workload's definition."""
        changes = {
            f"eps x {self.eps_factor:g}": self.eps_factor != 1,
            f"min_samples {self.min_samples}": self.min_samples,
            "sorted": self.is_sorted,
            f"{self.extra_column_count} more columns": self.extra_column_count,
            "string column": self.has_string_column,
            "scratch": self.uses_scratch,
        }
        return ", ".join(description for description, applies in changes.items() if applies)

    @property
    def row_count(self) -> int:
        return len(self.load_arrays("r")["points"])

    @property
    def column_names(self) -> list[str]:
        return [f"x{axis}" for axis in range(self.load_arrays("r")["points"].shape[1])]

    def limit_size(self, max_size: int) -> Case:
        return replace(self, size=min(self.size, max_size))

    def load_arrays(self, mmap_mode: str | None = None) -> Arrays:
        directory = self._get_cached_directory("arrays", self._write_arrays)
        return {path.stem: np.load(path, mmap_mode) for path in directory.iterdir()}

    def get_parquet_path(self) -> str:
        """Return a directory with the columns id, x0, x1, ... and any of weight, by and time."""
        suffix = f"plus{self.extra_column_count}{'-string' * self.has_string_column}.parquet"
        return str(self._get_cached_directory(suffix, self._write_parquet))

    def _get_cached_directory(self, suffix: str, write_files: Callable[[Path], None]) -> Path:
        order = "sorted" if self.is_sorted else "shuffled"
        name = f"{self.workload}-{self.size}-{self.seed}-{order}-{_WORKLOADS_HASH}-{suffix}"
        directory = self.cache / name
        if not directory.exists():
            staging_directory = self.cache / f"{name}.partial"
            staging_directory.mkdir(parents=True, exist_ok=True)
            write_files(staging_directory)
            staging_directory.rename(directory)
        return directory

    def _write_arrays(self, directory: Path) -> None:
        arrays = WORKLOADS[self.workload].load_arrays(self.size, self.seed, self.public_data)
        order = np.argsort(arrays["points"][:, 0]) if self.is_sorted else slice(None)
        for name, values in arrays.items():
            np.save(directory / name, values[order])

    def _write_parquet(self, directory: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        arrays = self.load_arrays("r")
        points = arrays.pop("points")
        columns = dict(zip(self.column_names, points.T, strict=True)) | arrays
        rng = np.random.default_rng(self.seed)
        file_count = 2 * -(-len(points) // (2 * _ROWS_PER_FILE))  # even, to balance two cores
        for index, ids in enumerate(np.array_split(np.arange(len(points)), file_count)):
            table = {"id": ids} | {name: values[ids] for name, values in columns.items()}
            table |= {f"extra{i}": rng.random(len(ids)) for i in range(self.extra_column_count)}
            if self.has_string_column:  # mostly distinct strings of up to 10 characters
                table["name"] = pa.array(rng.integers(10**10, size=len(ids))).cast(pa.string())
            pq.write_table(pa.table(table), directory / f"part-{index:05}.parquet")
