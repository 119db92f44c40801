"""A column of ML Vectors as indices and values, which never become a dense array."""

from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.errors import ParameterError
from dbscan_spark.metrics import MAX_DIMENSIONS
from dbscan_spark.spark.features.features import Features
from dbscan_spark.spark.features.points import add_group_column
from dbscan_spark.tiling.sparse import SPARSE_METRICS, check_sparse_metric

# Shorter or denser vectors are clustered faster as arrays.
_MIN_DIMENSIONS = 256
_MAX_DENSITY = 1 / 16


@dataclass(frozen=True)
class SparseVectors:
    """Expressions over `features.rows`."""

    features: Features  # with one coordinate, the largest magnitude; see `tiling.sparse`
    size: Column
    indices: Column
    values: Column

    def rank_rows(self) -> DataFrame:
        """Add any `group`, and `vertex`: valid rows come first, in the order of `tiling.sparse`."""

        def make_entry(code: Column, value: Column) -> Column:
            return F.struct(code.alias("code"), value.alias("value"))

        entries = F.zip_with(
            self.indices,
            self.values,
            lambda index, value: make_entry(F.signum(value) * (self.size - index), value),
        )
        nonzero, zero = F.filter(entries, lambda entry: entry["value"] != 0), F.lit(0.0)
        # Columns, because Spark evaluates a sort expression in each comparison. It compares the
        # first column without reading the row.
        features, first_code = self.features, F.get("sort_key", 0)["code"]
        rows = add_group_column(features)
        rows = rows.withColumn("sort_key", F.array_append(nonzero, make_entry(zero, zero)))
        rows = rows.withColumn("prefix", F.when(features.is_valid(), first_code))
        optional = [features.raw_time, None if features.group is None else F.col("group")]
        keys: list[Column] = [F.asc_nulls_last("prefix"), F.col("sort_key")]
        keys += [key for key in optional if key is not None]
        return rows.orderBy(*keys).drop("prefix", "sort_key").zipWithIndex("vertex")


def read_sparse_vectors(features: Features) -> SparseVectors | None:
    """Return None if the rows are better clustered as arrays, which gives the same labels.

    For a column of ML Vectors this reads one row.
    """
    if (vectors := _unwrap_vectors(features)) is None:
        return None
    dimensions, stored_count = _read_first_sizes(vectors)
    is_sparse = dimensions >= _MIN_DIMENSIONS and stored_count <= _MAX_DENSITY * dimensions
    if dimensions <= MAX_DIMENSIONS and not (is_sparse and features.metric in SPARSE_METRICS):
        return None
    check_sparse_metric(features.metric)
    return vectors


def validate_model_dimensions(features: Features) -> None:
    """Reject Vectors that `dbscan` can cluster but a model cannot store. Reads one row."""
    vectors = _unwrap_vectors(features)
    if vectors and (dimensions := _read_first_sizes(vectors)[0]) > MAX_DIMENSIONS:
        raise ParameterError(
            f"column {features.columns[0]!r} has {dimensions:,} dimensions, and a model takes at "
            f"most {MAX_DIMENSIONS:,}. Cluster sparse vectors with dbscan(), which builds no "
            "model, or use fewer features"
        )


def _unwrap_vectors(features: Features) -> SparseVectors | None:
    """Return None unless the coordinates are ML Vectors."""
    if (column := features.raw_vector) is None:
        return None
    if not isinstance(features.rows.select(column).schema[0].dataType, T.UserDefinedType):
        return None
    stored = F.unwrap_udt(column)  # a dense vector has no size or indices
    values = stored["values"]
    size = F.coalesce(stored["size"], F.array_size(values))
    indices = F.coalesce(stored["indices"], F.transform(values, lambda _, index: index))
    largest = F.array_max(F.array_append(F.transform(values, lambda value: F.abs(value)), 0.0))
    summary = replace(features, scalars=[largest], vector=F.array(largest), dimensions=1)
    return SparseVectors(summary, size, indices, values)


def _read_first_sizes(vectors: SparseVectors) -> tuple[int, int]:
    """Return the dimensions of one vector and the number of values that it stores, or zeros."""
    sizes = vectors.features.rows.select(vectors.size.alias("size"), F.array_size(vectors.values))
    dimensions, stored_count = next(iter(sizes.where("size IS NOT NULL").head(1)), (0, 0))
    return dimensions, stored_count
