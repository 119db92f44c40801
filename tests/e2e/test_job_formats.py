"""Each format, in and out."""

import json
import re
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from dbscan_spark.io.write.path import StagedPath
from tests.job_runs import CLUSTERS, COUNTS, FLAGS, POINTS, command, get_clusters  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("spark")
ROOT = Path(__file__).resolve().parents[2]


def test_csv_output_is_one_file_in_input_order_with_unchanged_text(command):
    notes = ["00710", " padded ", '"a ""b"", c"', "C:\\", "-1.5", "", "=1+1", "@SUM(A1)"]
    lines = [f"{note},{x:.2f},{y:g}" for note, x, y in zip(notes, POINTS.x, POINTS.y, strict=True)]
    Path("in.csv").write_text("\n".join(["note,x,y", *lines]))
    result = command(f"cluster in.csv out.csv {FLAGS}")
    assert result.out == COUNTS + "\n" and "put ' before 2 CSV cells" in result.log
    types = ["core"] * 6 + ["border", "noise"]
    lines[-2:] = ["'" + line for line in lines[-2:]]  # a spreadsheet would run these
    expected = [",".join(map(str, row)) for row in zip(lines, CLUSTERS, types, strict=True)]
    assert Path("out.csv").read_text().splitlines() == ["note,x,y,cluster,point_type", *expected]
    record = json.loads(Path("_out.csv.run.json").read_text())
    assert (record["counts"]["rows"], record["guarded_cells"]) == (8, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected_count"),
    [("", 17), ("--partition-by note", 9), ("--keep-formulas", 0), ("--where 'id > 9'", 1)],
)
def test_guarded_cells_are_counted_in_headers_and_all_columns(command, flags, expected_count):
    POINTS.assign(note="=A1", phone="+49 30", **{"@handle": "@me"}).to_parquet("in.parquet")
    command(f"cluster in.parquet out.csv {FLAGS} {flags} --record run.json")
    assert json.loads(Path("run.json").read_text())["guarded_cells"] == expected_count
    parts = Path("out.csv").rglob("part-*") if "partition" in flags else [Path("out.csv")]
    assert sum(part.read_text().count("'") for part in parts) == expected_count


def list_keys(record):
    """Return the dotted keys of a run record, except the names of settings and steps."""
    return {
        key
        for name, value in record.items()
        for key in (
            [name, *(f"{name}.{child}" for child in value)]
            if isinstance(value, dict) and name not in ("settings", "seconds")
            else [name]
        )
    }


def test_output_of_the_first_release_is_overwritten_and_its_record_keys_remain(command):
    shutil.copytree(ROOT / "tests/fixtures/output-v1", "out")
    old_record = json.loads(Path("out/_run.json").read_text())
    assert "pass --overwrite" in command(f"cluster in.csv out {FLAGS}", 2).error
    command(f"cluster in.csv out {FLAGS} --overwrite --partition-by point_type")
    assert get_clusters(pd.read_parquet("out")) == CLUSTERS

    record = json.loads(Path("out/_run.json").read_text())
    assert list_keys(old_record) <= list_keys(record)
    assert old_record["settings"].keys() <= record["settings"].keys()
    documented_keys = re.findall(r"`([\w.-]+)`", (ROOT / "docs/output.md").read_text())
    assert list_keys(record) <= set(documented_keys)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["eps=0.5", "2025.01.31", "out.final/"])
def test_directory_name_with_a_dot_is_parquet(command, path):
    command(f"cluster in.parquet {path} {FLAGS}")
    assert get_clusters(pd.read_parquet(path)) == CLUSTERS


def test_parquet_to_partitioned_parquet_with_a_record(command):
    secret = "--output-option token=hunter2"
    command(f"cluster in.parquet out {FLAGS} --partition-by point_type {secret}")
    assert get_clusters(pd.read_parquet("out")) == CLUSTERS
    assert pd.read_parquet("out/point_type=noise")["id"].tolist() == [7]
    record = json.loads(text := Path("out/_run.json").read_text())
    assert record["counts"] == {
        **{"rows": 8, "clusters": 2, "core": 6, "border": 1, "noise": 1, "invalid": 0},
        **{"largest_cluster": 4, "largest_cluster_share": 0.5, "noise_share": 0.125},
    }
    assert (record["settings"]["eps"], record["tiles"]["largest"]) == (1, 8)
    assert {"read", "cluster", "write", "total"} <= record["seconds"].keys()
    assert record["versions"]["spark"] and "hunter2" not in text


@pytest.mark.slow
def test_json_lines_to_orc_and_back_with_an_invalid_row_kept(command):
    table = pd.concat([POINTS.astype({"x": str}), pd.DataFrame({"id": [8], "x": "n/a", "y": 0})])
    table.to_json("in.jsonl", orient="records", lines=True)
    assert "1 invalid" in command(f"cluster in.jsonl out.orc {FLAGS} --on-invalid keep").out
    names = "--cluster-col again --point-type-col kind"
    command(f"cluster out.orc out.jsonl.gz {FLAGS} {names} --where 'id < 8'")
    table = pd.read_json("out.jsonl.gz", lines=True).sort_values("id")
    assert table["again"].tolist() == table["cluster"].tolist() == CLUSTERS


