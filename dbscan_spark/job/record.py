"""The run record, whose keys docs/output.md lists, and the report of a dry run."""

import datetime
import json
import platform
from dataclasses import asdict, replace
from importlib import metadata
from typing import Any

from dbscan_spark.job.redact import redact_settings
from dbscan_spark.job.settings import Settings
from dbscan_spark.runlog import RunLog

_PACKAGES = ("dbscan-spark", "numba", "numpy", "pandas", "pyarrow")


def get_package_version(package: str) -> str:
    """Return the installed version of `package`, or "unknown" if it was shipped as plain files."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"


def fill_default_metric(settings: Settings) -> Settings:
    """Return `settings` with the metric that applies when --metric is not given."""
    return replace(settings, metric=settings.metric or "euclidean")


def encode_run_record(
    settings: Settings,
    log: RunLog,
    start_time: datetime.datetime,
    spark_version: str | None,
    fields: dict[str, Any],
) -> bytes:
    """Return the JSON record of a run that ends now. `fields` describe its result."""
    end_time = datetime.datetime.now(datetime.UTC)
    versions = {"python": platform.python_version(), "spark": spark_version}
    seconds = log.seconds | {"total": (end_time - start_time).total_seconds()}
    record = {
        "started": start_time.isoformat(timespec="seconds"),
        "finished": end_time.isoformat(timespec="seconds"),
        "settings": redact_settings(fill_default_metric(settings)),
        "versions": versions | {package: get_package_version(package) for package in _PACKAGES},
        **fields,
        "plan": log.estimate and asdict(log.estimate),
        "path": asdict(log.path),
        "tiles": _summarize_tiles(log.tile_rows),
        "seconds": {step: round(duration, 3) for step, duration in seconds.items()},
    }
    return json.dumps(record, indent=2).encode() + b"\n"


def print_dry_run(settings: Settings, log: RunLog) -> None:
    """Print `settings` without credentials, and the plan in `log`."""
    for name, value in redact_settings(fill_default_metric(settings)).items():
        print(f"{name} = {json.dumps(value, ensure_ascii=False)}")
    if plan := log.estimate:
        print(f"\nrows: {plan.rows:,} in {plan.dimensions:,} dimensions")
        print(f"tiles: {plan.tiles:,}")
        print(f"largest tile: {plan.largest_tile:,} rows")
        print(f"halo overhead: {plan.halo_overhead:.1%}")
        print(f"memory of a Python worker: {plan.worker_bytes >> 20:,} MiB")
        if plan.warning:
            print(f"warning: {plan.warning}")
    print("Dry run: nothing was written.")


def _summarize_tiles(row_counts: list[int]) -> dict[str, float] | None:
    if not any(row_counts):
        return None
    return {
        "count": len(row_counts),
        "smallest": min(row_counts),
        "largest": max(row_counts),
        "largest_over_mean": round(max(row_counts) * len(row_counts) / sum(row_counts), 3),
    }
