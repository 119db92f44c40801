"""Points and weights in NumPy's .npy format."""

import math
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame, SparkSession
lazy import pyarrow as pa

from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.params import check_dimensions
from dbscan_spark.spark.runtime.filesystem import SessionProvider

MAX_VALUES = 2**28  # 2 GiB as float64; the array is held by the driver


@dataclass(frozen=True)
class Arrays:
    points: np.ndarray  # (n, d)
    weight: np.ndarray | None  # (n,)
    shape: tuple[int, ...]  # of the labels

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(f"c{i + 1}" for i in range(self.points.shape[1]))

    def to_frame(self, spark: SparkSession, index_column: str) -> DataFrame:
        """Columns out: c1 to cd, any `weight`, and `index_column`."""
        arrays = dict(zip(self.column_names, self.points.T, strict=True))
        if self.weight is not None:
            arrays["weight"] = self.weight
        columns = {name: array.astype(float) for name, array in arrays.items()}
        return spark.createDataFrame(
            pa.table(columns | {index_column: np.arange(len(self.points))})
        )


def read_arrays(files: InputFiles, weight_file: str | None, session: SessionProvider) -> Arrays:
    array = _load_array(files)
    if array.ndim < 2:
        raise DataError(
            f"{files.path} has shape {array.shape}, and points need (..., d); "
            "save one-dimensional points with shape (n, 1)"
        )
    check_dimensions("euclidean", array.shape[-1])
    shape, weight = array.shape[:-1], None
    if weight_file:
        weight = _load_array(InputFiles.from_path(weight_file, session))
        if weight.shape != shape:
            raise DataError(
                f"{weight_file} has shape {weight.shape}; one weight per point needs {shape}"
            )
        weight = weight.reshape(-1)
    return Arrays(array.reshape(math.prod(shape), array.shape[-1]), weight, shape)


def _load_array(files: InputFiles) -> np.ndarray:
    path = files.roots[0]
    if (
        not files.file_system.is_local
        or len(files.roots) > 1
        or files.file_system.is_directory(path)
    ):
        raise ParameterError(f"a .npy input is one file on the local disk, and {files.path} is not")
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
    except (ValueError, EOFError) as error:
        raise DataError(f"{path} is not a complete .npy file of plain numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise DataError(f"{path} contains {array.dtype}; save integers or floats")
    if array.size > MAX_VALUES:
        raise ParameterError(
            f"{path} contains {array.size:,} values, and the limit for .npy is {MAX_VALUES:,}; "
            "save it as Parquet"
        )
    return np.asarray(array)