def test_npy_labels_have_the_inputs_shape_and_order(command):
    np.save("in.npy", np.asfortranarray(POINTS[["x", "y"]].to_numpy().reshape(2, 4, 2)))
    np.save("weights.npy", np.array([[1, 1, 1, 1], [1, 1, 1, 3]]))
    command("cluster in.npy out.npy --eps 1 --min-samples 3 --weight weights.npy")
    assert np.load("out.npy").tolist() == [[0, 0, 0, 1], [1, 1, 1, 2]]


@pytest.mark.slow
def test_input_file_order_is_independent_of_file_size(command):
    POINTS[:1].to_csv("part1.csv", index=False)
    POINTS[1:].to_csv("part2.csv", index=False)
    command(f"cluster 'part*.csv' out.csv {FLAGS} --output-option maxRecordsPerFile=1")
    assert pd.read_csv("out.csv")["id"].tolist() == POINTS["id"].tolist()
    POINTS[7:].to_parquet("part1.parquet", index=False)
    POINTS[:7].to_parquet("part2.parquet", index=False)
    command(f"cluster 'part*.parquet' out.npy {FLAGS}")
    assert np.load("out.npy").tolist() == [-1, *CLUSTERS[:7]]


@pytest.mark.slow
def test_nanosecond_timestamps_are_read_and_written(command):
    seen = pd.to_datetime(["2024-03-14 09:15:00.123456"] * 7 + [None]).as_unit("ns")
    seen += pd.to_timedelta([0, 1, 2, 0, 0, 0, 60, 0], unit="min")
    POINTS.assign(seen=seen).to_parquet("in.parquet")
    command(f"cluster in.parquet out {FLAGS} --time seen --time-eps 15min --on-invalid keep")
    table = pd.read_parquet("out").sort_values("id")
    assert table["cluster"].tolist()[:7] == [0, 0, 0, 1, 1, 1, -1]
    assert list(table)[3:] == ["seen", "cluster", "point_type"]
    assert table["seen"].tolist() == seen.tolist()


@pytest.mark.slow
def test_the_directory_with_the_record_is_published_last(command, monkeypatch):
    names = []
    monkeypatch.setattr(StagedPath, "install", lambda self: names.append(Path(self.target).name))
    command(f"cluster in.parquet out {FLAGS} --summary summary.csv")
    assert names == ["summary.csv", "out"]


@pytest.mark.slow
def test_a_database_as_source_and_sink(command, spark, spark_context, tmp_path):
    spark_context._jvm.System.setProperty("derby.stream.error.file", str(tmp_path / "derby.log"))
    url = "jdbc:derby:memory:job;create=true"
    spark.read.parquet(str(tmp_path / "in.parquet")).write.jdbc(url, "points")
    source = f"--input-format jdbc --input-option 'url={url}' --input-option dbtable=points"
    sink = f"--output-format jdbc --output-option 'url={url}' --output-option dbtable=labelled"
    command(f"cluster - - {FLAGS} {source} {sink} --record run.json")
    assert get_clusters(spark.read.jdbc(url, "labelled").toPandas()) == CLUSTERS
    assert "derby" not in Path("run.json").read_text()


@pytest.mark.slow
def test_a_hadoop_file_system(command, spark, tmp_path):
    mount = f"--conf fs.viewfs.mounttable.job.link./data={tmp_path.as_uri()}"
    POINTS.assign(seen=np.datetime64(1, "ns")).to_parquet("in.parquet")
    line = f"cluster viewfs://job/data/in.csv viewfs://job/data/out {FLAGS} {mount} --overwrite"
    if "connect" in type(spark).__module__:
        assert "Spark Connect gives no access" in command(line, 2).error
        return
    command(f"{line} --min-samples 9")
    command(line.replace("in.csv", "in.parquet"))
    assert pd.read_parquet("out")["seen_nanos"].tolist() == [1] * 8
    assert get_clusters(pd.read_parquet("out")) == CLUSTERS
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "in.parquet", "out"}


