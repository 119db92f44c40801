"""The row counts of a result, and the quality checks on them."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.array_input import INVALID_LABEL
from dbscan_spark.errors import DataError
from dbscan_spark.job.failures import CheckFailed
from dbscan_spark.job.settings import CHECKS, OPTIONS, Settings
from dbscan_spark.spark.features.columns import quote_name

CLUSTER_POINT_TYPES = ("core", "border", "noise", "invalid")
HDBSCAN_POINT_TYPES = ("member", "noise", "invalid")  # derived from the cluster id
PREDICT_POINT_TYPES = ("member", "noise", "unseen", "invalid")


def has_quality_checks(settings: Settings) -> bool:
    names = [name for name, option in OPTIONS.items() if option.group == CHECKS]
    return any(getattr(settings, name) is not None for name in names)


@dataclass(frozen=True)
class Counts:
    cluster_count: int
    largest_cluster_size: int
    by_type: dict[str, int]  # the number of rows of each point type

    @classmethod
    def from_frame(
        cls, labeled: DataFrame, settings: Settings, point_types: tuple[str, ...]
    ) -> Counts:
        """Count in one query, which returns one row however many clusters there are."""
        cluster = F.col(quote_name(settings.cluster_col))
        if point_types == HDBSCAN_POINT_TYPES:
            point_type = F.when(cluster >= 0, "member").when(cluster < 0, "noise")
            point_type = point_type.otherwise("invalid")
        else:
            point_type = F.col(quote_name(settings.point_type_col))
        type_counts = (F.count_if(F.col("type") == name).alias(name) for name in point_types)
        rows = labeled.select(cluster, point_type).toDF("id", "type")
        clusters = rows.groupBy("id").agg(F.count("*").alias("size"), *type_counts)
        size = F.when(F.col("id") >= 0, F.col("size"))
        totals = clusters.agg(F.count(size), F.max(size), *map(F.sum, point_types)).collect()[0]
        cluster_count, largest_size, *row_counts = (value or 0 for value in totals)
        return cls(cluster_count, largest_size, dict(zip(point_types, row_counts, strict=True)))

    @classmethod
    def from_arrays(cls, labels: np.ndarray, is_core: np.ndarray | None = None) -> Counts:
        """Count the result of `dbscan_array`, or with no `is_core` that of `hdbscan_array`."""
        invalid, noise, *sizes = np.bincount(labels - INVALID_LABEL, minlength=2).tolist()
        members = {"member": sum(sizes)}
        if is_core is not None:
            members = {"core": int(is_core.sum()), "border": sum(sizes) - int(is_core.sum())}
        by_type = members | {"noise": noise, "invalid": invalid}
        return cls(len(sizes), max(sizes, default=0), by_type)

    @property
    def row_count(self) -> int:
        return sum(self.by_type.values())

    @property
    def valid_count(self) -> int:
        return self.row_count - self.by_type["invalid"]

    @property
    def noise_fraction(self) -> float:
        return (self.by_type["noise"] + self.by_type.get("unseen", 0)) / max(self.valid_count, 1)

    @property
    def largest_cluster_fraction(self) -> float:
        return self.largest_cluster_size / max(self.valid_count, 1)

    def to_record(self) -> dict[str, float]:
        """Return the run record's `counts`."""
        return {
            "rows": self.row_count,
            "clusters": self.cluster_count,
            "largest_cluster": self.largest_cluster_size,
            "largest_cluster_share": self.largest_cluster_fraction,
            "noise_share": self.noise_fraction,
            **self.by_type,
        }

    def validate(self, settings: Settings) -> None:
        """Raise DataError if every row is invalid, and CheckFailed if a quality check fails."""
        if self.row_count and not self.valid_count:
            raise DataError(
                f"every row is invalid ({self.row_count:,} in all), so nothing was published; "
                "run with --on-invalid error to see the cause"
            )
        failures = []
        if self.valid_count < (settings.min_rows or 0):
            failures.append(
                f"{self.valid_count:,} valid rows are fewer than --min-rows {settings.min_rows}"
            )
        for subject, fraction, option, limit in (
            ("noise", self.noise_fraction, "noise", settings.max_noise_share),
            ("one cluster", self.largest_cluster_fraction, "cluster", settings.max_cluster_share),
        ):
            if limit is not None and fraction > limit:
                failures.append(
                    f"{subject} holds {fraction:.2%} of the rows, "
                    f"above --max-{option}-share {limit:g}"
                )
        if failures:
            raise CheckFailed(f"nothing was published: {'; '.join(failures)}")

    def __str__(self) -> str:
        omitted = [name for name in ("unseen", "invalid") if not self.by_type.get(name)]
        types = [f"{count:,} {name}" for name, count in self.by_type.items() if name not in omitted]
        clusters = f"{self.cluster_count:,} cluster{'s' * (self.cluster_count != 1)}"
        return f"{self.row_count:,} rows, {clusters}: {', '.join(types)}"
