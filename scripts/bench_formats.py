"""Time `dbscan-spark cluster` on the same generated points in each input format.

The session is warm, so the times exclude Spark's start. They include reading, clustering, writing
and publishing. `doubles` is Parquet with two double columns, the baseline for `wkb`.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pyogrio
import pyproj
import shapely
from pyspark.sql import SparkSession

from dbscan_spark.job.cli import main as run_command

CRS = "EPSG:32633"
WARM_UP_ROWS = 200_000
# The input's name, the output's name, and the arguments.
CASES = {
    "doubles": ("in.parquet", "out.parquet", "--columns x,y"),
    "wkb": ("in.parquet", "out.parquet", ""),
    "geoarrow": ("in.parquet", "out.parquet", ""),
    "wkt": ("in.csv", "out.parquet", f"--columns geometry --crs {CRS}"),
    "gpkg": ("in.gpkg", "out.parquet", ""),
    "geojson": ("in.geojson", "out.parquet", ""),
    "las": ("in.las", "out.las", ""),
    "laz": ("in.laz", "out.laz", ""),
    "kitti": ("in.bin", "out.npy", ""),
    "plt": ("in.plt", "out.parquet", ""),
}


def generate_points(row_count: int) -> np.ndarray:
    """Return uniform points in meters, with about 6 neighbors each within 1 m."""
    return np.random.default_rng(0).uniform(0, (row_count / 2) ** 0.5, (row_count, 2)).round(3)


def encode_wkb(points: np.ndarray) -> pa.Array:
    records = np.ones(len(points), [("byte_order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])
    records["xy"] = points
    return pa.array(records.view("V21"), pa.binary(21)).cast(pa.binary())


def write_input(case: str, path: Path, points: np.ndarray) -> None:
    x, y = points.T.copy()
    if case == "doubles":
        pq.write_table(pa.table({"x": x, "y": y}), path)
    elif case in ("wkb", "geoarrow"):
        is_wkb = case == "wkb"
        values = encode_wkb(points) if is_wkb else pa.StructArray.from_arrays([x, y], ["x", "y"])
        entry = {"encoding": "WKB" if is_wkb else "point", "crs": pyproj.CRS(CRS).to_json_dict()}
        geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": entry}}
        pq.write_table(pa.table({"geometry": values}, metadata={"geo": json.dumps(geo)}), path)
    elif case == "wkt":
        pyarrow.csv.write_csv(pa.table({"geometry": shapely.to_wkt(shapely.points(points))}), path)
    elif case in ("gpkg", "geojson"):
        table = pa.table({"geometry": encode_wkb(points)})
        options = {"SPATIAL_INDEX": "NO"} if case == "gpkg" else {}
        pyogrio.write_arrow(
            table,
            path,
            geometry_name="geometry",
            geometry_type="Point",
            crs=CRS,
            layer="points",
            **options,
        )
    elif case == "kitti":
        np.column_stack([points, np.zeros_like(points)]).astype("<f4").tofile(path)
    elif case == "plt":
        lat, lon = (points / 111_195).round(8).T
        row_format = "%.8f,%.8f,0,492,39744.12,2008-10-23,02:53:04"
        np.savetxt(path, np.column_stack([lat, lon]), row_format, header="WGS 84", comments="")
    else:
        las = laspy.create(point_format=6)
        las.header.scales = np.full(3, 0.001)
        las.x, las.y, las.z = x, y, np.zeros_like(x)
        las.write(path)


def time_case(case: str, row_count: int, directory: Path) -> float:
    """Reuses an input that `directory` already has."""
    input_name, output_name, flags = CASES[case]
    path = directory / f"{case}-{row_count}-{input_name}"
    if not path.exists():
        write_input(case, path, generate_points(row_count))
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = ["cluster", str(path), f"{output_directory}/{output_name}", "--eps", "1"]
        start_time = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            exit_code = run_command([*arguments, *flags.split()])
        assert exit_code == 0
        return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", type=int, help="default: 10M for doubles and wkb, else 1M")
    parser.add_argument("--inputs", type=Path, help="a directory in which to keep the inputs")
    arguments = parser.parse_args()
    spark = (
        SparkSession.builder.master("local[*]")
        .config(map={"spark.driver.memory": "4g", "spark.ui.enabled": "false"})
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.inputs or Path(temporary_directory)
        time_case("wkb", WARM_UP_ROWS, directory)
        for case in arguments.cases:
            row_count = arguments.rows or (10_000_000 if case in ("doubles", "wkb") else 1_000_000)
            seconds = time_case(case, row_count, directory)
            print(f"{case}: {row_count:,} points in {seconds:.1f} s", flush=True)
    spark.stop()


if __name__ == "__main__":
    main()