GEO = "--metric haversine --eps 50m --min-samples 3"
PLANAR = "--eps 0.5 --min-samples 3"
THREE_AND_ONE = [0, 0, 0, -1]
# The arguments for each file, and its clusters or a part of its error.
NONSTANDARD_FILES = [
    ("ditto.csv", f"--columns lat,lon {GEO}", "lines 3 to 4.*--quote none"),
    ("ditto.csv", f"--columns lat,lon {GEO} --quote none", THREE_AND_ONE),
    ("xy_lonlat.csv", f"--columns X,Y {GEO}", "swapped"),
    ("xy_lonlat.csv", f"--columns Y,X {GEO}", THREE_AND_ONE),
    ("radians.csv", "--columns lat,lon --metric haversine --eps 0.00000785", "scikit-learn.*50m"),
    (
        "date_time.csv",
        f"--columns lat,lon --time DATE,TIME --time-eps 1min {GEO}",
        [-1, -1, -1, 0, 0, 0],
    ),
    ("hemisphere.csv", f"--columns 2,3 {GEO}", THREE_AND_ONE),
    ("quote_single.tsv", f"--columns lat,lon {GEO}", "--quote none"),
    ("quote_single.tsv", f"--columns lat,lon {GEO} --quote none", THREE_AND_ONE),
    ("comments_between.txt", f"--columns 1,2 {PLANAR}", THREE_AND_ONE),
    ("scan.pts", f"--columns 1,2,3 {PLANAR}", THREE_AND_ONE),
    ("short_rows.csv", f"--columns Latitude,Longitude {GEO}", THREE_AND_ONE),
    ("gtfs_stops.txt", f"--columns stop_lat,stop_lon {GEO}", THREE_AND_ONE),
    ("rownames.txt", f"--columns x,y {PLANAR}", THREE_AND_ONE),
    ("pair.csv", f"--columns geo_point_2d {GEO}", "--with"),
    (
        "pair.csv",
        f"""--with "lat=split(geo_point_2d, ',')[0]" --with "lon=split(geo_point_2d, ',')[1]" """
        f"--columns lat,lon {GEO}",
        THREE_AND_ONE,
    ),
    ("wkt.csv", f"--columns geom {GEO}", THREE_AND_ONE),
    (
        "e7.csv",
        f"--with lat=latitudeE7/1e7 --with lon=longitudeE7/1e7 --columns lat,lon {GEO}",
        THREE_AND_ONE,
    ),
    ("half.parquet", f"--columns emb {PLANAR}", "'emb.*float32"),
    ("clock.parquet", f"--columns lat,lon {GEO}", THREE_AND_ONE),
    ("geo.parquet", f"--columns geometry {GEO}", THREE_AND_ONE),
    ("geo.parquet", f"--columns lat,lon {GEO}", THREE_AND_ONE),
]


@pytest.mark.slow
def test_every_awkward_public_file_gives_its_expected_result(command, shared_data, subtests):
    directory = shared_data / "failing"
    assert {path.name for path in directory.iterdir()} == {name for name, *_ in NONSTANDARD_FILES}
    for index, (name, flags, expected) in enumerate(NONSTANDARD_FILES):
        with subtests.test(f"{name} {flags}"):
            is_parquet = name.endswith(".parquet")
            output = f"{index}.parquet" if is_parquet else f"{index}.csv"
            line = f"cluster {directory / name} {output} {flags}"
            if isinstance(expected, str):
                code = 2 if name in ("xy_lonlat.csv", "radians.csv") else 3
                assert re.search(expected, command(line, code).error)
                continue
            command(line)
            read_output = gpd.read_parquet if name == "geo.parquet" else pd.read_parquet
            table = read_output(output).sort_values("lat") if is_parquet else pd.read_csv(output)
            assert table.cluster.tolist() == expected


@pytest.mark.slow
def test_geolife_runs_as_published(command):
    preamble = "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n"
    preamble += "0,2,255,My Track,0,0,2,8421376\n0\n"
    times = ["2008-10-23,23:59:55", "2008-10-24,00:00:00", "2008-10-25,00:00:00"]
    text = preamble + "".join(f"40,116.3,0,492,39744.12,{time}\n" for time in times)
    for user in ("000", "010"):
        Path(f"Data/{user}/Trajectory").mkdir(parents=True)
        Path(f"Data/{user}/Trajectory/20081023.plt").write_text(text, newline="\r\n")
    Path("Data/000/labels.txt").write_text("Start Time\tEnd Time\tTransportation Mode\n")
    flags = "--by user --time date,time --time-eps 1min --eps 50m --min-samples 2"
    command(f"cluster Data out.csv {flags}")
    table = pd.read_csv("out.csv", dtype={"user": str})
    assert table.user.tolist() == ["000"] * 3 + ["010"] * 3
    assert table.cluster.tolist() == [0, 0, -1, 1, 1, -1]
    Path("Data/000/Trajectory/20081024.plt").write_text(text + "39.9,116")
    assert "20081024.plt: found '39.9,116'" in command(f"cluster Data other {flags}", 3).error


@pytest.mark.slow
def test_window_function_keeps_the_row_order_and_the_path(command):
    flags = f"{FLAGS} --with 'n=rank() OVER (PARTITION BY id % 2 ORDER BY id DESC)' --with f=_path"
    command(f"cluster in.parquet out.npy {flags}")
    assert np.load("out.npy").tolist() == CLUSTERS
    command(f"cluster in.csv out.csv {flags}")
    actual = pd.read_csv("out.csv")
    assert actual.id.tolist() == list(range(8)) and actual.f.str.endswith("in.csv").all()
